//! A received frame as its buffer and its completion show it.

use az::SaturatingAs;
use cxemu_ifc::{Cqe, CqeOpcode, Qpn};
use cxemu_net::Payload;
use cxemu_net::offload::{self, Inspection, L3, L4};

use super::strides::Lro;
use crate::failure::Failure;
use crate::receive_queue::Receive;
use crate::{DataPath, Owner, ReceiveQueue};

const MAC_BYTES: usize = 12;
const TAG_BYTES: usize = 4;
const ETHERNET_BYTES: usize = 14;
/// The `l4_type` that makes the driver take a merged packet's acknowledgement from its CQE.
pub(super) const TCP_WITH_ACK_AND_DATA: u8 = 4;

/// A frame on its way to a receive queue.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a> {
    pub frame: &'a [u8],
    pub headers: &'a Inspection<'a>,
    /// The completion's fields that steering and RSS fill in.
    pub cqe: Cqe,
    pub lro: Option<Lro>,
}

/// A frame that is ready for a buffer.
pub(super) struct Delivery<'a> {
    pub frame: &'a [u8],
    /// What comes before and after a stripped tag.
    pub parts: [&'a [u8]; 2],
    pub cqe: Cqe,
    pub lro: Option<Lro>,
}

impl<'a> Delivery<'a> {
    pub fn new(Arrival { frame, headers, cqe, lro }: Arrival<'a>, strips_tags: bool) -> Self {
        let stripped = headers.vlan_tci.filter(|_| strips_tags);
        let (parts, sum) = match (headers.vlan_tci, frame.split_at_checked(MAC_BYTES)) {
            (Some(_), Some((macs, rest))) if strips_tags => {
                ([macs, rest.get(TAG_BYTES..).unwrap_or_default()], headers.sum)
            }
            // The sum covers all that follows the first 14 bytes in the buffer.
            (Some(_), _) => {
                let tag = frame.get(ETHERNET_BYTES..ETHERNET_BYTES + TAG_BYTES);
                let tag = offload::checksum(tag.unwrap_or_default());
                ([frame, &[]], offload::joined(tag, TAG_BYTES, headers.sum))
            }
            (None, _) => ([frame, &[]], headers.sum),
        };
        let cqe = cqe
            .with_byte_cnt((parts[0].len() + parts[1].len()).saturating_as::<u32>())
            .with_check_sum(sum)
            .with_l2_ok(true)
            .with_l3_ok(headers.l3_ok)
            .with_l4_ok(headers.l4_ok)
            .with_l3_type(headers.l3.map_or(0, |l3| if l3 == L3::Ipv6 { 1 } else { 2 }))
            .with_l4_type(headers.l4.map_or(0, |l4| if l4 == L4::Tcp { 1 } else { 2 }))
            .with_vlan_stripped(stripped.is_some())
            .with_vlan_info(stripped.unwrap_or(0));
        Self { frame, parts, cqe, lro }
    }

    /// The bytes that the buffer gets.
    pub fn len(&self) -> usize {
        self.cqe.byte_cnt() as usize
    }
}

/// Why a frame did not reach the driver.
#[derive(Clone, Copy, Debug)]
pub(super) enum Loss {
    NoBuffer,
    TooLong,
    /// The buffer or the CQ failed, which has been reported.
    QueueFailed,
}

/// A receive queue's WQEs, and where their completions go.
#[derive(Debug)]
pub(super) struct Buffers {
    pub rqn: Qpn,
    pub owner: Owner,
    pub wqes: ReceiveQueue,
}

impl Buffers {
    pub fn take(&mut self, path: &mut DataPath) -> Option<Receive> {
        Some(self.take_to_flush(path)?.expose(path, self.rqn, None))
    }

    pub fn take_to_flush(&mut self, path: &mut DataPath) -> Option<Receive> {
        self.wqes.take(path, self.owner)
    }

    /// Writes `parts` one after the other, from `offset` in a WQE.
    pub fn place(
        &self,
        path: &mut DataPath,
        wqe: &Receive,
        mut offset: usize,
        parts: &[&[u8]],
    ) -> Result<(), Loss> {
        for part in parts {
            if let Err(failure) = wqe.place(path, self.rqn, offset, Payload::Bytes(part)) {
                self.report(path, wqe, failure);
                return Err(Loss::QueueFailed);
            }
            offset += part.len();
        }
        Ok(())
    }

    pub fn complete(&self, path: &mut DataPath, wqe: &Receive, cqe: Cqe) -> Result<(), Loss> {
        let cqe = cqe.with_opcode(CqeOpcode::SEND).with_user_index(wqe.owner.user_index);
        path.complete_frame(self.rqn, wqe.owner.cqn, cqe).map_err(|_| Loss::QueueFailed)
    }

    pub fn report(&self, path: &mut DataPath, wqe: &Receive, failure: Failure) {
        let cqe = wqe.completion(self.rqn).with_wqe_id(wqe.index);
        // A CQ that fails raises its own event, and the queue is in error either way.
        let _ =
            path.complete(self.rqn, wqe.owner.cqn, failure.report(cqe, CqeOpcode::RESPONDER_ERROR));
    }
}
