//! A backup and its restore beside restic alone on the same tree, and restic's memory.

use std::{fs, path::Path, thread::sleep, time::Duration};

use e2e::{Claim, Cluster, Controller, Repository, TestEnv, run, scratch_dir, text, within};
use serde_json::json;

use crate::{
    Options,
    copies::{LONGEST_COMMAND, SETTLING, assert_equal, finish},
    load::{in_parallel, seconds, start},
    report::{Runs, Target, alone, beside},
};

const FILES_IN_A_FOLDER: usize = 100;

/// Writes every `step`-th file. No two are equal, since restic would store them once.
fn write(top: &Path, files: usize, step: usize, bytes: usize) {
    in_parallel(&Vec::from_iter((0..files).step_by(step)), |file| {
        let folder = top.join((file / FILES_IN_A_FOLDER).to_string());
        let content = Vec::from_iter((0..bytes / 8).flat_map(|_| fastrand::u64(..).to_ne_bytes()));
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(file.to_string()), content))
            .expect("a file on the export");
    });
    sleep(SETTLING);
}

fn backing_up(from: &str, repository: &Repository) -> (TestEnv, [Controller; 2]) {
    let env = TestEnv::on(Cluster::shared(), &[]);
    env.class(json!({"onDelete": "delete", "backupFrom": from, "measureUsage": "false"}));
    let launch = env.controller().backing_up(repository).as_owner_of_all();
    let running = [repository.worker(launch.clone()), start(launch)];
    env.controller().run(&["backups"]).ok();
    (env, running)
}

fn back_up(env: &TestEnv) -> Controller {
    env.controller().args(&["backups", "create", "data", "--yes"]).spawn()
}

/// Returns the claim, for which the snapshot can no longer stand in.
fn prepare_restore(env: &TestEnv) -> impl FnOnce() -> Claim {
    for row in env.controller().run(&["snapshots", "-o", "json"]).json().as_array().expect("a list") {
        finish(&env.controller().args(&["snapshots", "delete", text(&row["id"]), "--yes"]).spawn());
    }
    || env.claim_with("copy", json!({"metadata": {"annotations": {"nfs-provisioner/restore-from": "data@latest"}}}))
}

pub fn beside_restic(&Options { backed_up_files: files, large_runs, .. }: &Options) {
    for from in ["snapshot", "volume"] {
        let mut times = <[[Runs; 2]; 3]>::default();
        for _ in 0..large_runs {
            let [ours, theirs] = [(); 2].map(|()| Repository::with_real_key());
            let (env, _running) = backing_up(from, &ours);
            let top = env.export.path(&env.bound(&env.claim("data")).path);
            for (step, [own, plain]) in [1, 100].into_iter().zip(&mut times) {
                write(&top, files, step, 4 << 10);
                plain.0.push(seconds(|| run(theirs.restic_command().args(["backup", "."]).current_dir(&top)).ok()));
                own.0.push(seconds(|| finish(&back_up(&env))));
            }
            let night = ours.restic(&["snapshots", "--json", "--tag", "nfs-provisioner"]).json()[1]["summary"].take();
            assert_eq!(night["files_unmodified"], files - files.div_ceil(100), "an unchanged file was read: {night}");
            let (target, claim) = (scratch_dir("restored"), prepare_restore(&env));
            times[2][1].0.push(seconds(|| {
                run(theirs.restic_command().args(["restore", "latest", "--target"]).arg(&target)).ok()
            }));
            let mut copy = None;
            times[2][0].0.push(seconds(|| {
                let claim = claim();
                copy = Some(within(LONGEST_COMMAND, "the claim to be Bound", || env.volume_of(&claim)));
            }));
            assert_equal(&top, &env.export.path(&copy.expect("it is bound").path));
            [&target, &env.export.dir, &ours.dir, &theirs.dir]
                .into_iter()
                .for_each(|folder| drop(fs::remove_dir_all(folder)));
        }
        let works = [
            (format!("The first backup of {files} files of 4 KiB"), 1.5),
            ("A night with 1% of them changed".into(), 2.0),
            ("Their restore, until the claim is Bound".into(), 1.2),
        ];
        for ((work, limit), [own, plain]) in works.into_iter().zip(&times) {
            beside(
                &format!("{work}, with `backupFrom: {from}`"),
                "s",
                own,
                ("restic", plain),
                Target::AtMostTimes(limit),
            );
        }
    }
}

/// The most that one of the worker's restics has until `is_done`, in MiB.
fn peak_of_restic(worker: &Controller, is_done: impl Fn() -> bool) -> f64 {
    let mut peak = 0.0_f64;
    while !is_done() {
        let statuses =
            worker.children().into_iter().filter_map(|id| fs::read_to_string(format!("/proc/{id}/status")).ok());
        let kibibytes =
            statuses.filter_map(|status| status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok());
        peak = kibibytes.fold(peak, f64::max);
        sleep(Duration::from_millis(100));
    }
    peak / 1024.0
}

pub fn memory(&Options { copied_files: files, .. }: &Options) {
    let repository = Repository::with_real_key();
    let (env, [worker, _controller]) = backing_up("volume", &repository);
    write(&env.export.path(&env.bound(&env.claim("data")).path), files, 1, 64);
    let sending = [(); 2].map(|()| {
        let command = back_up(&env);
        let peak = peak_of_restic(&worker, || command.status().is_some());
        finish(&command);
        peak
    });
    let claim = prepare_restore(&env)();
    let restoring = peak_of_restic(&worker, || env.pv(&claim.pv_name()).is_some());
    for (work, peak) in [("the first backup", sending[0]), ("the next backup", sending[1]), ("the restore", restoring)]
    {
        alone(
            &format!("restic's peak memory for {work} of {files} files"),
            "MiB",
            &Runs(vec![peak]),
            Target::AtMost(2048.0),
        );
    }
}
