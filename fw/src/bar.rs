//! BAR0: the init segment, and the doorbells of the UAR pages.

use az::WrappingAs;
use cxemu_ifc::init::{COMMAND_DOORBELL, QUEUE_ADDRESS_HIGH, QUEUE_ADDRESS_LOW};
use cxemu_ifc::{ControlSegment, CqDoorbell, InitSegment, Layout, UAR_SIZE, UarPage, uar};
use cxemu_net::Time;
use cxemu_qpc::OWN_BAR;

use crate::command_queue::{LOG_SLOT_SIZE, LOG_SLOTS};
use crate::identity::{FIRMWARE_VERSION, HARDWARE_ID};
use crate::{Function, StartupStage, device_memory};

const COMMAND_INTERFACE: u16 = 5;
/// Values of `interface_state`.
const FULL_DRIVER: u8 = 0;
const DISABLED: u8 = 1;

impl Function {
    /// Reads BAR0. Only the init segment and the device memory hold anything.
    pub fn bar_read(&mut self, now: Time, offset: u64, data: &mut [u8]) {
        if self.health.absent {
            return data.fill(0xff);
        }
        if self.session.device_memory.bytes.read(OWN_BAR + offset, data).is_ok() {
            return;
        }
        let segment = self.init_segment(now);
        let held = usize::try_from(offset).ok().and_then(|offset| segment.0.get(offset..));
        let bytes = held.unwrap_or_default().iter().chain(std::iter::repeat(&0));
        data.iter_mut().zip(bytes).for_each(|(target, byte)| *target = *byte);
    }

    fn init_segment(&self, now: Time) -> InitSegment {
        let (major, minor, subminor) = FIRMWARE_VERSION;
        let version = u32::from(major) << 24 | u32::from(minor) << 16 | u32::from(subminor);
        let queue = self.commands.address();
        let mut segment = InitSegment::default();
        segment.set_fw_major(major.into());
        segment.set_fw_minor(minor.into());
        segment.set_fw_subminor(subminor);
        segment.set_command_interface(COMMAND_INTERFACE);
        segment.set_cmdq_addr_h((queue.unwrap_or_default().0 >> 32) as u32);
        segment.set_cmdq_page((queue.unwrap_or_default().0 >> 12).wrapping_as::<u32>());
        segment.set_interface_state(if queue.is_some() { FULL_DRIVER } else { DISABLED });
        segment.set_log_cmdq_size(LOG_SLOTS);
        segment.set_log_cmdq_stride(LOG_SLOT_SIZE);
        segment.set_embedded_cpu(self.is_embedded());
        segment.set_health(self.health.buffer().with_fw_ver(version).with_hw_id(HARDWARE_ID));
        segment.set_internal_timer_h((now.0 >> 32) as u32);
        segment.set_internal_timer_l(now.0.wrapping_as::<u32>());
        segment.set_health_counter(self.health.counter(now));
        segment.set_busy(now < self.health.ready_at);
        segment.set_can_reset(true);
        self.settings.timeouts.announce(&mut segment);
        segment
    }

    /// Writes BAR0. A write that names nothing is ignored, as on the bus.
    pub fn bar_write(&mut self, now: Time, offset: u64, data: &[u8]) {
        let word = data.first_chunk().map(|word| u32::from_be_bytes(*word));
        match (offset, word) {
            _ if self.health.absent => {}
            _ if device_memory::PLACE.contains(&offset) => {
                // This fails before the first allocation, when nobody can own the bytes.
                let _ = self.session.device_memory.bytes.write(OWN_BAR + offset, data);
            }
            (QUEUE_ADDRESS_HIGH, Some(high)) => self.commands.address_high = high,
            (QUEUE_ADDRESS_LOW, Some(low)) if low >> 8 & 7 == u32::from(FULL_DRIVER) => {
                // A driver that starts is not the one that made the objects.
                self.disable();
                self.commands.start(low & !0xfff);
                self.begin_startup(StartupStage::Queue);
            }
            (QUEUE_ADDRESS_LOW, Some(_)) => self.restart_firmware(),
            (COMMAND_DOORBELL, Some(slots)) => self.commands.ring(slots),
            (_, Some(word)) => self.uar_write(now, offset, word, data),
            _ => {}
        }
    }

    fn uar_write(&mut self, now: Time, offset: u64, word: u32, data: &[u8]) {
        let allocated = u32::try_from(offset / UAR_SIZE)
            .is_ok_and(|page| self.session.uars.contains(UarPage(page)));
        if !allocated || !self.health.is_alive() {
            return;
        }
        let path = &mut self.path;
        match (offset % UAR_SIZE, data.first_chunk::<8>()) {
            (uar::CQ_ARM, Some(bytes)) => path.arm_cq(now, CqDoorbell(u64::from_be_bytes(*bytes))),
            (uar::EQ_ARM, _) => path.events.ring(&path.memory, word, true),
            (uar::EQ_UPDATE, _) => path.events.ring(&path.memory, word, false),
            // What else falls in a send register is the rest of a WQE, copied there for BlueFlame.
            (uar::SEND.., Some(bytes)) if offset.is_multiple_of(uar::SEND_REGISTER) => {
                let control = ControlSegment::from_prefix(bytes);
                path.ring_send(now, control.qpn(), Some(control.index()));
            }
            _ => {}
        }
    }
}
