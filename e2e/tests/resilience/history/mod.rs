//! Random histories. Users, administrators and faults act at random, and after every step an oracle checks each file.
//!
//! `HISTORY_SEED=N` runs one history again. A seed fixes every draw but not the controller's timing, so a failure
//! also prints the steps that were taken.

mod oracle;
mod rest;
mod stand_ins;
mod steps;
mod troubles;
mod witness;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use e2e::TestEnv;
use fastrand::Rng;

use world::World;

const STEPS_BETWEEN_RESTS: usize = 25;

fn live_through(seed: u64, steps: usize) {
    let (start, env) = (Instant::now(), TestEnv::new());
    let mut seeds = Rng::with_seed(seed);
    let mut world = World::new(&env, &mut seeds);
    for step in 1..=steps {
        // Each step has its own generator, so that one that goes differently does not shift all later draws.
        world.take_step(&mut seeds.fork());
        world.observe();
        if step % STEPS_BETWEEN_RESTS == 0 {
            world.come_to_rest();
        }
    }
    world.stay_at_rest();
    println!("seed {seed}: {steps} steps in {:.0?}; {}", start.elapsed(), world.oracle.summary());
}

fn random_seeds(count: usize) -> Vec<u64> {
    std::iter::repeat_with(|| fastrand::u64(..1_000_000_000)).take(count).collect()
}

/// Runs a history for each seed, one after the other.
fn histories(seeds: Vec<u64>, steps: usize) {
    let chosen = std::env::var("HISTORY_SEED").ok().filter(|seed| !seed.is_empty());
    let mut seeds: Vec<u64> = match chosen {
        Some(seed) => vec![seed.trim().parse().expect("HISTORY_SEED is a number")],
        None => seeds,
    };
    seeds.retain(|seed| catch_unwind(AssertUnwindSafe(|| live_through(*seed, steps))).is_err());
    assert!(seeds.is_empty(), "run this test again with HISTORY_SEED set to one of {seeds:?}");
}

#[test]
fn a_short_history_loses_nothing() {
    // The same steps for every commit. The slow tests explore.
    histories(vec![218_330_481], 100);
}

#[test]
#[ignore = "slow"]
fn many_short_histories_lose_nothing() {
    histories(random_seeds(12), 100);
}

#[test]
#[ignore = "slow"]
fn long_histories_lose_nothing() {
    histories(random_seeds(3), 500);
}
