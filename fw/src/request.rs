//! What a command's handler takes and returns.

use std::ops::Deref;

use cxemu_ifc::{Description, Layout};
use cxemu_net::Time;

/// A command's input, with `I` as its fixed part.
pub(crate) struct Request<'a, I> {
    pub input: I,
    /// The input after the fixed part: pages, translations or list entries.
    pub tail: &'a [u8],
    pub op_mod: u16,
    pub uid: u16,
    /// The bytes of output that the driver has room for.
    pub output_len: usize,
    pub now: Time,
}

impl<I> Deref for Request<'_, I> {
    type Target = I;

    fn deref(&self) -> &I {
        &self.input
    }
}

/// The output of a command that succeeded.
pub(crate) trait Reply {
    const DESCRIPTION: &'static Description;
    fn into_bytes(self) -> Vec<u8>;
}

impl<O: Layout> Reply for O {
    const DESCRIPTION: &'static Description = <O as Layout>::DESCRIPTION;

    fn into_bytes(self) -> Vec<u8> {
        self.as_bytes().to_vec()
    }
}

/// An output whose fixed part is followed by more bytes.
pub(crate) struct WithTail<O>(pub O, pub Vec<u8>);

impl<O: Layout> Reply for WithTail<O> {
    const DESCRIPTION: &'static Description = <O as Layout>::DESCRIPTION;

    fn into_bytes(self) -> Vec<u8> {
        [self.0.as_bytes(), &self.1].concat()
    }
}
