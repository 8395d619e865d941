//! Starting and stopping a function, in the order of `mlx5_core`.

use std::collections::HashSet;

use cxemu_ifc::*;
use zerocopy::{FromBytes, big_endian};

use super::command::INITIALIZING;
use super::eq::Eq;
use super::error::require;
use super::memory::PAGE;
use super::{Command, Hca, Paging, Result};

const BOOT_PAGES: u16 = 1;
const INIT_PAGES: u16 = 2;
const GIVE_PAGES: u16 = 1;
const TAKE_PAGES: u16 = 2;
const PAGES_PER_TAKE: usize = 512;
const HOST_ORDER_ATOMICS: u8 = 1;

const ASYNCHRONOUS_EVENTS: &[EventType] = &[
    EventType::PATH_MIGRATED,
    EventType::COMMUNICATION_ESTABLISHED,
    EventType::SQ_DRAINED,
    EventType::CQ_ERROR,
    EventType::WQ_FATAL,
    EventType::PORT_CHANGE,
    EventType::VHCA_STATE_CHANGE,
    EventType::WQ_INVALID_REQUEST,
    EventType::WQ_ACCESS_ERROR,
    EventType::SRQ_FATAL,
    EventType::SRQ_LAST_WQE,
    EventType::SRQ_LIMIT,
    EventType::PAGE_FAULT,
];

/// What a started function holds until it is stopped.
pub(super) struct Started {
    pub uar: UarPage,
    pub completion_eq: Eqn,
    lent_pages: HashSet<u64>,
}

impl Started {
    pub fn new(hca: &Hca) -> Result<Self> {
        let enable = EnableHcaIn::default().with_embedded_cpu_function(is_embedded(hca));
        hca.run(&Command::new(Opcode::ENABLE_HCA, enable))?;
        let issi: QueryIssiOut = hca.query(&Command::bare(Opcode::QUERY_ISSI))?;
        require(issi.supported_issi_dw0() & 1 << 1 != 0, "interface step 1 is not supported")?;
        hca.run(&Command::new(Opcode::SET_ISSI, SetIssiIn::default().with_current_issi(1)))?;
        let mut lent_pages = lend_pages(hca, BOOT_PAGES)?;
        set_capabilities(hca)?;
        lent_pages.extend(lend_pages(hca, INIT_PAGES)?);
        // The command's second half names the software that owns the function; zero is none.
        hca.run(&Command::bare(Opcode::INIT_HCA).tail(&[0; 16]))?;

        let uar = hca.query::<AllocUarOut>(&Command::bare(Opcode::ALLOC_UAR))?.uar();
        hca.add_eq(Eq::create(hca, uar, 0, 256, &[EventType::COMMAND])?);
        hca.add_eq(Eq::create(hca, uar, 0, 4096, ASYNCHRONOUS_EVENTS)?);
        hca.add_eq(Eq::create(hca, uar, 0, 256, &[EventType::PAGE_REQUEST])?);
        let completion_eq = hca.add_eq(Eq::create(hca, uar, 1, 2048, &[])?);
        Ok(Self { uar, completion_eq, lent_pages })
    }

    pub fn stop(&self, hca: &Hca) -> Result<()> {
        hca.destroy_eqs()?;
        hca.run(&Command::new(Opcode::DEALLOC_UAR, DeallocUarIn::default().with_uar(self.uar)))?;
        hca.run(&Command::bare(Opcode::TEARDOWN_HCA))?;
        reclaim_pages(hca, self.lent_pages.clone())?;
        let disable = DisableHcaIn::default().with_embedded_cpu_function(is_embedded(hca));
        hca.run(&Command::new(Opcode::DISABLE_HCA, disable))
    }
}

/// Whether the init segment says that the function is that of an embedded CPU.
fn is_embedded(hca: &Hca) -> bool {
    hca.read32(INITIALIZING) >> 23 & 1 != 0
}

fn lend_pages(hca: &Hca, stage: u16) -> Result<HashSet<u64>> {
    let wanted: QueryPagesOut = hca.query(&Command::bare(Opcode::QUERY_PAGES).op_mod(stage))?;
    let count = wanted.num_pages() as usize;
    let pages = hca.memory().buffer(count * PAGE, Paging::Scattered)?;
    if count > 0 {
        let input = ManagePagesIn::default().with_input_num_entries(wanted.num_pages());
        let give = Command::new(Opcode::MANAGE_PAGES, input).op_mod(GIVE_PAGES);
        hca.run(&give.tail(&pages.page_list(0)))?;
    }
    Ok((0..count).map(|page| pages.bus_address(page * PAGE).0).collect())
}

fn reclaim_pages(hca: &Hca, mut lent: HashSet<u64>) -> Result<()> {
    while !lent.is_empty() {
        let asked = lent.len().min(PAGES_PER_TAKE);
        let input = ManagePagesIn::default().with_input_num_entries(asked as u32);
        let take = Command::new(Opcode::MANAGE_PAGES, input).op_mod(TAKE_PAGES);
        let output = hca.query_bytes(&take, ManagePagesOut::SIZE + 8 * asked)?;
        let count = ManagePagesOut::from_prefix(&output).output_num_entries() as usize;
        require((1..=asked).contains(&count), "no pages, or too many, came back")?;
        let pages = <[big_endian::U64]>::ref_from_bytes(&output[ManagePagesOut::SIZE..]);
        let mut returned = pages.unwrap_or_default().iter().take(count);
        require(
            returned.all(|page| lent.remove(&page.get())),
            "a page came back that was not lent",
        )?;
    }
    Ok(())
}

fn set_capabilities(hca: &Hca) -> Result<()> {
    let set = |kind: CapabilityType, block: &[u8]| {
        let mut capability = [0; 4096];
        capability[..block.len()].copy_from_slice(block);
        let input = SetHcaCapIn::default().with_capability(capability);
        hca.run(&Command::new(Opcode::SET_HCA_CAP, input).op_mod(kind.0 << 1))
    };
    let general: CmdHcaCap = hca.capabilities(CapabilityType::GENERAL)?;
    set(CapabilityType::GENERAL, &general.with_cmdif_checksum(0).with_log_uar_page_sz(0).0)?;
    if general.atomic() {
        let offered: AtomicCaps = hca.capabilities(CapabilityType::ATOMIC)?;
        if offered.supported_atomic_req_8B_endianness_mode_1() {
            let mode = AtomicCaps::default().with_atomic_req_8B_endianness_mode(HOST_ORDER_ATOMICS);
            set(CapabilityType::ATOMIC, &mode.0)?;
        }
    }
    Ok(())
}
