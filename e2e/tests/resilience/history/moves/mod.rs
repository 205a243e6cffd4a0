//! Histories of moves between two exports, whose administrator changes their mind, and loses a server now and then.
//!
//! These copy files, so the oracle goes by content: every write gives a volume's files a new mark.

mod ledger;
mod servers;
mod site;
mod steps;

use e2e::TestEnv;

use super::runs::{for_each_seed, random_seeds};
use site::Site;
use steps::ROUND;

fn live_through(seed: u64, rounds: usize) {
    let env = TestEnv::new();
    let mut site = Site::new(&env, seed);
    for _ in 0..rounds {
        let mut steps = ROUND;
        site.rng.shuffle(&mut steps);
        for step in steps {
            site.write_somewhere();
            println!("{step:?}");
            site.take(step);
            site.check();
        }
    }
    println!("seed {seed}: {}", site.ledger.summary());
}

#[test]
#[ignore = "slow"]
fn moves_and_changes_of_mind_lose_nothing() {
    for_each_seed(random_seeds(3), |seed| live_through(seed, 2));
}
