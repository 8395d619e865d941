//! Ports of the switch that lead out of the process.

mod pump;
mod stream;
mod tap;

use std::fmt;
use std::path::{Path, PathBuf};

use cxemu_pcie::PrivateSocket;

pub(crate) use self::pump::Pump;
use crate::{Error, Result};

/// What a port of the switch is cabled to, other than a card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackEnd {
    /// A Unix socket for one peer at a time, in QEMU's stream protocol.
    Listen(PathBuf),
    /// Another process's socket of that kind, whenever it is there.
    Connect(PathBuf),
    /// An existing TAP device.
    Tap(String),
}

impl BackEnd {
    /// The back ends of each kind, in the order of their ports.
    pub fn list(listen: Vec<PathBuf>, connect: Vec<PathBuf>, tap: Vec<String>) -> Vec<Self> {
        let sockets = listen.into_iter().map(Self::Listen);
        let sockets = sockets.chain(connect.into_iter().map(Self::Connect));
        sockets.chain(tap.into_iter().map(Self::Tap)).collect()
    }

    /// The path of its socket, if it has one.
    pub(crate) fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Listen(path) | Self::Connect(path) => Some(path),
            Self::Tap(_) => None,
        }
    }

    /// Takes hold of the socket or device, so that a mistake is refused before anything runs.
    pub(crate) fn open(&self) -> Result<Opened> {
        let failed = |cause| Error::BackEnd(self.clone(), cause);
        Ok(match self {
            Self::Listen(path) => {
                let socket = PrivateSocket::bind(path)?;
                let listener = socket.listener().map_err(failed)?;
                let serve = Box::new(move |pump: &Pump| stream::accept(&listener, pump));
                Opened { socket: Some(socket), serve }
            }
            Self::Connect(path) => {
                let (path, first) = (path.clone(), stream::try_connect(path).map_err(failed)?);
                let serve = Box::new(move |pump: &Pump| stream::connect(&path, first, pump));
                Opened { socket: None, serve }
            }
            Self::Tap(name) => {
                let device = tap::open(name).map_err(failed)?;
                Opened { socket: None, serve: Box::new(move |pump| tap::serve(&device, pump)) }
            }
        })
    }
}

/// Names no folder of the host, since a guest can ask for it.
impl fmt::Display for BackEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        match self {
            Self::Listen(path) => write!(f, "listen:{}", name(path)),
            Self::Connect(path) => write!(f, "connect:{}", name(path)),
            Self::Tap(device) => write!(f, "tap:{device}"),
        }
    }
}

/// Moves a back end's frames until the engine ends.
type Serve = Box<dyn FnOnce(&Pump) -> std::io::Result<()> + Send>;

/// A back end that is ready for its thread.
pub(crate) struct Opened {
    /// Dropping it ends the wait for a peer.
    pub socket: Option<PrivateSocket>,
    pub serve: Serve,
}
