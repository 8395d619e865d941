//! WQEs that start sound and are then changed, and accesses to the card's registers.

use cxemu_harness::driver::*;
use cxemu_ifc::{ServiceType, WqeOpcode};

use crate::Step;
use crate::world::{SERVICES, World, scribble};

/// Sound requests of every kind, as the bytes for the QP at `place`.
fn request(world: &World, place: usize, step: Step) -> Result<Vec<u8>> {
    let World { pd, region, qps, srq, .. } = world;
    let (local, remote) = (region.sge(0..step.word as usize % 9000), region.remote(16384));
    let (word, list) = (region.sge(0..8), [region.sge(5..50), local, region.sge(7..9)]);
    let umr = match step.place % 16 {
        10 => pd.create_fast_key(8)?.fast_register(region.buffer(), Access::all())?,
        11 => pd.create_window(WindowType::PerQp)?.bind(&qps[place], local, Access::all()),
        _ => Umr::invalidate(local.key),
    };
    let work = match step.place % 16 {
        0 => Work::send(local),
        1 => Work::send(&list[..]).immediate(1).solicited(),
        2 => Work::send(Data::Inline(&[1; 100])),
        3 => Work::send(local).invalidate(local.key),
        4 => Work::write(local, remote),
        5 => Work::write(&list[..], remote).immediate(1).fenced(),
        6 => Work::read(&list[..], remote),
        7 => Work::fetch_add(word, remote, 1),
        8 => Work::compare_swap(word, remote, 0, 1),
        9 => Work::nop(),
        12 => Work::write(local, pd.create_indirect_key(&list, Access::all())?.remote(0)),
        _ => Work::umr(&umr),
    };
    let destination = qps[place].destination(&Connection::default())?;
    match SERVICES[place] {
        ServiceType::UD => work.to(&destination),
        ServiceType::DCI => work.to(&world.dct),
        _ => work.via(srq.number()),
    }
    .to_bytes(SERVICES[place])
}

pub fn queues(input: &[u8]) -> Result<()> {
    let (world, mut wqe, mut place) = (World::new()?, Vec::new(), 0);
    for step in Step::all(input) {
        match step.action % 8 {
            0 => {
                place = usize::from(step.action >> 3) % SERVICES.len();
                // Scribbling may have spoilt the command queue.
                wqe = request(&world, place, step).unwrap_or_default();
            }
            1 => wqe = crate::frames::send_request(&world, WqeOpcode::LSO, step.word, 200),
            2 | 3 => step.patch(&mut wqe),
            4 => drop(world.qps[place].post_raw(0, &wqe)),
            5 => world.ethernet.post(&wqe),
            6 => scribble(&world.device, step),
            _ if step.action >> 3 == 1 => drop(world.page(step.word & 1 != 0, step.word & 2 != 0)),
            _ if step.action >> 3 == 2 => drop(world.cq.resize(1 << (step.word % 12))),
            _ => world.work(),
        }
    }
    world.finish(input)
}

pub fn registers(input: &[u8]) -> Result<()> {
    let world = World::new()?;
    let (testbed, id) = (world.device.testbed(), world.device.id());
    for step in Step::all(input) {
        let mut data = [step.word.to_be_bytes(), step.word.to_le_bytes()].concat();
        data.truncate(1 + usize::from(step.action >> 3) % 8);
        let offset = u64::from(step.place) << [0, 0, 9, 48][usize::from(step.action >> 6)];
        let (now, mut emulator) = (testbed.now(), testbed.emulator());
        match step.action % 8 {
            0 | 1 => emulator.function(id).bar_write(now, offset, &data),
            2 => emulator.function(id).bar_read(now, offset, &mut data),
            3 => emulator.function(id).config_write(offset, &data),
            4 => emulator.function(id).config_read(offset, &mut data),
            5 => emulator.card(id).bar2_write(now, 0, offset, &data),
            6 => emulator.card(id).bar2_read(now, 0, offset, &mut data),
            _ => drop(emulator.step(now)),
        }
    }
    world.finish(input)
}
