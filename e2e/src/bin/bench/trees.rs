//! Long jobs on a slow filesystem, beside the usual tools on the same one.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;

use e2e::{Claim, Cluster, SlowExport, TestEnv, Volume, run};
use serde_json::json;

use crate::Options;
use crate::load::{in_parallel, seconds};
use crate::report::{Runs, Target, beside};

pub const FILES_IN_A_FOLDER: usize = 100;

/// An environment whose class erases, and whose volumes are not measured in the background.
pub fn erasing_env() -> TestEnv {
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({"onDelete": "delete", "measureUsage": "false"}));
    env
}

pub fn plant(top: &Path, files: usize, content: &[u8]) {
    let firsts: Vec<_> = (0..files).step_by(FILES_IN_A_FOLDER).collect();
    in_parallel(&firsts, |&first| {
        let folder = top.join(first.to_string());
        fs::create_dir_all(&folder).expect("a folder on the export");
        for file in first..files.min(first + FILES_IN_A_FOLDER) {
            fs::write(folder.join(file.to_string()), content).expect("a file on the export");
        }
    });
}

pub fn clone_of(env: &TestEnv, source: &Volume) -> Claim {
    env.claim_with(
        "clone",
        json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": source.claim.name}}}),
    )
}

pub fn measure(&Options { files, runs, delay, .. }: &Options) {
    let env = erasing_env();
    let slow = SlowExport::new(&env.export, delay);
    let _controller = slow.controller(&env).start();
    let source = env.bound(&env.claim("source"));
    plant(&env.export.path(&source.path), files, &[b'x'; 1024]);

    let our_runs: Vec<_> = (0..runs).map(|_| ours(&env, &slow, &source, files)).collect();
    // The tools only sleep, so their runs can share the time.
    let their_runs: Vec<_> = thread::scope(|scope| {
        let env = &env;
        let source = &source;
        let runs: Vec<_> = (0..runs).map(|run| scope.spawn(move || theirs(env, source, run, files, delay))).collect();
        runs.into_iter().map(|run| run.join().expect("the tools work")).collect()
    });

    for (job, (work, tool)) in
        [("Measuring", "`du`"), ("Cloning", "`cp -a`"), ("Erasing", "`rm -rf`")].iter().enumerate()
    {
        let [ours, theirs] = [&our_runs, &their_runs].map(|runs| runs.iter().map(|run| run[job]).collect::<Runs>());
        let work = format!("{work} {files} small files, {delay} ms for each filesystem call");
        beside(&work, "s", &ours, (tool, &theirs), Target::TimesAsFast(4.0));
    }
}

/// The seconds to measure, clone and erase.
fn ours(env: &TestEnv, slow: &SlowExport, source: &Volume, files: usize) -> [f64; 3] {
    let measure = seconds(|| {
        let listed = slow.controller(env).run(&["volumes", "--measure", "-o", "json"]).json();
        assert!(listed[0]["usedInodes"].as_u64() > Some(files as u64), "files were missed: {listed}");
    });
    slow.assert_delayed(files);

    let mut copy = None;
    let clone = seconds(|| copy = Some(env.bound(&clone_of(env, source))));
    let copy = copy.expect("the clone is Bound");
    slow.assert_delayed(files);
    run(Command::new("diff").arg("-r").args([source, &copy].map(|volume| env.export.path(&volume.path)))).ok();

    let erase = seconds(|| env.reclaim(&copy));
    slow.assert_delayed(files);
    assert_eq!(env.export.names(""), [&*source.path]);
    [measure, clone, erase]
}

fn theirs(env: &TestEnv, source: &Volume, number: usize, files: usize, delay: usize) -> [f64; 3] {
    let slow = SlowExport::new(&env.export, delay);
    let export = env.export.dir.canonicalize().expect("the export's folder");
    let source = export.join(&source.path);
    let copy = export.join(format!("copy-{number}"));
    let time = |program, flag, paths: &[&Path]| {
        let time = seconds(|| run(Command::new(program).arg(flag).args(paths).envs(slow.variables.clone())).ok());
        slow.assert_delayed(files);
        time
    };
    [time("du", "-s", &[&source]), time("cp", "-a", &[&source, &copy]), time("rm", "-rf", &[&copy])]
}
