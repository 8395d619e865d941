//! A listening Unix socket that only its user can reach.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::net::{self, AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType};

/// Why a socket could not be made.
#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    #[error("cannot listen on {0}: another process is listening there")]
    InUse(PathBuf),
    #[error("cannot listen on {0}: it exists and is not a socket")]
    NotASocket(PathBuf),
    #[error("cannot listen on {0}: a socket's path can have at most 107 bytes")]
    PathTooLong(PathBuf),
    #[error("cannot listen on {0}: {1}")]
    Io(PathBuf, io::Error),
}

/// The socket's owner. Dropping it removes the file and fails every `accept`.
#[derive(Debug)]
pub struct PrivateSocket {
    path: PathBuf,
    listener: UnixListener,
}

impl PrivateSocket {
    /// Listens on `path`, in place of any socket that a dead process left there.
    pub fn bind(path: &Path) -> Result<Self, SocketError> {
        const MAX_PATH: usize = 107;
        let failed = |error| SocketError::Io(path.into(), error);
        if path.as_os_str().len() > MAX_PATH {
            return Err(SocketError::PathTooLong(path.into()));
        }
        if let Ok(existing) = path.symlink_metadata() {
            if !existing.file_type().is_socket() {
                return Err(SocketError::NotASocket(path.into()));
            }
            match UnixStream::connect(path) {
                Ok(_) => return Err(SocketError::InUse(path.into())),
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    std::fs::remove_file(path).map_err(failed)?;
                }
                Err(error) => return Err(failed(error)),
            }
        }
        Ok(Self { listener: listen(path).map_err(failed)?, path: path.into() })
    }

    /// A listener for the thread that accepts.
    pub fn listener(&self) -> io::Result<UnixListener> {
        self.listener.try_clone()
    }

    /// Whether `accept` failed only because the socket's owner was dropped.
    pub fn was_dropped(error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::InvalidInput
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    const BACKLOG: i32 = 128;
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // The file takes this mode as it is made, so it is never open to others.
    rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

impl Drop for PrivateSocket {
    fn drop(&mut self) {
        // The file may be gone already, with its folder.
        let _ = std::fs::remove_file(&self.path);
        let _ = net::shutdown(&self.listener, Shutdown::Both);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_socket_is_private_and_goes_with_its_owner() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let socket = PrivateSocket::bind(&path).unwrap();
        let listener = socket.listener().unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let accepting = std::thread::spawn(move || listener.accept());
        drop(socket);
        assert!(PrivateSocket::was_dropped(&accepting.join().unwrap().unwrap_err()));
        assert!(!path.exists());
    }

    #[test]
    fn only_a_dead_socket_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let other = UnixListener::bind(&path).unwrap();
        assert!(matches!(PrivateSocket::bind(&path), Err(SocketError::InUse(_))));
        drop(other);
        drop(PrivateSocket::bind(&path).unwrap());
        std::fs::write(&path, "notes").unwrap();
        assert!(matches!(PrivateSocket::bind(&path), Err(SocketError::NotASocket(_))));
        assert_eq!(std::fs::read(&path).unwrap(), b"notes");
        let long = folder.path().join("s".repeat(108));
        assert!(matches!(PrivateSocket::bind(&long), Err(SocketError::PathTooLong(_))));
    }
}
