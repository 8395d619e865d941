//! The changes that an entry can make to a packet.

use cxemu_ifc::{FlowActions, FlowTableType};
use cxemu_net::offload::{FieldChange, Tunnel};

/// A change that the driver prepares, and that any number of entries apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// Sets some bits of the metadata. `value` has no bit outside `mask`.
    Metadata {
        mask: u32,
        value: u32,
    },
    Fields(Vec<FieldChange>),
    Tunnel(Tunnel),
}

impl Rewrite {
    /// The action by which an entry applies it.
    pub fn action(&self) -> FlowActions {
        match self {
            Self::Metadata { .. } | Self::Fields(_) => FlowActions::MODIFY_HEADER,
            Self::Tunnel(_) => FlowActions::REFORMAT,
        }
    }

    /// Whether tables of this type can apply it.
    pub fn suits(&self, kind: FlowTableType) -> bool {
        match self {
            Self::Metadata { .. } => kind == FlowTableType::INGRESS_ACL,
            Self::Fields(_) => [FlowTableType::NIC_RX, FlowTableType::NIC_TX].contains(&kind),
            Self::Tunnel(Tunnel::Unwrap(_)) => kind == FlowTableType::NIC_RX,
            Self::Tunnel(_) => kind == FlowTableType::NIC_TX,
        }
    }
}
