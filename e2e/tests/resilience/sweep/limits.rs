//! Sweeps of both halves of a limit, on simulated quotas: the controller's writes, and then the agent's.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use e2e::{Answer, Controller, FaultServer, Launch, SimulatedQuotas, TestEnv, until, wish_file};
use nix::errno::Errno;
use serde_json::json;

use super::scenarios::{binding, open};
use super::{Goal, Run, sweep};
use crate::trap::Fault;

fn with_quotas<'a>(launch: Launch<'a>, _: &e2e::Export) -> Launch<'a> {
    let quotas = SimulatedQuotas::on(&launch.environment().export);
    launch.with_quotas(&quotas)
}

#[test]
fn provision() {
    sweep("provision_with_a_limit", provisioning, with_quotas);
}

#[test]
#[ignore = "slow"]
fn expand() {
    sweep("expand_a_limit", expanding, with_quotas);
}

fn enforcing(run: &Run) -> (SimulatedQuotas, Controller) {
    let quotas = SimulatedQuotas::on(&run.env.export);
    let agent = quotas.start_agent(run.env);
    open(run, json!({"enforceSize": "true"}));
    (quotas, agent)
}

fn provisioning<'a>(run: &'a Run) -> Goal<'a> {
    let (quotas, agent) = enforcing(run);
    binding(run, "data", json!({}), move |volume| {
        assert_eq!(quotas.limit(&volume.path), Some(1), "the claim is Bound without its limit");
        agent.status().is_none() && quotas.ids_in_use() == 1
    })
}

fn expanding<'a>(run: &'a Run) -> Goal<'a> {
    let (quotas, agent) = enforcing(run);
    let volume = run.filled("data");
    run.begin();
    run.env.api.patch(&volume.claim.api_path(), &json!({"spec": {"resources": {"requests": {"storage": "5Mi"}}}}));
    Box::new(move || {
        let is_done = run.env.api.get(&volume.claim.api_path()).unwrap()["status"]["capacity"]["storage"] == "5Mi";
        assert!(!is_done || quotas.limit(&volume.path) == Some(5), "the resize has ended before the limit followed");
        is_done && agent.status().is_none()
    })
}

const FILES: [&str; 3] = ["data/top", "data/inner/middle", "data/inner/deep/bottom"];

/// A directory with files gets a limit, has it raised, and is erased, while the agent's write number `at` goes wrong.
/// Returns whether the agent came to that write.
fn agents_life(env: &TestEnv, fault: Fault, at: usize) -> bool {
    let export = env.former_export();
    let quotas = SimulatedQuotas::on(&export);
    FILES.iter().for_each(|file| export.write(file, "content"));
    export.write("bystander/file", "content");
    let inode = export.path("data").metadata().unwrap().ino();
    let wish = |mebibytes: u64| wish_file("data", inode, &json!({"bytes": mebibytes << 20}));

    let faults = FaultServer::start();
    let first = Arc::new(OnceLock::<Controller>::new());
    let writes = Arc::new(AtomicUsize::new(0));
    let (doomed, counted) = (Arc::downgrade(&first), writes.clone());
    faults.intercept(move |write| {
        if write.phase != fault.phase() || counted.fetch_add(1, SeqCst) != at {
            return Answer::Go;
        }
        doomed.upgrade().filter(|_| fault.is_crash()).inspect(|agent| agent.wait().kill());
        Answer::Fail(Errno::EIO)
    });
    export.write(&wish(2).0, &wish(2).1);
    let first = first.get_or_init(|| quotas.agent(env).with_faults(&faults).spawn());
    let second = OnceLock::new();
    let restart_if_dead = || first.status().map(|_| second.get_or_init(|| quotas.agent(env).spawn()));

    for mebibytes in [2, 5] {
        export.write(&wish(mebibytes).0, &wish(mebibytes).1);
        until("the limit to be granted", || {
            restart_if_dead();
            let status = quotas.status();
            // The controller asks again after a refusal.
            if status["refused"].as_object().is_some_and(|refused| !refused.is_empty()) {
                export.write(&wish(mebibytes).0, &wish(mebibytes).1);
            }
            quotas.limit("data") == Some(mebibytes) && status["granted"][0].is_string()
        });
        let (id, _) = quotas.project("data").unwrap();
        assert!(FILES.iter().all(|file| quotas.project(file) == Some((id, false))), "{fault:?} at {at}");
        assert!(["data", "data/inner", "data/inner/deep"].iter().all(|dir| quotas.project(dir) == Some((id, true))));
    }
    assert_eq!((export.find("content").len(), quotas.project("bystander")), (FILES.len() + 1, None));
    std::fs::remove_dir_all(export.path("data")).unwrap();
    std::fs::remove_file(export.path(&wish(5).0)).unwrap();
    until("every id to be freed", || {
        restart_if_dead();
        quotas.ids_in_use() == 0
    });
    writes.load(SeqCst) > at
}

#[test]
fn agent() {
    let env = TestEnv::new();
    let sweep_of =
        |fault: Fault, lane: usize| (lane..).step_by(4).take_while(|at| agents_life(&env, fault, *at)).count();
    let points: usize = std::thread::scope(|scope| {
        let faults = [Fault::CrashBefore, Fault::CrashAfter, Fault::ReplyLost].into_iter();
        let lanes = faults.flat_map(|fault| (0..4).map(move |lane| (fault, lane)));
        let lanes: Vec<_> = lanes.map(|(fault, lane)| scope.spawn(move || sweep_of(fault, lane))).collect();
        lanes.into_iter().map(|lane| lane.join().unwrap()).sum()
    });
    assert!(points >= 3 * 15, "{points}");
    println!("agent: {points} fault points");
}
