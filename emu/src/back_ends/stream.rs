//! QEMU's stream protocol: each frame follows its length, as four bytes in network order.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use az::SaturatingAs;
use cxemu_pcie::PrivateSocket;

use super::Pump;

/// QEMU's own limit. A greater length means that the peer speaks something else.
const MAX_LENGTH: usize = 68 * 1024;
const BUFFER: usize = 128 * 1024;
const RECONNECT: Duration = Duration::from_millis(100);

/// Serves one peer after another.
pub(super) fn accept(listener: &UnixListener, pump: &Pump) -> io::Result<()> {
    loop {
        match listener.accept() {
            Ok((stream, _)) => converse(&stream, pump),
            Err(error) if PrivateSocket::was_dropped(&error) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

/// A connection, or none if nobody listens yet.
pub(super) fn try_connect(path: &Path) -> io::Result<Option<UnixStream>> {
    match UnixStream::connect(path) {
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Ok(None)
        }
        connected => connected.map(Some),
    }
}

/// Serves the peer at `path` whenever it is there.
pub(super) fn connect(path: &Path, mut stream: Option<UnixStream>, pump: &Pump) -> io::Result<()> {
    loop {
        if let Some(stream) = stream {
            converse(&stream, pump);
        }
        if !pump.pause(RECONNECT) {
            return Ok(());
        }
        stream = try_connect(path)?;
    }
}

fn converse(stream: &UnixStream, pump: &Pump) {
    let mut input = BufReader::with_capacity(BUFFER, stream);
    let mut output = BufWriter::with_capacity(BUFFER, stream);
    let read = |frame: &mut Vec<u8>| {
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_LENGTH {
            pump.count_oversize();
            return Err(ErrorKind::InvalidData.into());
        }
        frame.resize(length, 0);
        input.read_exact(frame)
    };
    let write = |frame: &[u8], more| {
        output.write_all(&(frame.len().saturating_as::<u32>()).to_be_bytes())?;
        output.write_all(frame)?;
        if more { Ok(()) } else { output.flush() }
    };
    pump.run(read, write, || drop(stream.shutdown(Shutdown::Both)));
}
