//! Makes the targets' first inputs from a real guest's trace and capture, and from the manual.
//!
//! Usage: seeds TRACE CAPTURE CORPUS

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, bail};
use cxemu_emu::Target;
use cxemu_emu::control::Request;
use cxemu_ifc::*;
use pcap_file::pcapng::{Block, PcapNgReader};
use serde_json::Value;

fn save(corpus: &Path, target: &str, inputs: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
    let folder = corpus.join(target);
    fs::create_dir_all(&folder)?;
    let mut inputs = inputs.into_iter().enumerate();
    Ok(inputs.try_for_each(|(n, input)| fs::write(folder.join(format!("seed-{n}")), input))?)
}

/// Longer and longer starts of the first function's commands, without repeated queries; and for a
/// card in use, each kind of command that the guest sent, and each opcode alone.
fn commands(trace: &str) -> Result<Vec<Vec<u8>>> {
    let (mut seen, mut encoded, mut kinds) = (HashSet::new(), Vec::new(), BTreeMap::new());
    for line in trace.lines() {
        let line: Value = serde_json::from_str(line)?;
        let (Some(input), Some(output)) = (line["in_bytes"].as_str(), line["out_bytes"].as_str())
        else {
            continue;
        };
        let op = line["op"].as_str().context("a command has no name")?;
        let asks = op.starts_with("QUERY") || op == "ACCESS_REG";
        if line["card"] == 0 && line["function"] == 0 && (!asks || seen.insert(input.to_owned())) {
            let input = hex::decode(input)?;
            let command = cxemu_fuzz::encode_command(&input, output.len() / 2);
            // The opcode and its op_mod, and which register.
            let kind = input.iter().take(if op == "ACCESS_REG" { 12 } else { 8 }).copied();
            kinds.insert(Vec::from_iter(kind), command.clone());
            encoded.push(command);
        }
    }
    let ends = (0..encoded.len()).step_by(100).chain([encoded.len()]);
    let starts = ends.map(|end| [vec![0], encoded[..end].concat()].concat());
    let bare = Opcode::NAMED.iter().map(|(_, opcode)| {
        cxemu_fuzz::encode_command(&[&opcode.0.to_be_bytes()[..], &[0; 1022]].concat(), 1024)
    });
    let singles = kinds.into_values().chain(bare);
    let singles =
        singles.flat_map(|command| [1, 3, 5].map(|card| [&[card], &command[..]].concat()));
    Ok(starts.chain(singles).chain(rare_commands()).collect())
}

/// Series of commands that the guest's stock drivers do not send: the life of a sub-function, and
/// a key in a DEVX program's memory.
fn rare_commands() -> Vec<Vec<u8>> {
    let command = |opcode: Opcode, input: &[u8]| {
        cxemu_fuzz::encode_command(&[&opcode.0.to_be_bytes(), &input[2..], &[0; 64]].concat(), 256)
    };
    let sf = AllocSfIn::default().with_function_id(VportNumber(0x8000));
    let life = [
        Opcode::ALLOC_SF,
        Opcode::MODIFY_VHCA_STATE,
        Opcode::ENABLE_HCA,
        Opcode::QUERY_VHCA_STATE,
        Opcode::DISABLE_HCA,
        Opcode::DEALLOC_SF,
    ];
    let umem = CreateUmemIn::default().with_umem(Umem::default().with_num_of_mtt(2));
    let key = Mkc::default().with_access_mode_1_0(AccessMode::MTT).with_pd(Pdn(1)).with_len(5000);
    let key = CreateMkeyIn::default().with_memory_key_mkey_entry(key).with_mkey_umem_valid(true);
    let in_umem = [
        command(Opcode::CREATE_UMEM, &umem.0),
        command(Opcode::CREATE_MKEY, &key.with_mkey_umem_id(UmemId(1)).0),
    ];
    let series = [life.map(|opcode| command(opcode, &sf.0)).concat(), in_umem.concat()];
    series.map(|commands| [vec![5], commands].concat()).into()
}

/// The manual's files, and the shipped campaigns.
fn files() -> Vec<Vec<u8>> {
    const RESULTS: &str = r#"{"type":"campaign","version":1,"name":"n","digest":"d","kernel":"latest","seed":1,"shard":{"number":1,"count":1},"known":[],"cases":[["cmd op=NOP nth=1 do=fail"]]}
{"type":"case","rules":["cmd op=NOP nth=1 do=fail"],"verdict":"oops","seconds":2.5,"cause":"x","fewest_rules":["c"],"reproduce":"r","log":"l"}
"#;
    let pages = [include_str!("../../docs/scenarios.md"), include_str!("../../docs/campaigns.md")];
    let blocks = pages.into_iter().flat_map(|page| page.split("```"));
    let examples = blocks.filter_map(|block| block.strip_prefix("toml\n"));
    examples.chain([include_str!("../../campaigns/probe.toml"), RESULTS]).map(Vec::from).collect()
}

/// Short series of the frames of each length, for each thing that the target can do with one.
fn frames(capture: File) -> Result<Vec<Vec<u8>>> {
    let (mut reader, mut by_length) = (PcapNgReader::new(capture)?, HashMap::<_, Vec<_>>::new());
    while let Some(block) = reader.next_block() {
        if let (Block::EnhancedPacket(packet), _) = block? {
            by_length.entry(packet.data.len() as u16).or_default().push(packet.data.to_vec());
        }
    }
    let series = |(len, frames): (&u16, &Vec<Vec<u8>>), action| {
        let record =
            |(frame, n): (&Vec<u8>, u8)| [&[action, n][..], &len.to_be_bytes(), frame].concat();
        frames.iter().zip(0..3).flat_map(record).collect()
    };
    Ok(by_length.iter().flat_map(|entry| [0, 2, 5].map(|action| series(entry, action))).collect())
}

/// The manual's lines that start in one of these ways.
fn examples(starts: &[&str]) -> Vec<Vec<u8>> {
    let pages = [include_str!("../../docs/faults.md"), include_str!("../../docs/scenarios.md")];
    let pieces = pages.into_iter().flat_map(|page| page.split(['\n', '`']));
    pieces
        .filter(|piece| starts.iter().any(|start| piece.starts_with(start)))
        .map(Vec::from)
        .collect()
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [trace, capture, corpus] = &arguments[..] else {
        bail!("usage: seeds TRACE CAPTURE CORPUS")
    };
    let corpus = Path::new(corpus);
    save(corpus, "commands", commands(&fs::read_to_string(trace)?)?)?;
    save(corpus, "frames", frames(File::open(capture)?)?)?;
    // Each kind of request on each kind of QP, made and posted.
    let post = |n: u8| vec![n / 16 * 8, 0, n % 16, 0, 0, 9, 0, 4, 0, 0, 0, 0, 0, 0];
    save(corpus, "queues", (0..80).map(post))?;
    save(corpus, "files", files())?;
    save(corpus, "registers", [vec![0; 7]])?;
    save(corpus, "rules", examples(&["cmd ", "packet ", "wqe ", "dma ", "startup ", "timer "]))?;
    let (at, rule) = (Target::default(), "packet do=drop".into());
    let requests = [
        Request::CountersSet { at, name: "rx_write_requests".into(), value: 1 },
        Request::Objects { at: Target { port: Some(1), vf: Some(0), ..at } },
        Request::Objects { at },
        Request::Counters { at },
        Request::FaultAdd { rule },
        Request::Health { at, syndrome: 1, ext: 2, fatal: true },
        Request::Link { at, up: false },
    ];
    save(corpus, "control", requests.iter().flat_map(serde_json::to_vec))
}
