//! `ACCESS_REG`, and the table that ties each register to its handler and layout.

mod counters;
mod device;
mod port;

use std::ops::Deref;

use cxemu_ifc::{AccessRegisterIn, Description, RegisterId, ReplyHeader, Value};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) use port::{MAX_MTU, StallLimits};

use crate::Function;
use crate::error::{CommandError, Result};
use crate::request::{Request, WithTail};

/// A read or write of a register with layout `R`. Either way the handler returns its value.
pub(crate) struct Access<R> {
    pub value: R,
    pub write: bool,
}

impl<R> Deref for Access<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.value
    }
}

type Handler<R> = fn(&mut Function, Access<R>) -> Result<R>;

struct Entry {
    layout: Option<&'static Description>,
    run: fn(&mut Function, &Request<AccessRegisterIn>) -> Result<Vec<u8>>,
}

macro_rules! registers {
    ($($id:ident => $handler:path,)*) => {
        fn entry(id: RegisterId) -> Option<Entry> {
            match id {
                $(RegisterId::$id => Some(Entry {
                    layout: layout($handler),
                    run: |function, request| call($handler, function, request),
                }),)*
                _ => None,
            }
        }
    };
}

registers! {
    HOST_ENDIANNESS => device::host_endianness,
    DTOR => device::timeouts,
    NODE_DESC => device::node_description,
    ROCE_ACCL => device::roce_acceleration,
    PCAM => port::capabilities,
    PAOS => port::status,
    PMTU => port::mtu,
    PTYS => port::speed,
    PFCC => port::flow_control,
    PPCNT => counters::port,
    MPCNT => counters::pcie,
    MCAM => counters::management_capabilities,
    SBCAM => counters::buffer_capabilities,
}

fn layout<R: Value>(_: Handler<R>) -> Option<&'static Description> {
    R::NESTED
}

/// Registers have grown over the years, so the driver's may be shorter or longer than ours.
fn call<R: FromBytes + IntoBytes + Immutable>(
    handler: Handler<R>,
    function: &mut Function,
    request: &Request<AccessRegisterIn>,
) -> Result<Vec<u8>> {
    let mut value = R::new_zeroed();
    value.as_mut_bytes().iter_mut().zip(request.tail).for_each(|(target, byte)| *target = *byte);
    let access = Access { value, write: request.op_mod == 0 };
    Ok(handler(function, access)?.as_bytes().to_vec())
}

pub(crate) fn access(
    function: &mut Function,
    request: Request<AccessRegisterIn>,
) -> Result<WithTail<ReplyHeader>> {
    let entry = entry(request.register_id()).ok_or(CommandError::UNKNOWN_REGISTER)?;
    Ok(WithTail(ReplyHeader::default(), (entry.run)(function, &request)?))
}

/// A register's layout, if the firmware has the register and the kernel declares one.
pub fn describe_register(id: RegisterId) -> Option<&'static Description> {
    entry(id)?.layout
}
