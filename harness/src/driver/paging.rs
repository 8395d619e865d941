//! On-demand paging: taking a region's pages away, and answering the card's page faults.

use cxemu_ifc::*;

use super::region::PRESENT;
use super::umr::{padded, stage};
use super::{Command, Event, Hca, Region, Result, Translations, Umr};

/// A page fault, which holds up half of a QP until it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageFault(pub Eqe);

impl Region {
    /// Tells the card that all pages of a region of at most 32 MiB are there, or that none is.
    pub fn set_present(&self, present: bool) -> Result<()> {
        let device = self.pd.device();
        let entries = padded(self.buffer.page_list(if present { PRESENT } else { 0 }));
        let list = Translations::At(stage(device, device.own.physical_key, &entries)?);
        device.run_umr(&Umr::new(self.value, UmrFields::empty(), Mkc::default()).load(list))
    }
}

impl Hca {
    /// Waits for the next page fault. Other events are dropped.
    pub fn wait_for_page_fault(&self) -> Result<PageFault> {
        self.testbed().run_until("a page fault", || {
            Ok(self.take_events()?.into_iter().find_map(|event| match event {
                Event::PageFault(fault) => Some(fault),
                _ => None,
            }))
        })
    }

    /// Lets the QP try again. If the page was not `found`, its access fails.
    pub fn resume(&self, PageFault(event): PageFault, found: bool) -> Result<()> {
        const OF_RDMA: u8 = 1;
        let token = if event.sub_type() == OF_RDMA { event.queue() } else { event.fault_token() };
        let fault = TransPageFaultInfo::default()
            .with_error(!found)
            .with_page_fault_type(event.fault_type())
            .with_wq_number(event.queue())
            .with_fault_token(token);
        let input = PageFaultResumeIn::default().with_fault(fault);
        self.run(&Command::new(Opcode::PAGE_FAULT_RESUME, input))
    }
}
