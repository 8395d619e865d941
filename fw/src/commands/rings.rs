//! The checks that every send and receive ring passes.

use az::SaturatingAs;
use cxemu_ifc::{SEGMENT_SIZE, WQEBB_SIZE, Wq};
use cxemu_pcie::DmaAddress;
use cxemu_qpc::{Buffer, ReceiveRing, Ring, SendQueue, limits};

use crate::Function;
use crate::error::{CommandError, Result, require};

fn ring(function: &Function, buffer: &mut Buffer, log_size: u8, log_stride: u8) -> Result<Ring> {
    require(log_size <= limits::LOG_QUEUE_ENTRIES, CommandError::OUT_OF_RANGE)?;
    Ok(buffer.take_ring(log_size, log_stride, &function.path.ring_pages)?)
}

/// Takes a send ring off the front of `buffer`.
pub(super) fn send(
    function: &Function,
    buffer: &mut Buffer,
    log_size: u8,
    records: u64,
) -> Result<SendQueue> {
    Ok(SendQueue::new(
        ring(function, buffer, log_size, WQEBB_SIZE.ilog2().saturating_as::<u8>())?,
        DmaAddress(records),
    ))
}

/// Takes a receive ring off the front of `buffer`.
pub(super) fn receive(
    function: &Function,
    buffer: &mut Buffer,
    log_size: u8,
    log_stride: u8,
    record: u64,
) -> Result<ReceiveRing> {
    let strides = SEGMENT_SIZE.ilog2()..=limits::RECEIVE_WQE_BYTES.ilog2();
    require(strides.contains(&log_stride.into()), CommandError::OUT_OF_RANGE)?;
    Ok(ReceiveRing::new(ring(function, buffer, log_size, log_stride)?, DmaAddress(record)))
}

/// The buffer and the doorbell record that a work queue's context describes.
pub(super) fn locate(function: &mut Function, wq: &Wq, pages: &[u8]) -> Result<(Buffer, u64)> {
    let contexts = &mut function.session.contexts;
    let umem = wq.wq_umem_valid().then(|| (wq.wq_umem_id(), wq.wq_umem_offset()));
    let buffer = contexts.buffer(umem, Buffer::new(pages, wq.log_wq_pg_sz(), wq.page_offset()))?;
    Ok((buffer, contexts.record(wq.dbr_umem_valid().then(|| wq.dbr_umem_id()), wq.dbr_addr())?))
}

/// The receive ring that a work queue's context describes.
pub(super) fn receive_of(function: &mut Function, wq: &Wq, pages: &[u8]) -> Result<ReceiveRing> {
    let (mut buffer, record) = locate(function, wq, pages)?;
    receive(function, &mut buffer, wq.log_wq_sz(), wq.log_wq_stride(), record)
}
