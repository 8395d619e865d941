//! References from one object to another, which keep the other from being destroyed.

use cxemu_ifc::{Cqn, Eqn, Id, IdSpace, Pdn, Qpn, Rqtn, Srqn, Tdn, Tisn, UarPage, Xrcdn};
use cxemu_qpc::{QueueKind, Table};

use crate::Function;
use crate::contexts::Key;
use crate::error::{CommandError, Result, require};

/// An object that a context names.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reference {
    Pd(Pdn),
    Cq(Cqn),
    Eq(Eqn),
    Srq(Srqn),
    Xrcd(Xrcdn),
    TransportDomain(Tdn),
    Tis(Tisn),
    Rq(Qpn),
    Rqt(Rqtn),
}

impl Reference {
    fn key(self) -> Key {
        match self {
            Self::Pd(id) => (IdSpace::Pdn, id.0),
            Self::Cq(id) => (IdSpace::Cqn, id.0),
            Self::Eq(id) => (IdSpace::Eqn, id.0),
            Self::Srq(id) => (IdSpace::Srqn, id.0),
            Self::Xrcd(id) => (IdSpace::Xrcdn, id.0),
            Self::TransportDomain(id) => (IdSpace::Tdn, id.0),
            Self::Tis(id) => (IdSpace::Tisn, id.0),
            Self::Rq(id) => (IdSpace::Qpn, id.0),
            Self::Rqt(id) => (IdSpace::Rqtn, id.0),
        }
    }
}

#[derive(Clone, Copy)]
enum Change {
    None,
    Hold,
    Release,
}

impl Function {
    /// Applies `change` to the object, and returns whether it exists.
    fn change(&mut self, reference: Reference, change: Change) -> bool {
        fn apply<I: Id, T>(table: &mut Table<I, T>, id: I, change: Change) -> bool {
            match change {
                Change::None => {}
                Change::Hold => table.hold(id),
                Change::Release => table.release(id),
            }
            table.contains(id)
        }
        let (path, session) = (&mut self.path, &mut self.session);
        match reference {
            Reference::Pd(id) => apply(&mut path.pds, id, change),
            Reference::Cq(id) => apply(&mut path.cqs, id, change),
            Reference::Eq(id) => apply(&mut path.events.queues, id, change),
            Reference::Srq(id) => apply(&mut path.srqs, id, change),
            Reference::Xrcd(id) => apply(&mut session.xrcds, id, change),
            Reference::TransportDomain(id) => apply(&mut session.transport_domains, id, change),
            Reference::Tis(id) => apply(&mut path.tises, id, change),
            Reference::Rqt(id) => apply(&mut path.rqts, id, change),
            Reference::Rq(id) => {
                path.queues.get(id).is_some_and(|queue| matches!(queue.kind, QueueKind::Rq(_)))
                    && apply(&mut path.queues, id, change)
            }
        }
    }

    /// Runs `create` if every reference is good, and holds them all if it succeeds.
    pub(crate) fn referring_to<T>(
        &mut self,
        references: &[Reference],
        create: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let good = references.iter().all(|reference| self.change(*reference, Change::None));
        require(good, CommandError::BAD_REFERENCE)?;
        references.iter().try_for_each(|reference| self.session.contexts.check(reference.key()))?;
        let created = create(self)?;
        for reference in references {
            self.change(*reference, Change::Hold);
        }
        Ok(created)
    }

    /// Drops the references of an object that is gone.
    pub(crate) fn release(&mut self, references: &[Reference]) {
        for reference in references {
            self.change(*reference, Change::Release);
        }
    }

    /// A UAR must exist when a queue names it, but may be freed first, as at a process's exit.
    pub(crate) fn check_uar(&self, page: UarPage) -> Result<()> {
        require(self.session.uars.contains(page), CommandError::BAD_REFERENCE)?;
        self.session.contexts.check((IdSpace::UarPage, page.0))
    }
}
