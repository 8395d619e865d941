//! Striding receive queues, whose WQEs hold many frames each, and LRO, which only they have.

use std::time::Duration;

use az::SaturatingAs;
use cxemu_ifc::{Cqe, Wq};
use cxemu_net::Time;
use cxemu_net::offload::Run;

use super::delivery::{Buffers, Delivery, Loss, TCP_WITH_ACK_AND_DATA};
use crate::DataPath;
use crate::receive_queue::Receive;

/// A completion has 16 bits for a packet's length.
const LONGEST: usize = u16::MAX as usize;

/// A frame's request to be merged with its neighbours, on the terms of its TIR.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lro {
    pub run: Run,
    pub most_ip_payload: usize,
    pub patience: Duration,
}

/// TCP segments that lie in the first free strides, and whose completion waits for more.
#[derive(Debug)]
struct Merge {
    run: Run,
    /// The completion of the first segment alone.
    first: Cqe,
    /// The bytes in the buffer, with no padding.
    len: usize,
    due: Time,
}

/// How a queue's WQEs are divided, and how much of the current one is used.
#[derive(Debug)]
pub struct Strides {
    size: usize,
    count: usize,
    /// The bytes left free before each frame, which align its IP header.
    shift: usize,
    wqe: Option<Receive>,
    used: usize,
    merge: Option<Merge>,
}

impl Strides {
    /// The division that a context asks for, if the card has it.
    pub fn new(wq: &Wq) -> Option<Self> {
        let log_count = match wq.log_wqe_num_of_strides() {
            code @ 0..=7 => code + 9,
            code @ 10.. => code - 7,
            _ => return None,
        };
        Some(Self {
            size: 64 << wq.log_wqe_stride_size(),
            count: 1 << log_count,
            shift: if wq.two_byte_shift_en() { 2 } else { 0 },
            wqe: None,
            used: 0,
            merge: None,
        })
    }

    /// Gives up the current WQE, and any segments that wait in it.
    pub(super) fn abandon(&mut self) -> Option<Receive> {
        (self.used, self.merge) = (0, None);
        self.wqe.take()
    }

    /// When the segments that wait must be completed.
    pub(super) fn due(&self) -> Time {
        self.merge.as_ref().map_or(Time::NEVER, |merge| merge.due)
    }

    fn needed(&self, len: usize) -> usize {
        (self.shift + len).div_ceil(self.size)
    }

    fn fits(&self, len: usize) -> bool {
        self.used + self.needed(len) <= self.count && len <= LONGEST
    }

    fn offset(&self) -> usize {
        self.used * self.size + self.shift
    }

    pub(super) fn receive(
        &mut self,
        path: &mut DataPath,
        buffers: &mut Buffers,
        delivery: &Delivery<'_>,
    ) -> Result<(), Loss> {
        if !self.extend_merge(path, buffers, delivery)? {
            self.finish_merge(path, buffers)?;
            self.start_packet(path, buffers, delivery)?;
        }
        match &self.merge {
            Some(merge) if merge.run.pushed => self.finish_merge(path, buffers),
            _ => Ok(()),
        }
    }

    fn start_packet(
        &mut self,
        path: &mut DataPath,
        buffers: &mut Buffers,
        delivery: &Delivery<'_>,
    ) -> Result<(), Loss> {
        let len = delivery.len();
        if self.needed(len) > self.count || len > LONGEST {
            return Err(Loss::TooLong);
        }
        if !self.fits(len) {
            let filler = Cqe::default().with_filler(true);
            self.complete(path, buffers, filler, self.count - self.used)?;
        }
        self.wqe = self.wqe.take().or_else(|| buffers.take(path));
        self.place(path, buffers, 0, &delivery.parts)?;
        let Some(Lro { run, patience, .. }) = delivery.lro else {
            return self.complete(path, buffers, delivery.cqe, self.needed(len));
        };
        let padding = delivery.frame.len() - run.start - run.len;
        let (first, due) = (delivery.cqe, path.now + patience);
        self.merge = Some(Merge { run, first, len: len - padding, due });
        Ok(())
    }

    /// Appends a segment's data to those that wait, and says whether it could.
    fn extend_merge(
        &mut self,
        path: &mut DataPath,
        buffers: &Buffers,
        delivery: &Delivery<'_>,
    ) -> Result<bool, Loss> {
        let (Some(merge), Some(next)) = (&self.merge, &delivery.lro) else { return Ok(false) };
        let len = merge.len + next.run.len;
        let run = merge.run.followed_by(&next.run, next.most_ip_payload);
        let Some(run) = run.filter(|_| self.fits(len)) else { return Ok(false) };
        let (end, merge) = (merge.len, Merge { run, len, ..*merge });
        let data = delivery.frame.get(next.run.start..next.run.start + next.run.len);
        self.place(path, buffers, end, &[data.unwrap_or_default()])?;
        self.merge = Some(merge);
        Ok(true)
    }

    /// Completes the segments that wait. The driver mends the first one's headers from the CQE.
    pub(super) fn finish_merge(
        &mut self,
        path: &mut DataPath,
        buffers: &Buffers,
    ) -> Result<(), Loss> {
        let Some(Merge { run, first, len, .. }) = self.merge.take() else { return Ok(()) };
        let cqe = match run.segments {
            1 => first,
            _ => first
                .with_byte_cnt(len.saturating_as::<u32>())
                .with_check_sum(run.sum)
                .with_l4_type(TCP_WITH_ACK_AND_DATA)
                .with_lro_segments(run.segments)
                .with_lro_push(run.pushed)
                .with_lro_min_ttl(run.hop_limit)
                .with_lro_window(run.window)
                .with_lro_acknowledged(run.acknowledged),
        };
        self.complete(path, buffers, cqe, self.needed(cqe.byte_cnt() as usize))
    }

    /// Writes `parts` at `offset` in the packet that starts at the first free stride.
    fn place(
        &mut self,
        path: &mut DataPath,
        buffers: &Buffers,
        offset: usize,
        parts: &[&[u8]],
    ) -> Result<(), Loss> {
        let wqe = self.wqe.as_ref().ok_or(Loss::NoBuffer)?;
        let placed = buffers.place(path, wqe, self.offset() + offset, parts);
        placed.inspect_err(|_| drop(self.abandon()))
    }

    fn complete(
        &mut self,
        path: &mut DataPath,
        buffers: &Buffers,
        cqe: Cqe,
        strides: usize,
    ) -> Result<(), Loss> {
        let wqe = self.wqe.as_ref().ok_or(Loss::NoBuffer)?;
        let cqe = cqe.with_wqe_id(wqe.index).with_strides(strides.saturating_as::<u16>());
        buffers.complete(path, wqe, cqe.with_wqe_counter(self.used.saturating_as::<u16>()))?;
        self.used += strides;
        if self.used >= self.count {
            self.abandon();
        }
        Ok(())
    }
}
