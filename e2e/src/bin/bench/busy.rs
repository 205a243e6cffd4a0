//! Single claims while long jobs run.

use std::process::Command;

use e2e::{run, until};

use crate::Options;
use crate::load::{Claims, Server, env_on, one_claim, single_claims, start};
use crate::report::{Runs, Target, beside};
use crate::trees::{clone_of, erasing_env, plant};

/// This many claims give steady medians, and do not slow the binder.
const MOST_SAMPLES: usize = 150;

pub fn measure(&Options { erased_files, runs, .. }: &Options) {
    let env = erasing_env();
    let _controller = start(env.controller());
    let [doomed, source] = [("doomed", erased_files), ("source", erased_files / 4)].map(|(name, files)| {
        let volume = env.bound(&env.claim(name));
        plant(&env.export.path(&volume.path), files, b"");
        volume
    });
    run(Command::new("sync").arg("--file-system").arg(&env.export.dir)).ok();

    let floor = env_on(env.cluster.clone());
    let [idle, idle_floor] = [(&env, Server::Controller), (&floor, Server::Floor)]
        .map(|(env, server)| (0..runs).map(|_| single_claims(env, server)).collect::<Runs>());
    beside("One claim until Bound", "ms", &idle, ("floor", &idle_floor), Target::None);

    let clone = clone_of(&env, &source);
    env.api.delete(&doomed.claim.api_path());
    let copying = format!(".nfs-provisioner-copy-{}", clone.pv_name());
    let erasing = format!(".nfs-provisioner-erase-{}", doomed.name);
    until("the erase to start", || !env.export.has(&doomed.path));
    until("the copy to start", || env.export.has(&copying) || env.export.has(&clone.default_directory()));
    let samples: Vec<_> = std::iter::repeat_with(|| one_claim(&Claims::new(&env, Server::Controller, 1)))
        .take_while(|_| env.export.has(&copying) && env.export.has(&erasing))
        .take(MOST_SAMPLES)
        .collect();

    let work = format!("One claim while {erased_files} files are erased and a clone runs");
    if samples.len() < runs {
        return eprintln!("{work}: not measured, since a job ended too soon. Raise --erased-files");
    }
    let stretches = samples.chunks_exact(samples.len() / runs).take(runs);
    let busy = stretches.map(|stretch| Runs(stretch.into()).median()).collect();
    beside(&format!("{work} ({} claims)", samples.len()), "ms", &busy, ("idle", &idle), Target::AtMostTimes(2.0));
}
