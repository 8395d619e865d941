//! One reading of all that `top` shows.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use cxemu_emu::control::{self, Request};
use cxemu_emu::{RuleReport, Target};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub struct Sample {
    pub time: Instant,
    pub ports: Vec<Port>,
    pub faults: Vec<RuleReport>,
}

/// A card's port, and the objects of its function.
pub struct Port {
    pub name: String,
    pub counters: BTreeMap<String, u64>,
    pub objects: Objects,
}

#[derive(Deserialize)]
pub struct Objects {
    pub q_counter: Vec<CounterSet>,
    pub qp: Vec<Qp>,
}

#[derive(Deserialize)]
pub struct CounterSet {
    pub id: u32,
    pub role: String,
}

#[derive(Deserialize)]
pub struct Qp {
    pub id: u32,
    pub r#type: String,
    pub state: String,
    pub q_counter: u32,
    pub tx_bytes: u64,
    pub rx_bytes: u64,
}

/// What a name such as `card1` or `card0p2` stands for. A back end's stands for nothing.
fn target(name: &str) -> Option<Target> {
    let numbers = name.strip_prefix("card")?;
    let (card, port) = numbers.split_once('p').unwrap_or((numbers, "1"));
    Some(Target::port(card.parse().ok()?, port.parse().ok()?))
}

impl Sample {
    pub fn take(path: &Path) -> Result<Self> {
        Self::ask(Instant::now(), |request| Ok(control::request(path, &request)?))
    }

    pub fn ask(time: Instant, mut device: impl FnMut(Request) -> Result<Value>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        fn read<T: DeserializeOwned>(reply: Result<Value>) -> Result<T> {
            Ok(serde_json::from_value(reply?)?)
        }
        let mut ports = Vec::new();
        for Named { name } in read::<Vec<_>>(device(Request::Ports {}))? {
            let Some(at) = target(&name) else { continue };
            let counters = read(device(Request::Counters { at }))?;
            ports.push(Port { name, counters, objects: read(device(Request::Objects { at }))? });
        }
        Ok(Self { time, ports, faults: read(device(Request::FaultList {}))? })
    }
}
