//! Rule 26: the leader, the worker or restic dies, or the network is cut, at each request that restic makes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use e2e::{Controller, Gate, Launch, Repository, TestEnv, Volume, Wire, scratch_dir, text, until};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Leader,
    Worker,
    Restic,
    Network,
}

struct Scene<'a> {
    env: &'a TestEnv,
    repository: &'a Repository,
    wire: &'a Wire,
    controller: Controller,
    worker: Controller,
    volume: Volume,
}

fn launch<'a>(env: &'a TestEnv, repository: &Repository) -> Launch<'a> {
    env.controller().backing_up(repository).env("ENABLE_LEADER_ELECTION", "false")
}

/// Each version of the volume has one text in all of its files.
const FILES: [&str; 3] = ["a", "folder/b", "folder/c"];

impl Scene<'_> {
    fn write(&self, version: &str) {
        FILES.iter().for_each(|file| self.env.export.write(&self.volume.file(file), version));
    }

    fn back_up(&self) -> Controller {
        self.env.controller().args(&["backups", "create", "data", "--yes"]).spawn()
    }

    fn backups(&self) -> Vec<Value> {
        let listed = || serde_json::from_str(&self.env.controller().run(&["backups", "-o", "json"]).stdout).ok();
        e2e::eventually("the backups to be listed", listed)
    }

    /// Stock restic gives each listed backup whole.
    fn assert_all_whole(&self, point: &str) {
        for backup in self.backups() {
            let target = scratch_dir("restored");
            self.repository
                .restic(&[
                    "restore",
                    "--no-lock",
                    text(&backup["resticSnapshot"]),
                    "--target",
                    target.to_str().unwrap(),
                ])
                .ok();
            let texts = FILES.map(|file| std::fs::read_to_string(target.join(file)).ok());
            assert!(texts[0].is_some() && texts.iter().all(|it| *it == texts[0]), "{point}: {backup} has {texts:?}");
        }
    }

    /// Strikes at the request of this number among those that `counts`, unless `is_over` comes first.
    fn strike<T>(
        &mut self,
        (fault, number): (Fault, usize),
        counts: fn(&str) -> bool,
        start: impl FnOnce(&Self) -> T,
        is_over: impl Fn(&Self, &T) -> bool,
    ) -> (T, bool) {
        let (gate, seen, is_cut) = (Gate::default(), Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        let shared = (gate.clone(), seen.clone(), is_cut.clone());
        self.wire.intercept(move |request| {
            let (gate, seen, is_cut) = &shared;
            if counts(request) && seen.fetch_add(1, SeqCst) == number {
                gate.pass();
            }
            !is_cut.load(SeqCst)
        });
        let started = start(self);
        until("the point, or the end", || seen.load(SeqCst) > number || is_over(self, &started));
        let is_reached = seen.load(SeqCst) > number;
        match fault {
            _ if !is_reached => self.wire.intercept(|_| true),
            Fault::Leader => self.controller.kill(),
            Fault::Worker => self.worker.kill_with_children(),
            Fault::Restic => self.worker.kill_children(),
            Fault::Network => is_cut.store(true, SeqCst),
        }
        // The request still arrives, unless the line is cut.
        gate.open();
        match fault {
            _ if !is_reached => {}
            Fault::Leader => {
                until("restic to end with its caller", || self.worker.children().is_empty());
                self.controller = launch(self.env, self.repository).start();
            }
            Fault::Worker => self.worker = self.repository.worker(launch(self.env, self.repository)),
            Fault::Restic => {}
            Fault::Network => thread::sleep(Duration::from_secs(3)),
        }
        self.wire.intercept(|_| true);
        (started, is_reached)
    }
}

/// Calls `round` for each fault with rising numbers, until it says that the point was not reached.
fn sweep(name: &str, faults: &[Fault], least: usize, round: impl Fn(&mut Scene, (Fault, usize), &str) -> bool + Sync) {
    let of_fault = |fault: Fault| {
        let (env, mut repository) = (TestEnv::new(), Repository::rest());
        env.class(json!({"autoRestore": "true", "onDelete": "delete", "backupsKept": "2"}));
        let wire = repository.behind_a_wire();
        let (worker, controller) = (repository.worker(launch(&env, &repository)), launch(&env, &repository).start());
        let volume = env.bound(&env.claim("data"));
        let mut scene = Scene { env: &env, repository: &repository, wire: &wire, controller, worker, volume };
        scene.write("first");
        let points =
            (0..).take_while(|number| round(&mut scene, (fault, *number), &format!("{fault:?} at {number}"))).count();
        assert!(points >= least, "{name} has only {points} points for {fault:?}");
        assert!(scene.back_up().exited().success());
        until("nothing to be left over", || repository.snapshots().len() == 2 * scene.backups().len());
        until("one snapshot to be left", || {
            env.controller().run(&["snapshots", "-o", "json"]).json().as_array().unwrap().len() == 1
        });
        repository.restic(&["check", "--no-lock", "--read-data"]).ok();
        (format!("{fault:?}"), points)
    };
    let points: BTreeMap<_, _> = faults.iter().copied().map(of_fault).collect();
    println!("{name}: {points:?}");
}

fn is_write(request: &str) -> bool {
    request.starts_with("POST ") || request.starts_with("DELETE ")
}

fn taking(faults: &[Fault]) {
    sweep("a backup", faults, 9, |scene, at, point| {
        scene.write(point);
        let before = scene.backups().len();
        let is_of_it = |request: &str| is_write(request) && !request.starts_with("DELETE /snapshots");
        let (command, is_reached) = scene.strike(at, is_of_it, Scene::back_up, |_, command| command.status().is_some());
        let has_succeeded = command.exited().success();
        assert!(scene.backups().len() >= before + usize::from(has_succeeded), "{point}: {}", command.log());
        // The upkeep's own requests would count in the next round.
        let settle = scene.back_up();
        assert!(settle.exited().success(), "{point}: {}", settle.log());
        until("the litter to go", || {
            scene.repository.snapshots().len() == 2 * scene.backups().len() && scene.worker.children().is_empty()
        });
        (!is_reached).then(|| scene.assert_all_whole(point)).is_none()
    });
}

fn restoring(faults: &[Fault]) {
    sweep("a restore", faults, 3, |scene, at, point| {
        if scene.backups().is_empty() {
            assert!(scene.back_up().exited().success());
        }
        let env = scene.env;
        env.reclaim(&scene.volume);
        until("the snapshot to go", || env.controller().run(&["snapshots", "-o", "json"]).json() == json!([]));
        let (claim, is_reached) =
            scene.strike(at, |_| true, |_| env.claim("data"), |_, claim| env.pv(&claim.pv_name()).is_some());
        scene.volume = env.bound(&claim);
        assert_eq!(
            FILES.map(|file| env.export.read(&scene.volume.file(file))),
            [(); 3].map(|()| Some("first".into())),
            "{point}"
        );
        until("no working folder to be left", || env.export.names(".nfs-provisioner-fetches").is_empty());
        is_reached
    });
}

fn thinning(faults: &[Fault]) {
    let every = |scene: &Scene, value: &str| {
        scene.env.api.patch(
            &scene.env.class_path(),
            &json!({"metadata": {"annotations": {"nfs-provisioner/backupEvery": value}}}),
        );
    };
    sweep("thinning", faults, 2, |scene, at, point| {
        let is_of_it = |request: &str| request.starts_with("DELETE /snapshots");
        let (_, is_reached) = scene.strike(at, is_of_it, |scene| every(scene, "1s"), |_, _| false);
        assert!(is_reached && scene.backups().len() >= 2, "{point}");
        // A daily schedule would try again only after a quarter of an hour.
        let newest = || scene.backups().iter().map(|backup| text(&backup["takenAt"]).to_owned()).max();
        let before = newest();
        until("the schedule to go on", || newest() > before);
        every(scene, "1d");
        let is_settled = || scene.backups().len() == 2 && scene.repository.snapshots().len() == 4;
        until("two backups to be left, and nothing else", || is_settled() && scene.worker.children().is_empty());
        scene.assert_all_whole(point);
        // A schedule never ends, and two backups go in four steps.
        at.1 < 4
    });
}

#[test]
fn the_leader_dies_in_a_backup() {
    taking(&[Fault::Leader]);
}

#[test]
fn the_leader_dies_in_a_restore() {
    restoring(&[Fault::Leader]);
}

#[test]
fn the_leader_dies_while_it_thins() {
    thinning(&[Fault::Leader]);
}

const OTHERS: [Fault; 3] = [Fault::Worker, Fault::Restic, Fault::Network];

#[test]
#[ignore = "slow"]
fn the_worker_restic_or_the_network_fails_in_a_backup() {
    taking(&OTHERS);
}

#[test]
#[ignore = "slow"]
fn the_worker_restic_or_the_network_fails_in_a_restore() {
    restoring(&OTHERS);
}

#[test]
#[ignore = "slow"]
fn the_worker_restic_or_the_network_fails_in_thinning() {
    thinning(&OTHERS);
}
