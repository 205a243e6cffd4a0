//! Sweeps of `adopt`, for a Delete volume of csi-driver-nfs. Whatever befalls it, that driver must never get to erase.

use std::cell::Cell;
use std::fs;

use e2e::{CsiDriverNfs, Phase, TestEnv, Volume, until};
use serde_json::json;

use super::{Goal, Run, sweep};
use crate::replica::Replica;
use crate::tenant::{has_open_cut_over, phase, read_mark, write_mark};
use crate::trap::{self, Fault};

const ADOPT: [&str; 3] = ["adopt", "data", "--yes"];

#[test]
#[ignore = "slow"]
fn adopt() {
    sweep("adopt", adopting, |launch, _| launch);
}

#[test]
#[ignore = "slow"]
fn adopt_and_lose_the_claim() {
    sweep("adopt_and_lose_the_claim", losing_the_claim, |launch, _| launch);
}

#[test]
#[ignore = "slow"]
fn adopt_and_undo() {
    sweep("adopt_and_undo", undoing, |launch, _| launch);
}

/// The worst point of the sweeps: the old PV is Terminating, nobody attends to it, and its claim goes.
#[test]
fn csi_driver_nfs_cannot_erase_a_volume_whose_adoption_was_cut_short() {
    let env = TestEnv::new();
    let replica = Replica::leading(&env);
    let (mut theirs, volume) = their_volume(&env);
    let unadopted = theirs.provision("unadopted", &env.export, "unadopted", json!({}));
    trap::set(&replica, |write, phase| {
        (phase == Phase::After && write.starts_with("DELETE /api/v1/persistentvolumes/")).then_some(Fault::CrashAfter)
    });
    replica.command(&ADOPT).refused();
    replica.process().exited();
    release(&env, &volume);
    release(&env, &unadopted);
    until("the driver to see the PV that is still its own", || theirs.chances().contains(&unadopted.name));
    assert_eq!(theirs.chances(), [&*unadopted.name], "csi-driver-nfs could have erased these");
    replica.start();
    until("the old PV to be back", || !has_open_cut_over(&env) && phase(&env, &volume.name) == "Released");
    assert_eq!(theirs.stop(), [unadopted.name]);
    assert_eq!(read_mark(&env.export, &volume.path), "theirs");
}

fn their_volume(env: &TestEnv) -> (CsiDriverNfs<'_>, Volume) {
    let theirs = CsiDriverNfs::start(env);
    let volume = theirs.provision("data", &env.export, "data", json!({}));
    write_mark(&env.export, &volume.path, "theirs");
    (theirs, volume)
}

/// Deletes the claim, and waits until Kubernetes has told whatever PV it has.
fn release(env: &TestEnv, volume: &Volume) {
    env.delete_claim(&volume.claim);
    until("the PV to be Released", || matches!(&*phase(env, &volume.name), "" | "Released"));
}

fn prepared<'a>(run: &'a Run) -> (CsiDriverNfs<'a>, Volume) {
    let (theirs, volume) = their_volume(run.env);
    // Without it, a reclaim would wait to see whether the class is only being replaced.
    run.env.class_with(json!({"metadata": {"name": theirs.name}, "provisioner": theirs.name}));
    run.claims.borrow_mut().push(volume.claim.clone());
    run.replica.start();
    run.replica.lull();
    run.begin();
    (theirs, volume)
}

/// The claim must come to be Bound by itself. Only then is the command given again.
fn adopting<'a>(run: &'a Run) -> Goal<'a> {
    let (theirs, volume) = prepared(run);
    run.replica.command(&ADOPT);
    Box::new(move || {
        let Some(now) = run.env.volume_of(&volume.claim).filter(|_| !has_open_cut_over(run.env)) else { return false };
        assert_eq!(read_mark(&run.env.export, &volume.path), "theirs");
        let is_theirs = now.pv["spec"]["csi"]["driver"] == theirs.name;
        if is_theirs {
            run.replica.command(&ADOPT);
        }
        !is_theirs
    })
}

/// The claim goes right after the fault, while a controller that has crashed is still down. A PV that `adopt` has not
/// touched yet is the other driver's to erase, so then the command is given again first.
fn losing_the_claim<'a>(run: &'a Run) -> Goal<'a> {
    let env = run.env;
    let (theirs, volume) = prepared(run);
    let (name, before) = (volume.name.clone(), env.pv(&volume.name));
    let archive = format!("archived-data-{name}");
    let has_lost_claim = move || {
        run.replica.command(&ADOPT);
        run.replica.lull();
        (env.pv(&volume.name) != before).then(|| release(env, &volume)).is_some()
    };
    let (is_lost, is_checked) = (Cell::new(has_lost_claim()), Cell::new(false));
    Box::new(move || {
        if !is_lost.get() {
            is_lost.set(has_lost_claim());
            return false;
        }
        let pv = env.pv(&name);
        let is_kept = pv
            .as_ref()
            .is_some_and(|pv| pv["spec"]["csi"]["driver"] == theirs.name && pv["status"]["phase"] == "Released");
        if !is_checked.get() {
            if has_open_cut_over(env) || (pv.is_some() && !is_kept) {
                return false;
            }
            assert_eq!(read_mark(&env.export, if is_kept { "data" } else { &archive }), "theirs");
            is_checked.set(true);
        }
        // Both ends are right, so the runs are made alike by clearing either away.
        env.api.delete(&format!("/api/v1/persistentvolumes/{name}"));
        for made in ["data", &archive, ".nfs-provisioner", ".nfs-provisioner-cut-overs"] {
            drop(fs::remove_dir_all(env.export.path(made)));
        }
        pv.is_none()
    })
}

/// A pod never ends, so the cut-over is undone. The PV that is put back must outlast its claim.
fn undoing<'a>(run: &'a Run) -> Goal<'a> {
    let env = run.env;
    let (theirs, volume) = prepared(run);
    let pod = env.pod_using("stuck", &volume.claim, json!({}));
    env.api.delete(&pod);
    let order = || run.replica.command(&[&ADOPT[..], &["--timeout", "1s"]].concat()).refused();
    order();
    Box::new(move || {
        assert_eq!(read_mark(&env.export, &volume.path), "theirs");
        match env.volume_of(&volume.claim).filter(|_| !has_open_cut_over(env)) {
            Some(now) if now.uid == volume.uid => drop(order()),
            Some(now) => {
                assert_eq!(now.pv["spec"]["csi"]["driver"], theirs.name);
                env.end_pod(&pod);
                release(env, &volume);
            }
            None => {}
        }
        phase(env, &volume.name) == "Released"
    })
}
