//! The client's side of the control socket, or of the guest's serial port.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

use super::{Line, MAX_REQUEST, Outcome, Reply, Request, read_line};

/// Where a guest of `cxemu run` has the control socket.
pub const GUEST_PORT: &str = "/dev/cxemu-control";

/// How long a request may take, with the wait for the port.
const PATIENCE: Duration = Duration::from_secs(60);
const BUSY_PAUSE: Duration = Duration::from_millis(5);
const MAX_REPLY: usize = 1 << 30;

/// Why a request got no result.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Refused(String),
    #[error("the request is too long: it can have {MAX_REQUEST} bytes")]
    TooLong,
    #[error("cannot reach the device at {0}: {1}")]
    Unreachable(PathBuf, io::Error),
}

/// Sends one request to the socket or serial port at `path`, and waits for its result.
pub fn request(path: &Path, request: &Request) -> Result<Value, ClientError> {
    let id = json!(format!("{:016x}", rand::random::<u64>()));
    let mut line = json!(request);
    line.as_object_mut()
        .into_iter()
        .for_each(|fields| drop(fields.insert("id".into(), id.clone())));
    let line = line.to_string();
    if line.len() > MAX_REQUEST {
        return Err(ClientError::TooLong);
    }
    match exchange(path, &line, &id) {
        Ok(Outcome::Ok(value)) => Ok(value),
        Ok(Outcome::Error(message)) => Err(ClientError::Refused(message)),
        Err(cause) => Err(ClientError::Unreachable(path.into(), cause)),
    }
}

fn exchange(path: &Path, line: &str, id: &Value) -> io::Result<Outcome> {
    let mut channel = Channel::open(path, Instant::now() + PATIENCE)?;
    // The first newline ends whatever a killed client left half written.
    channel.write_all(format!("\n{line}\n").as_bytes())?;
    let mut input = BufReader::with_capacity(1 << 16, channel);
    loop {
        match read_line(&mut input, MAX_REPLY)? {
            Line::End => return Err(io::Error::other("it closed the connection with no reply")),
            Line::TooLong => return Err(io::Error::other("its reply is too long")),
            Line::Whole(line) => match serde_json::from_slice::<Reply>(&line) {
                Ok(reply) if reply.id == *id => return Ok(reply.outcome),
                // Part or all of a reply to a client that was killed.
                _ => {}
            },
        }
    }
}

/// A socket or a serial port, with a deadline.
struct Channel {
    file: File,
    deadline: Instant,
}

impl Channel {
    fn open(path: &Path, deadline: Instant) -> io::Result<Self> {
        let kind = path.metadata()?.file_type();
        let file = if kind.is_socket() {
            OwnedFd::from(UnixStream::connect(path)?).into()
        } else if kind.is_char_device() {
            open_port(path, deadline)?
        } else {
            return Err(io::Error::other("it is neither a socket nor a serial port"));
        };
        Ok(Self { file, deadline })
    }

    fn wait_until(&self, ready: PollFlags) -> io::Result<()> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let timeout = Timespec::try_from(left).map_err(io::Error::other)?;
        if left.is_zero() || poll(&mut [PollFd::new(&self.file, ready)], Some(&timeout))? == 0 {
            return Err(io::Error::other(format!("no reply in {} s", PATIENCE.as_secs())));
        }
        Ok(())
    }
}

/// The kernel lets one program at a time open the port, which keeps clients apart.
fn open_port(path: &Path, deadline: Instant) -> io::Result<File> {
    loop {
        match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                if Instant::now() >= deadline {
                    return Err(io::Error::other("another program keeps the port open"));
                }
                thread::sleep(BUSY_PAUSE);
            }
            opened => return opened,
        }
    }
}

impl Read for Channel {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.wait_until(PollFlags::IN)?;
        self.file.read(bytes)
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait_until(PollFlags::OUT)?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
