//! Beside many volumes. One controller owns them, and to a second, of another name, they are another provisioner's.

use std::fs;

use e2e::{Cluster, TestEnv};

use crate::Options;
use crate::footprint::{after_cold_starts, await_idle, processor_milliseconds};
use crate::load::{Claims, SAMPLES, Server, env_on, single_claims, start};
use crate::report::{Runs, Target, alone, beside};
use crate::seed::Original;

/// Milliseconds for a claim.
struct Figures {
    ours: Runs,
    floor: Runs,
    processor: Runs,
}

fn figures(ours: &TestEnv, floor: &TestEnv, volumes: usize, runs: usize) -> Figures {
    let controller = start(ours.controller());
    Claims::new(floor, Server::Floor, 1).bind();
    await_idle(&controller);
    let measured = controller.http("/metrics").1.matches("\nnfs_provisioner_volume_used_bytes{").count();
    assert!(measured >= volumes, "the controller takes only {measured} of {volumes} volumes for its own");

    let [mut our_runs, mut floor_runs, mut processor] = <[Runs; 3]>::default();
    for _ in 0..runs {
        let before = processor_milliseconds(&controller);
        our_runs.0.push(single_claims(ours, Server::Controller));
        processor.0.push((processor_milliseconds(&controller) - before) / SAMPLES as f64);
        floor_runs.0.push(single_claims(floor, Server::Floor));
    }
    controller.terminate();
    Figures { ours: our_runs, floor: floor_runs, processor }
}

pub fn measure(&Options { volumes, runs, .. }: &Options) {
    let ours = env_on(Cluster::start());
    let floor = env_on(ours.cluster.clone());
    let original = Original::live(&ours);
    let tenth = volumes / 10;
    let [few, many] = [1..tenth, tenth..volumes].map(|numbers| {
        original.copy(numbers.clone());
        figures(&ours, &floor, numbers.end, runs)
    });

    let work = format!("One claim beside {volumes} volumes of our own");
    let name = format!("beside {tenth}");
    beside(&work, "ms", &many.ours, (&name, &few.ours), Target::AtMostTimes(1.2));
    beside("The same for the floor", "ms", &many.floor, (&name, &few.floor), Target::None);
    let work = "The controller's processor time for such a claim and its deletion";
    beside(work, "ms", &many.processor, (&name, &few.processor), Target::None);

    let peak_memory = |env: &TestEnv, whose: &str, most: f64| {
        let work = format!("Peak memory from a cold start beside {volumes} volumes of {whose}");
        alone(&work, "MiB", &after_cold_starts(&env.controller(), "VmHWM", runs), Target::AtMost(most));
    };
    peak_memory(&ours, "our own", 48.0);
    peak_memory(&env_on(ours.cluster.clone()), "another provisioner on another export", 28.0);
    peak_memory(&neighbour_of(&ours), "another provisioner on the same export, with its records", 28.0);
    fs::remove_dir_all(ours.export.path(".nfs-provisioner")).expect("the folder of records");
    peak_memory(&neighbour_of(&ours), "another provisioner on the same export, without records", 28.0);
}

/// An install of another name on the same export.
fn neighbour_of(env: &TestEnv) -> TestEnv {
    let mut neighbour = env_on(env.cluster.clone());
    neighbour.export = env.export.clone();
    neighbour
}
