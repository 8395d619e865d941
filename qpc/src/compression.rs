//! Compressed completions: like Ethernet receives share one entry, and each adds eight bytes.
//!
//! A run of n still takes n places. The first holds what they share; the second, and every eighth
//! from the first, hold what differs in the next eight.

use az::SaturatingAs;
use cxemu_ifc::{Cqc, Cqe, Layout, MiniCqe};

use crate::limits;

const COMPRESSED: u8 = 3;
/// The `mini_cqe_res_format` in which each completion keeps its hash, and not its checksum.
const WITH_HASH: u8 = 0;
const PER_ENTRY: usize = Cqe::SIZE / MiniCqe::SIZE;

/// Completions that wait to be written together.
#[derive(Debug, Default)]
pub(crate) struct Run(Vec<Cqe>);

impl Run {
    pub fn len(&self) -> u32 {
        self.0.len().saturating_as()
    }

    /// Whether `next` differs from the others only in what the driver can restore or do without.
    pub fn admits(&self, next: &Cqe) -> bool {
        let shared = |cqe: &Cqe| {
            let cqe = cqe.with_byte_cnt(0).with_wqe_counter(0).with_check_sum(0);
            cqe.with_rss_hash_result(0).with_timestamp_h(0).with_timestamp_l(0)
        };
        self.0.len() < limits::COMPRESSED_CQES.into()
            && self.0.first().is_none_or(|first| shared(first) == shared(next))
    }

    pub fn push(&mut self, cqe: Cqe) {
        self.0.push(cqe);
    }

    /// Empties the run. Returns the entry for its first place, and those for later places.
    pub fn take(&mut self, context: &Cqc) -> Option<(Cqe, Vec<(u32, Cqe)>)> {
        let (first, len) = (*self.0.first()?, self.len());
        let mini = |cqe: &Cqe| {
            let mini = MiniCqe::default().with_byte_cnt(cqe.byte_cnt());
            match context.mini_cqe_res_format() {
                WITH_HASH => mini.with_rx_hash_result(cqe.rss_hash_result()).0,
                _ => mini.with_checksum(cqe.check_sum()).with_stridx(cqe.wqe_counter()).0,
            }
        };
        let arrays = (0..).step_by(PER_ENTRY).zip(self.0.chunks(PER_ENTRY)).map(|(place, some)| {
            (u32::max(place, 1), Cqe::from_prefix(&Vec::from_iter(some.iter().flat_map(mini))))
        });
        let entries = match len {
            1 => (first, Vec::new()),
            _ => (first.with_format(COMPRESSED).with_byte_cnt(len), arrays.collect()),
        };
        self.0.clear();
        Some(entries)
    }
}
