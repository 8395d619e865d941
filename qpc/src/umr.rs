//! UMR: the send WQE that changes a memory key.

use cxemu_ifc::{MemoryKey, Mkc, SEGMENT_SIZE, UmrFields, UmrSegment};

use crate::DataPath;
use crate::failure::Failure;
use crate::keys::Use;
use crate::segments::Segments;
use crate::send_queue::WqeReader;

/// A parsed UMR WQE. Its data segments hold the translations.
#[derive(Debug)]
pub(crate) struct Umr {
    key: MemoryKey,
    control: UmrSegment,
    context: Mkc,
}

impl Umr {
    pub fn parse(wqe: &mut WqeReader<'_>, translations: &mut Segments) -> Result<Self, Failure> {
        let control: UmrSegment = wqe.segment()?;
        let context = wqe.segment()?;
        let stated = usize::from(control.xlt_octowords()) * SEGMENT_SIZE;
        if control.inline() {
            wqe.inline(0, stated.min(wqe.rest()?.len()), translations)?;
        } else {
            wqe.data(translations)?;
        }
        if translations.len() > stated {
            return Err(Failure::MALFORMED_SEND);
        }
        Ok(Self { key: MemoryKey(wqe.control.imm()), control, context })
    }

    /// Changes the key.
    pub fn execute(
        &self,
        path: &mut DataPath,
        user: Use,
        translations: &Segments,
    ) -> Result<(), Failure> {
        let (index, control) = (self.key.index(), &self.control);
        let old = path.keys.table().get(index).ok_or(Failure::BAD_BIND)?.context;
        let new = self.applied_to(old);
        let refused = !old.umr_en()
            || !user.is_in(old.pd())
            || !user.is_in(new.pd())
            || (control.fail_if_free() && old.free())
            || (control.fail_unless_free() && !old.free())
            || (control.check_qpn() && !user.may_use(&old))
            || !path.pds.contains(new.pd());
        if refused {
            return Err(Failure::BAD_BIND);
        }
        if translations.len() > 0 {
            let mut entries = Vec::with_capacity(translations.len());
            translations.read(path, user, &mut entries)?;
            let offset =
                u64::from(control.xlt_offset_47_16()) << 16 | u64::from(control.xlt_offset());
            let offset = if control.has_offset() { offset * SEGMENT_SIZE as u64 } else { 0 };
            path.keys.load(index, offset, &entries).map_err(|_| Failure::BAD_BIND)?;
        }
        path.pds.release(old.pd());
        path.pds.hold(new.pd());
        *path.keys.context_mut(index).ok_or(Failure::BAD_BIND)? = new;
        Ok(())
    }

    /// `key` with the fields that the mask selects taken from the WQE.
    fn applied_to(&self, mut key: Mkc) -> Mkc {
        let new = &self.context;
        for field in UmrFields::from_bits_truncate(self.control.mkey_mask()) {
            key = match field {
                UmrFields::LENGTH => key.with_len(new.len()).with_length64(new.length64()),
                UmrFields::PAGE_SIZE => key.with_log_page_size(new.log_page_size()),
                UmrFields::START_ADDRESS => key.with_start_addr(new.start_addr()),
                UmrFields::PD => key.with_pd(new.pd()),
                UmrFields::REMOTE_INVALIDATE => key.with_en_rinval(new.en_rinval()),
                UmrFields::VARIANT => key.with_mkey_7_0(new.mkey_7_0()),
                UmrFields::QPN => key.with_qpn(new.qpn()),
                UmrFields::LOCAL_READ => key.with_lr(new.lr()),
                UmrFields::LOCAL_WRITE => key.with_lw(new.lw()),
                UmrFields::REMOTE_READ => key.with_rr(new.rr()),
                UmrFields::REMOTE_WRITE => key.with_rw(new.rw()),
                UmrFields::ATOMIC => key.with_a(new.a()),
                UmrFields::FREE => key.with_free(new.free()),
                _ => key,
            };
        }
        key
    }
}
