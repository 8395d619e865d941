//! Each target on random inputs, which shows that it still runs.

use cxemu_fuzz::*;
use cxemu_harness::driver::Result;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

type Target = fn(&[u8]) -> Result<()>;

const TARGETS: [Target; 7] = [commands, queues, registers, frames, rules, control, files];

#[test]
fn random_inputs() -> Result<()> {
    let (mut random, mut input) = (SmallRng::seed_from_u64(1), [0; 700]);
    for target in TARGETS.into_iter().cycle().take(20 * TARGETS.len()) {
        random.fill_bytes(&mut input);
        target(&input)?;
    }
    Ok(())
}
