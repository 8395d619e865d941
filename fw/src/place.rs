//! Which functions a card has, and where each sits.

use az::SaturatingAs;
use cxemu_ifc::VportNumber;
use cxemu_steering::VportAddress;

/// The most VFs of a port.
pub const MAX_VFS: u16 = 512;
/// The most sub-functions of a port.
pub const MAX_SFS: u8 = 32;
/// How many of a port's VFs are PCI functions. With two ports they fill the card's slot.
const REAL_VFS: u16 = 3;
/// The vport, and the function id, of the first sub-function.
pub(crate) const FIRST_SF: u16 = 0x8000;

/// The e-switch that each port of a card has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EswitchSettings {
    /// With any, the physical function is that of an embedded CPU, whose host has these VFs.
    pub vfs: u16,
    /// How many sub-functions the driver may make.
    pub sfs: u8,
    /// Whether the manager may read its vports' Q counters.
    pub representor_counters: bool,
}

impl EswitchSettings {
    fn real_vfs(self) -> u8 {
        self.vfs.min(REAL_VFS) as u8
    }

    /// What is behind a vport. The uplink has no function.
    #[inline]
    pub(crate) fn role_at(self, VportNumber(number): VportNumber) -> Option<Role> {
        let embedded = self.vfs > 0;
        match VportNumber(number) {
            VportNumber::HOST_PF => Some(if embedded { Role::HostPf } else { Role::Physical }),
            VportNumber::EMBEDDED_CPU => embedded.then_some(Role::Physical),
            _ if number <= self.vfs => Some(Role::Vf(number - 1)),
            _ => {
                let slot = u8::try_from(number.checked_sub(FIRST_SF)?).ok()?;
                (slot < self.sfs).then_some(Role::Sf(slot))
            }
        }
    }
}

/// What a function is to its port. VFs and sub-functions count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It owns the port, and manages its e-switch if there is one.
    Physical,
    /// The physical function of an embedded CPU's host. No bus shows it.
    HostPf,
    Vf(u16),
    Sf(u8),
}

/// Where a function sits in its card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// From 0.
    pub port: u8,
    pub role: Role,
}

impl Place {
    /// The physical function of a port.
    pub const fn physical(port: u8) -> Self {
        Self { port, role: Role::Physical }
    }

    /// The number by which the card's functions name each other.
    pub(crate) fn vhca_id(self) -> u16 {
        let within_port = match self.role {
            Role::Physical => return self.port.into(),
            Role::HostPf => 0,
            Role::Vf(vf) => 1 + vf,
            Role::Sf(slot) => 1 + MAX_VFS + u16::from(slot),
        };
        (1 + u16::from(self.port)) << 12 | within_port
    }
}

/// The order of a card's functions: the physical ones, each port's real VFs, then each port's
/// sub-functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roster {
    pub ports: u8,
    pub eswitch: Option<EswitchSettings>,
}

impl Roster {
    /// How many real VFs and how many sub-functions a port has.
    #[inline]
    fn per_port(self) -> (u8, u8) {
        self.eswitch.map_or((0, 0), |eswitch| (eswitch.real_vfs(), eswitch.sfs))
    }

    /// How many functions the bus shows.
    #[inline]
    pub fn pci_functions(self) -> u8 {
        self.ports * (1 + self.per_port().0)
    }

    /// How many functions a driver can use.
    pub fn functions(self) -> u8 {
        self.pci_functions() + self.ports * self.per_port().1
    }

    /// The place of each of them.
    pub fn places(self) -> impl Iterator<Item = Place> {
        let of_each_port = move |count: u8, role: fn(u8) -> Role| {
            (0..self.ports)
                .flat_map(move |port| (0..count).map(move |n| Place { port, role: role(n) }))
        };
        let (vfs, sfs) = self.per_port();
        let physical = of_each_port(1, |_| Role::Physical);
        physical
            .chain(of_each_port(vfs, |vf| Role::Vf(vf.into())))
            .chain(of_each_port(sfs, Role::Sf))
    }

    /// The index of the function at a place of this card, if a driver can use it.
    #[inline]
    pub fn index(self, Place { port, role }: Place) -> Option<u8> {
        let (vfs, sfs) = self.per_port();
        match role {
            Role::Physical => Some(port),
            Role::HostPf => None,
            Role::Vf(vf) => {
                (vf < vfs.into()).then(|| self.ports + port * vfs + vf.saturating_as::<u8>())
            }
            Role::Sf(slot) => (slot < sfs).then(|| self.pci_functions() + port * sfs + slot),
        }
    }

    /// Whether the physical functions are those of an embedded CPU.
    pub(crate) fn is_embedded(self) -> bool {
        self.eswitch.is_some_and(|eswitch| eswitch.vfs > 0)
    }

    /// The vport of the function at a place.
    pub(crate) fn vport(self, Place { port, role }: Place) -> VportAddress {
        let number = match role {
            Role::Physical if self.is_embedded() => VportNumber::EMBEDDED_CPU,
            Role::Physical | Role::HostPf => VportNumber::HOST_PF,
            Role::Vf(vf) => VportNumber(1 + vf),
            Role::Sf(slot) => VportNumber(FIRST_SF + u16::from(slot)),
        };
        VportAddress { eswitch: Place::physical(port).vhca_id(), number }
    }
}
