//! A TAP device of the host: each read and each write is one frame.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use az::WrappingAs;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::Pump;
use super::pump::MAX_FRAME;

/// Attaches to the device. The kernel would make a missing one, and so hide a misspelt name.
pub(super) fn open(name: &str) -> io::Result<File> {
    let c_name = CString::new(name)?;
    // SAFETY: The string ends in a zero and outlives the call.
    if name.len() >= libc::IFNAMSIZ || unsafe { libc::if_nametoindex(c_name.as_ptr()) } == 0 {
        let advice = "there is no such device; `ip tuntap add NAME mode tap user USER` makes one";
        return Err(io::Error::new(ErrorKind::NotFound, advice));
    }
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: Zeros are a valid value of every member.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *place = byte.wrapping_as::<libc::c_char>();
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI).wrapping_as::<libc::c_short>();
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, which outlives the call.
    if unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } == 0 {
        return Ok(device);
    }
    Err(match io::Error::last_os_error() {
        error if error.kind() == ErrorKind::InvalidInput => {
            io::Error::other("it is not a TAP device with a single queue")
        }
        error => error,
    })
}

/// Serves the device until it is deleted.
pub(super) fn serve(device: &File, pump: &Pump) -> io::Result<()> {
    let (hung_up, line) = io::pipe()?;
    let (mut input, mut output) = (device, device);
    let read = |frame: &mut Vec<u8>| {
        let mut events = [PollFd::new(&hung_up, PollFlags::IN), PollFd::new(device, PollFlags::IN)];
        retry_on_intr(|| poll(&mut events, None))?;
        if !events[0].revents().is_empty() {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        // The kernel cuts a longer frame to this, which still shows that it was too long.
        frame.resize(MAX_FRAME + 1, 0);
        let length = input.read(frame)?;
        frame.truncate(length);
        Ok(())
    };
    let write = |frame: &[u8], _more| {
        // The kernel refuses frames while the interface is down.
        if output.write(frame).is_err() {
            pump.count_link_down();
        }
        Ok(())
    };
    pump.run(read, write, || drop(line));
    Ok(())
}
