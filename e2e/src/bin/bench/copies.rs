//! A move's last pass beside rsync on a slow filesystem, a snapshot's space, and the memory of both.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use e2e::{Controller, Export, Launch, SlowExport, TestEnv, Volume, run, text, within};

use crate::Options;
use crate::footprint::{await_idle, mebibytes};
use crate::load::seconds;
use crate::report::{Runs, Target, alone, beside};
use crate::trees::{FILES_IN_A_FOLDER, erasing_env, plant};

const FILE_BYTES: usize = 16 << 10;
/// A copy reads a file again that had changed this shortly before the last one.
pub const SETTLING: Duration = Duration::from_millis(2100);
pub const LONGEST_COMMAND: Duration = Duration::from_secs(1800);

/// Volumes on a former export, which `fill` is given one by one.
fn left_behind(env: &TestEnv, count: usize, fill: impl Fn(&Path)) -> (Export, Vec<Volume>) {
    let former = env.former_export();
    let controller = env.controller().serving(&former).start();
    let volumes: Vec<_> = (0..count).map(|number| env.bound(&env.claim(&format!("data-{number}")))).collect();
    volumes.iter().for_each(|volume| fill(&former.path(&volume.path)));
    sleep(SETTLING);
    controller.terminate();
    (former, volumes)
}

/// Rewrites one file in each folder, which is 1% of them.
fn change(top: &Path, files: usize, version: u8) {
    for first in (0..files).step_by(FILES_IN_A_FOLDER) {
        fs::write(top.join(format!("{first}/{first}")), [version; FILE_BYTES]).expect("a file on the export");
    }
}

pub fn finish(command: &Controller) {
    let status = within(LONGEST_COMMAND, "the command to end", || command.status());
    assert!(status.success(), "{}", command.log());
}

pub fn snapshot(launch: Launch, volume: &Volume) {
    finish(&launch.args(&["snapshots", "create", &volume.claim.name, "--yes"]).spawn());
}

pub fn assert_equal(one: &Path, other: &Path) {
    run(Command::new("diff").arg("-r").args([one, other])).ok();
}

fn kibibytes(path: &Path) -> f64 {
    let listed = run(Command::new("du").arg("-sk").arg(path)).ok();
    listed.split_whitespace().next().and_then(|size| size.parse().ok()).expect("du gives a size")
}

/// Brings `copy` up to date with `source`.
fn rsync(flags: &[&str], source: &Path, copy: &Path) -> Command {
    let mut rsync = Command::new("rsync");
    rsync.args(flags).arg(source.join("")).arg(copy);
    rsync
}

pub fn beside_rsync(&Options { files, runs, delay, .. }: &Options) {
    let env = erasing_env();
    let (former, volumes) = left_behind(&env, runs, |top| plant(top, files, &[0; FILE_BYTES]));
    let both = former.dir.ancestors().find(|folder| env.export.dir.starts_with(folder)).expect("a common folder");
    // The controller's socket and kubeconfig are there too, and do no harm.
    let slow = SlowExport::below(both, delay);
    let _controller = slow.controller(&env).leaving(&former).start();
    let theirs = |flags: &[&str], source: &Path, copy: &Path| {
        slow.take_calls();
        let time = seconds(|| run(rsync(flags, source, copy).envs(slow.variables.clone())).ok());
        slow.assert_delayed(files);
        assert_equal(source, copy);
        time
    };
    let [mut last_passes, mut syncs, mut spaces] = <[Runs; 3]>::default();
    for volume in &volumes {
        let [old, new] = [&former, &env.export].map(|export| export.path(&volume.path));
        let mirror = env.export.path(&format!("mirror-{}", volume.name));
        run(&mut rsync(&["-aH"], &old, &mirror)).ok();
        let pod = env.pod_using(&volume.claim.name, &volume.claim, serde_json::json!({}));
        let arguments = ["move", &volume.claim.name, "-n", &env.id, "--restart", "--yes"];
        let command = env.controller().as_administrator().args(&arguments).spawn();
        env.evicted(&pod);
        change(&old, files, 1);
        slow.take_calls();
        last_passes.0.push(seconds(|| {
            env.end_pod(&pod);
            e2e::until("the new PV", || env.pv(&volume.name).is_some());
        }));
        slow.assert_delayed(files);
        finish(&command);
        assert_equal(&old, &new);
        syncs.0.push(theirs(&["-aH", "--delete"], &old, &mirror));

        snapshot(env.controller(), volume);
        let folder = env.export.path(".nfs-provisioner-snapshots");
        let before = kibibytes(&folder);
        change(&new, files, 2);
        snapshot(env.controller(), volume);
        spaces.0.push(100.0 * (kibibytes(&folder) - before) / kibibytes(&new));
        assert_equal(&new, &newest_snapshot(&env, volume));
    }
    let tree = format!("{files} files of 16 KiB, 1% changed, {delay} ms for each filesystem call");
    let work = format!("The new space of a snapshot of {tree}, in percent of the tree's");
    alone(&work, "%", &spaces, Target::AtMost(3.0));
    let work = "The last pass of their move, from the pod's end to the new PV";
    beside(work, "s", &last_passes, ("`rsync -aH --delete`", &syncs), Target::TimesAsFast(4.0));
}

fn newest_snapshot(env: &TestEnv, volume: &Volume) -> PathBuf {
    let rows = env.controller().run(&["snapshots", "-o", "json"]).json();
    let own = rows.as_array().into_iter().flatten().filter(|row| row["volume"] == *volume.name);
    env.export.path(env.export.place_of(own.max_by_key(|row| text(&row["takenAt"])).expect("a snapshot")))
}

pub fn memory(&Options { copied_files: files, .. }: &Options) {
    let env = erasing_env();
    let (former, volumes) = left_behind(&env, 1, |top| plant(top, files, b""));
    let controller = env.controller().leaving(&former).start();
    await_idle(&controller);
    let at_rest = mebibytes(&controller, "VmRSS");
    finish(&env.controller().args(&["move", &volumes[0].claim.name, "--yes"]).spawn());
    sleep(SETTLING);
    (0..2).for_each(|_| snapshot(env.controller(), &volumes[0]));
    let rows = env.controller().run(&["snapshots", "-o", "json"]).json();
    assert!(rows[1]["files"].as_u64() >= Some(files as u64), "files were missed: {rows}");
    let growth = Runs(vec![mebibytes(&controller, "VmHWM") - at_rest]);
    let work = format!("Peak memory above that at rest, for a move and two snapshots of {files} files");
    alone(&work, "MiB", &growth, Target::AtMost(16.0));
}
