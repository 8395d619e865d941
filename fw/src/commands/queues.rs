//! QPs, DC targets and Ethernet queues share one space of numbers, in which a command finds only
//! its own kind.

use cxemu_ifc::Qpn;
use cxemu_qpc::{DataPath, Dct, Qp, QueueKind, Rq, Sq};

use crate::Function;
use crate::error::{CommandError, Result};

macro_rules! by_kind {
    ($($name:ident => $kind:ident,)*) => {$(
        /// Lets `act` work on the queue, if it is of this kind.
        pub(super) fn $name<T>(
            function: &mut Function,
            number: Qpn,
            act: impl FnOnce(&mut $kind, &mut DataPath) -> T,
        ) -> Result<T> {
            let acted = function.path.with_queue(number, |queue, path| match queue {
                QueueKind::$kind(queue) => Some(act(queue, path)),
                _ => None,
            });
            acted.flatten().ok_or(CommandError::NO_SUCH_OBJECT)
        }
    )*};
}

by_kind! {
    with_qp => Qp,
    with_dct => Dct,
    with_sq => Sq,
    with_rq => Rq,
}
