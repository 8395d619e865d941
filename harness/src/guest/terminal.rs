//! The user's terminal, lent to an interactive shell in the guest.

use std::io::stdin;

use anyhow::{Context, Result};
use rustix::termios::{self, OptionalActions, Termios};

/// The terminal's rows and columns.
pub(super) fn size() -> (u16, u16) {
    termios::tcgetwinsize(stdin()).map_or((0, 0), |size| (size.ws_row, size.ws_col))
}

/// The terminal's type and size, for the guest's init.
pub(super) fn description() -> [String; 3] {
    let (rows, columns) = size();
    [std::env::var("TERM").unwrap_or_default(), rows.to_string(), columns.to_string()]
}

/// While this lives, every key goes to the guest, Ctrl-C included.
pub(super) struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Result<Self> {
        let saved = termios::tcgetattr(stdin()).context("standard input is no terminal")?;
        let mut raw = saved.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // A terminal that has hung up needs no restoring.
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
