//! Beside many volumes. They are one controller's own; to a second, of another name and export, they are others'.

use std::thread::sleep;

use e2e::{Cluster, TestEnv};

use crate::Options;
use crate::footprint::{SETTLING, after_cold_starts, processor_milliseconds};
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
    sleep(SETTLING);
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
    let [floor, neighbour] = [(); 2].map(|()| env_on(ours.cluster.clone()));
    let (original, tenth) = (Original::make(&ours), volumes / 10);
    let [few, many] = [1..tenth, tenth..volumes].map(|numbers| {
        original.copy(numbers.clone());
        figures(&ours, &floor, numbers.end, runs)
    });

    let (work, name) = (format!("One claim beside {volumes} volumes of our own"), format!("beside {tenth}"));
    beside(&work, "ms", &many.ours, (&name, &few.ours), Target::AtMostTimes(1.2));
    beside("The same for the floor", "ms", &many.floor, (&name, &few.floor), Target::None);
    let work = "The controller's processor time for such a claim and its deletion";
    beside(work, "ms", &many.processor, (&name, &few.processor), Target::None);

    for (env, whose, most) in [(&neighbour, "others", 28.0), (&ours, "our own", 48.0)] {
        let work = format!("Peak memory from a cold start beside {volumes} volumes of {whose}");
        alone(&work, "MiB", &after_cold_starts(env, "VmHWM", runs), Target::AtMost(most));
    }
}
