//! The e-switch of a port: its vports, the functions behind them, and a packet's way among them.
//!
//! Its flow tables are those of its manager, the port's physical function.

pub(crate) mod capabilities;
mod forwarding;
mod sub_functions;

use std::collections::BTreeMap;

use cxemu_ifc::{AdminState, VportNumber};

pub use forwarding::Crossing;
pub(crate) use forwarding::Ways;
pub(crate) use sub_functions::SubFunction;

use crate::error::{CommandError, Result, require};
use crate::{Caller, Card, EswitchSettings, Function, Place, Role};

/// What a manager's driver has set up.
#[derive(Debug, Default)]
pub(crate) struct Eswitch {
    pub admin_states: BTreeMap<VportNumber, AdminState>,
    pub sub_functions: BTreeMap<VportNumber, SubFunction>,
    /// Whether its packets take the FDB of the LAG's master in place of its own.
    pub shares_fdb: bool,
}

impl Eswitch {
    pub fn admin_state(&self, vport: VportNumber) -> AdminState {
        self.admin_states.get(&vport).copied().unwrap_or(AdminState::FOLLOWS_UPLINK)
    }
}

impl Function {
    /// The e-switch that the function manages.
    pub(crate) fn managed(&self) -> Option<EswitchSettings> {
        self.settings.eswitch.filter(|_| self.place.role == Role::Physical)
    }

    /// Whether the function is that of an embedded CPU.
    pub(crate) fn is_embedded(&self) -> bool {
        self.place.role == Role::Physical && self.settings.roster().is_embedded()
    }

    /// The place behind a vport of the e-switch that the function manages.
    pub(crate) fn behind(&self, vport: VportNumber) -> Result<Place> {
        let role = self.managed().and_then(|eswitch| eswitch.role_at(vport));
        role.map(|role| Place { role, ..self.place }).ok_or(CommandError::NO_SUCH_PORT)
    }

    /// Checks that the function manages an e-switch with this vport, which may be the uplink.
    pub(crate) fn check_vport(&self, vport: VportNumber) -> Result<()> {
        let uplink = vport == VportNumber::UPLINK && self.managed().is_some();
        require(uplink || self.behind(vport).is_ok(), CommandError::NO_SUCH_PORT)
    }

    /// Whether the manager gives one of its other vports a link.
    pub(crate) fn gives_link(&self, vport: VportNumber) -> bool {
        match self.session.eswitch.admin_state(vport) {
            AdminState::FOLLOWS_UPLINK => self.path.port.is_up(),
            state => state == AdminState::UP,
        }
    }
}

impl Caller<'_> {
    /// The function that a command is about: the caller, or that behind an `other` vport.
    pub(crate) fn subject(&mut self, other: bool, vport: VportNumber) -> Result<&mut Function> {
        // A function that manages nothing is vport 0 to itself.
        if !other || (self.managed().is_none() && vport == VportNumber::HOST_PF) {
            return Ok(self);
        }
        let (place, settings) = (self.behind(vport)?, self.settings);
        Ok(match settings.roster().index(place) {
            Some(index) => self.card.function(index),
            None => {
                self.card.dormant.entry(place).or_insert_with(|| Function::new(settings, place))
            }
        })
    }
}

impl Card {
    /// Brings VFs and sub-functions into line with their managers, and the reverse. It must follow
    /// whatever commands, resets and cables have done, before any function works on.
    #[inline]
    #[expect(
        clippy::indexing_slicing,
        reason = "functions and ports are numbered by the roster, never by the guest"
    )]
    pub fn settle(&mut self) {
        let (managers, others) = self.functions.split_at_mut(self.roster.ports.into());
        for function in others {
            let manager = &mut managers[usize::from(function.place.port)];
            if let Role::Sf(_) = function.place.role {
                manager.supervise(function);
            }
            function.set_cable(manager.gives_link(function.path.vport.number));
        }
    }
}
