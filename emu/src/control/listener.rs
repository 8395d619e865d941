//! The device's side of the control socket.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use crossbeam::channel;
use cxemu_pcie::{DeviceGone, PrivateSocket};
use serde_json::{Map, Value};

use super::{Line, MAX_REQUEST, Outcome, Reply, Request, read_line};
use crate::Failure;
use crate::engine::Handle;

/// Clients served at once; more wait to be accepted.
const MAX_CLIENTS: usize = 64;

/// Serves `socket` until it is dropped. Each client has a thread, so a stuck one holds up no other.
pub(crate) fn serve(socket: &PrivateSocket, engine: Handle) -> io::Result<()> {
    let listener = socket.listener()?;
    let (take_seat, leave_seat) = channel::bounded(MAX_CLIENTS);
    let accept = move |engine: &Handle| -> io::Result<()> {
        while take_seat.send(()).is_ok() {
            let (stream, _) = listener.accept()?;
            let (engine, leave_seat) = (engine.clone(), leave_seat.clone());
            thread::Builder::new().name("control client".into()).spawn(move || {
                // An error here is the client's leaving.
                let _ = converse(&stream, &engine);
                leave_seat.recv()
            })?;
        }
        Ok(())
    };
    thread::Builder::new().name("control".into()).spawn(move || match accept(&engine) {
        Err(error) if !PrivateSocket::was_dropped(&error) => engine.report(Failure::Control(error)),
        _ => {}
    })?;
    Ok(())
}

fn converse(mut stream: &UnixStream, engine: &Handle) -> io::Result<()> {
    let mut input = BufReader::new(stream);
    loop {
        let (id, request) = match read_line(&mut input, MAX_REQUEST)? {
            Line::End => return Ok(()),
            Line::Whole(line) if line.trim_ascii().is_empty() => continue,
            Line::Whole(line) => parse(&line),
            Line::TooLong => (Value::Null, Err(format!("a request has over {MAX_REQUEST} bytes"))),
        };
        let outcome = match request {
            Err(problem) => Outcome::Error(problem),
            Ok(request) => match engine.call(|engine| engine.emulator.control(request)) {
                Ok(Ok(value)) => Outcome::Ok(value),
                Ok(Err(error)) => Outcome::Error(error.to_string()),
                Err(DeviceGone) => return Ok(()),
            },
        };
        let mut reply = serde_json::to_vec(&Reply { id, outcome })?;
        reply.push(b'\n');
        stream.write_all(&reply)?;
    }
}

/// A line's id, and its request or what is wrong with it.
fn parse(line: &[u8]) -> (Value, Result<Request, String>) {
    let mut id = Value::Null;
    let request = serde_json::from_slice(line).and_then(|mut fields: Map<String, Value>| {
        id = fields.remove("id").unwrap_or_default();
        serde_json::from_value(fields.into())
    });
    (id, request.map_err(|error| format!("bad request: {error}")))
}
