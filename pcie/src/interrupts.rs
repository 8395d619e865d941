//! MSI-X vectors, delivered through the client's eventfds.

use std::fs::File;
use std::io::Write;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Up to 64 vectors. One that is raised while it has no eventfd waits for the next.
#[derive(Debug)]
pub struct Interrupts {
    eventfds: [Option<File>; 64],
    pending: u64,
}

impl Default for Interrupts {
    fn default() -> Self {
        Self { eventfds: [const { None }; _], pending: 0 }
    }
}

impl Interrupts {
    /// Raises each vector whose bit is set.
    #[inline]
    pub fn raise(&mut self, mut vectors: u64) {
        while vectors != 0 {
            let vector = vectors.trailing_zeros();
            vectors &= vectors - 1;
            let eventfd = self.eventfds.get_mut(vector as usize).and_then(Option::as_mut);
            if eventfd.is_none_or(|eventfd| eventfd.write_all(&1_u64.to_ne_bytes()).is_err()) {
                self.pending |= 1 << vector;
            }
        }
    }

    /// Gives a vector a new eventfd, or none. An interrupt that the client has not read moves too.
    pub fn set_eventfd(&mut self, vector: u16, eventfd: Option<File>) {
        let Some(place) = self.eventfds.get_mut(usize::from(vector)) else { return };
        let unread = std::mem::replace(place, eventfd).is_some_and(|old| is_readable(&old));
        let bit = 1 << vector;
        if unread || self.pending & bit != 0 {
            self.pending &= !bit;
            self.raise(bit);
        }
    }

    /// Forgets the interrupts that wait for an eventfd, as a reset does.
    pub fn clear_pending(&mut self) {
        self.pending = 0;
    }
}

fn is_readable(eventfd: &File) -> bool {
    poll(&mut [PollFd::new(eventfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

#[cfg(test)]
pub(crate) mod tests {
    use std::io::Read;

    use rustix::event::EventfdFlags;

    use super::*;

    pub(crate) fn eventfd() -> File {
        rustix::event::eventfd(0, EventfdFlags::NONBLOCK).unwrap().into()
    }

    pub(crate) fn take_count(mut eventfd: &File) -> u64 {
        let mut count = [0; 8];
        eventfd.read_exact(&mut count).map_or(0, |()| u64::from_ne_bytes(count))
    }

    fn attach(interrupts: &mut Interrupts, vector: u16) -> File {
        let eventfd = eventfd();
        interrupts.set_eventfd(vector, Some(eventfd.try_clone().unwrap()));
        eventfd
    }

    #[test]
    fn an_early_interrupt_waits_for_its_eventfd_but_not_across_a_reset() {
        let mut interrupts = Interrupts::default();
        interrupts.raise(1 << 63 | 1);
        assert_eq!(take_count(&attach(&mut interrupts, 1)), 0);
        assert_eq!(take_count(&attach(&mut interrupts, 63)), 1);
        interrupts.clear_pending();
        assert_eq!(take_count(&attach(&mut interrupts, 0)), 0);
    }

    #[test]
    fn only_an_unread_interrupt_moves_to_the_next_eventfd() {
        let mut interrupts = Interrupts::default();
        attach(&mut interrupts, 2);
        interrupts.raise(1 << 2);
        interrupts.set_eventfd(2, None);
        assert_eq!(take_count(&attach(&mut interrupts, 2)), 1);
        assert_eq!(take_count(&attach(&mut interrupts, 2)), 0);
    }
}
