//! Memory keys.

use cxemu_ifc::*;
use cxemu_qpc::limits;

use crate::Function;
use crate::error::{CommandError, Result, require};
use crate::references::Reference;
use crate::request::Request;

const LIMIT_REACHED: CommandError = CommandError::exhausted(Opcode::CREATE_MKEY);

pub(super) fn create(
    function: &mut Function,
    request: Request<CreateMkeyIn>,
) -> Result<CreateMkeyOut> {
    let context = request.memory_key_mkey_entry();
    let mode = context.access_mode_1_0();
    require(mode != AccessMode::KSM && context.access_mode_4_2() == 0, CommandError::UNSUPPORTED)?;
    let (capacity, given) =
        (context.translations_octword_size(), request.translations_octword_actual_size());
    let in_range =
        given <= capacity && (mode != AccessMode::KLM || capacity <= 1 << limits::LOG_KLMS);
    require(in_range, CommandError::OUT_OF_RANGE)?;
    let translations =
        request.tail.get(..given as usize * SEGMENT_SIZE).ok_or(CommandError::SHORT_INPUT)?;

    function.referring_to(&[Reference::Pd(context.pd())], |function| {
        let keys = &mut function.path.keys;
        let index = keys.create(context).map_err(|_| LIMIT_REACHED)?;
        if keys.load(index, 0, translations).is_err() {
            keys.destroy(index)?;
            return Err(LIMIT_REACHED);
        }
        Ok(CreateMkeyOut::default().with_mkey_index(index))
    })
}

pub(super) fn query(
    function: &mut Function,
    request: Request<QueryMkeyIn>,
) -> Result<QueryMkeyOut> {
    let key =
        function.path.keys.table().get(request.mkey_index()).ok_or(CommandError::NO_SUCH_OBJECT)?;
    Ok(QueryMkeyOut::default().with_memory_key_mkey_entry(key.context))
}

pub(super) fn destroy(
    function: &mut Function,
    request: Request<DestroyMkeyIn>,
) -> Result<ReplyHeader> {
    let context = function.path.keys.destroy(request.mkey_index())?;
    function.release(&[Reference::Pd(context.pd())]);
    Ok(ReplyHeader::default())
}
