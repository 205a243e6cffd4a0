//! Beside many archives. All are in one folder, in which the new claims get their directories too.

use std::fs;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use e2e::{Cluster, Controller, PATIENCE, TestEnv, within};
use serde_json::json;

use crate::Options;
use crate::footprint::{after_cold_starts, await_idle, mebibytes, processor_milliseconds, try_mebibytes};
use crate::load::{Claims, PAUSE, SAMPLES, Server, start};
use crate::report::{Runs, Target, alone, beside};
use crate::seed::Original;

/// Long enough for the events that follow the last claim to be sent, and counted.
const AFTERMATH: Duration = Duration::from_millis(500);

/// Milliseconds of the controller's processor time for one claim.
#[derive(Default)]
struct Costs {
    claim: Runs,
    delete: Runs,
}

pub fn measure(&Options { archives, expiring, runs, .. }: &Options) {
    let cluster = Cluster::start();
    let env = patterned_env(&cluster, "30d");
    let original = Original::archived(&env);
    let few = archives / 50;
    let [beside_few, beside_many] = [1..few, few..archives].map(|numbers| {
        original.copy(numbers.clone());
        costs(&env, numbers.end, runs)
    });
    for (work, ours, theirs) in [
        ("a delete", &beside_many.delete, &beside_few.delete),
        ("a patterned claim", &beside_many.claim, &beside_few.claim),
    ] {
        let work = format!("Processor time for {work} beside {archives} archives");
        beside(&work, "ms", ours, (&format!("beside {few}"), theirs), Target::AtMostTimes(1.5));
    }

    let work = format!("Memory that listing {archives} archives adds to the pod");
    alone(&work, "MiB", &(0..runs).map(|_| memory_for_listing(&env, archives)).collect(), Target::AtMost(16.0));

    original.copy(archives..2 * archives);
    let work = format!("Peak memory from a cold start with {} archives", 2 * archives);
    alone(&work, "MiB", &after_cold_starts(&env.controller(), "VmHWM", runs), Target::AtMost(96.0));

    let quarter = expiring / 4;
    let [of_quarter, of_all] = [quarter, expiring].map(|count| (0..runs).map(|_| expire(&cluster, count)).collect());
    let work = format!("Processor time to start and expire {expiring} archives");
    beside(&work, "s", &of_all, (&quarter.to_string(), &of_quarter), Target::AtMostTimes(5.0));
}

fn patterned_env(cluster: &Arc<Cluster>, retention: &str) -> TestEnv {
    let env = TestEnv::on(cluster.clone(), &[]);
    env.class(json!({"pathPattern": "${.PVC.namespace}/${.PVC.name}", "archiveRetention": retention}));
    env
}

fn costs(env: &TestEnv, archives: usize, runs: usize) -> Costs {
    let controller = start(env.controller());
    // The first claim waits until the records are read.
    Claims::new(env, Server::Controller, 1).bind();
    await_idle(&controller);
    let counted = controller.metric("archives", &[]).unwrap_or_default();
    assert!(counted >= archives as f64, "the controller takes only {counted} of {archives} archives for its own");

    let mut costs = Costs::default();
    for _ in 0..runs {
        let claims: Vec<_> = (0..SAMPLES).map(|_| Claims::new(env, Server::Controller, 1)).collect();
        costs.claim.0.push(cost_of_each(&controller, &claims, Claims::bind));
        costs.delete.0.push(cost_of_each(&controller, &claims, Claims::delete));
    }
    controller.terminate();
    costs
}

/// The growth of the controller's peak, and the whole peak of a command that prints the widest table beside it.
fn memory_for_listing(env: &TestEnv, archives: usize) -> f64 {
    let controller = start(env.controller());
    await_idle(&controller);
    // This sets the peak back to the present figure.
    fs::write(format!("/proc/{}/clear_refs", controller.id()), "5").expect("the controller is ours");
    let before = mebibytes(&controller, "VmRSS");
    let command = env.controller().args(&["archives", "-o", "wide"]).spawn();
    let mut peak = 0.0;
    while command.status().is_none() {
        peak = try_mebibytes(&command, "VmHWM").unwrap_or(peak);
        sleep(Duration::from_millis(5));
    }
    assert!(command.exited().success() && command.log().lines().count() > archives, "the list is incomplete");
    let growth = mebibytes(&controller, "VmHWM") - before;
    controller.terminate();
    growth + peak
}

fn cost_of_each<'a>(controller: &Controller, claims: &[Claims<'a>], work: fn(&Claims<'a>) -> f64) -> f64 {
    let before = processor_milliseconds(controller);
    for claim in claims {
        work(claim);
        sleep(PAUSE);
    }
    sleep(AFTERMATH);
    (processor_milliseconds(controller) - before) / claims.len() as f64
}

/// The processor seconds of a new controller, until it has expired `count` archives that are all due.
fn expire(cluster: &Arc<Cluster>, count: usize) -> f64 {
    // The original must last until it is measured, so only its copies have the short retention.
    let env = patterned_env(cluster, "1h");
    let mut original = Original::archived(&env);
    original.record["retentionSeconds"] = 1.into();
    original.copy(0..count);
    let shorter = json!({"metadata": {"annotations": {"nfs-provisioner/archiveRetention": "1s"}}});
    env.api.patch(&env.class_path(), &shorter);

    let id = cluster.id();
    let controller = start(env.controller());
    within(15 * PATIENCE, "the copies to expire", || (env.export.record_files(&id).len() == 1).then_some(()));
    let seconds = processor_milliseconds(&controller) / 1000.0;
    assert_eq!(env.export.names(&env.id).len(), 1, "only the original is left");
    controller.terminate();
    seconds
}
