//! User contexts, as DEVX programs have them.

use cxemu_ifc::*;

use super::{Command, Hca, Result};

/// A user context, which owns what is made in its name.
#[derive(Clone)]
pub struct UserContext {
    hca: Hca,
    id: UctxId,
}

impl Hca {
    /// Creates a user context.
    pub fn create_context(&self) -> Result<UserContext> {
        let create = Command::new(Opcode::CREATE_UCTX, CreateUctxIn::default());
        Ok(UserContext { hca: self.clone(), id: self.query::<CreateUctxOut>(&create)?.uctx() })
    }
}

impl UserContext {
    /// The `uid` of its commands.
    pub fn uid(&self) -> u16 {
        self.id.0 as u16
    }

    /// Sends all commands of `action` in this context's name.
    pub fn act<T>(&self, action: impl FnOnce() -> T) -> T {
        let before = self.hca.acting().replace(Some(self.uid()));
        let result = action();
        self.hca.acting().set(before);
        result
    }

    /// Destroys the context.
    pub fn destroy(&self) -> Result<()> {
        let input = DestroyUctxIn::default().with_uctx(self.id);
        self.hca.run(&Command::new(Opcode::DESTROY_UCTX, input))
    }
}
