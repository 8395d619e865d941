//! Commands and their mailbox chains, from power-on or on a card that is in use.

use cxemu_emu::Scenario;
use cxemu_harness::driver::{Command, Hca, Result, Testbed};
use cxemu_ifc::{ControlSegment, Qpn, UarPage, uar};

use crate::Step;
use crate::world::{World, assert_recovers, scribble, work};

/// The longest command and reply: a few mailboxes more than a capability block takes.
const LONGEST: usize = 8192;
const SET_WORD: u8 = 0;
const SEND: u8 = 4;

/// The input that sends one command. Words that are zero take no room, and so draw no mutations.
pub fn encode_command(input: &[u8], reply_len: usize) -> Vec<u8> {
    let input = &input[..input.len().min(LONGEST)];
    let words = (0..).zip(input.as_chunks().0).filter(|(_, word)| **word != [0; 4]);
    let words = words.map(|(place, word)| Step {
        action: SET_WORD,
        place,
        word: u32::from_be_bytes(*word),
    });
    let send = Step { action: SEND, place: input.len() as u16, word: reply_len as u32 };
    words.chain([send]).flat_map(Step::bytes).collect()
}

/// The card, by an input's first byte.
fn card(kind: u8) -> Result<Hca> {
    let plain = Scenario::default();
    let scenario = match kind / 2 % 4 {
        0 => Scenario { vfs: Some(1), ..plain },
        1 => Scenario { ports: 2, ..plain },
        2 => Scenario { ports: 2, independent_ports: true, vfs: Some(1), sfs: Some(1), ..plain },
        _ => plain,
    };
    match kind % 2 {
        0 => Hca::attach(Testbed::with_scenario(&scenario)?.pci(0)?),
        _ => Ok(Hca::clone(&World::of(scenario)?.device)),
    }
}

/// The first byte picks the card: an odd one has queues of every kind, and an even one no driver.
pub fn commands(input: &[u8]) -> Result<()> {
    let Some((&kind, input)) = input.split_first() else { return Ok(()) };
    let hca = card(kind)?;
    let testbed = hca.testbed();
    let (mut bytes, mut damage) = (vec![0; LONGEST], Vec::new());
    for step in Step::all(input) {
        match step.action % 8 {
            SET_WORD..SEND => step.patch(&mut bytes),
            SEND => {
                let len = LONGEST.min(step.place.into());
                let command = Command::from_bytes(bytes[..len].to_vec());
                bytes.fill(0);
                let Ok(ticket) = hca.submit(&command, LONGEST.min(step.word as usize)) else {
                    break;
                };
                // The slots and the mailboxes are the first things in memory.
                damage.drain(..).for_each(|step| scribble(&hca, step));
                let _ = hca.collect(ticket);
            }
            5 => damage.push(step),
            6 => {
                let doorbell = ControlSegment::default().with_qpn(Qpn(step.word & 0xff_ffff));
                hca.ring(UarPage(step.place.into()), uar::SEND, &doorbell.0[..8]);
            }
            _ => work(testbed),
        }
    }
    assert_recovers(testbed, input)
}
