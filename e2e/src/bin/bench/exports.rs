//! What further exports cost, and moves between two of them.

use std::thread;

use e2e::{Cluster, Export, Launch, TestEnv, source_of, text};
use serde_json::json;

use crate::Options;
use crate::copies::{finish, snapshot};
use crate::footprint::after_cold_starts;
use crate::load::{Claims, Server, env_on, seconds, start};
use crate::report::{Runs, Target, alone, beside};

const FURTHER: [&str; 3] = ["second", "third", "fourth"];
const MOVED_CLAIMS: usize = 50;

fn further_exports(env: &TestEnv, count: usize) -> Vec<(&'static str, Export)> {
    FURTHER.iter().take(count).map(|name| (*name, env.extra_export(name))).collect()
}

fn serving<'a>(env: &'a TestEnv, further: &[(&str, Export)]) -> Launch<'a> {
    env.controller().with_extra_exports(further.iter().map(|(name, export)| export.as_extra(name)))
}

/// The seconds until all are Bound, each export having an equal share.
fn burst(count: usize, further: usize) -> f64 {
    let env = env_on(Cluster::start());
    let further = further_exports(&env, further);
    let mut classes = vec![env.id.clone()];
    for (name, _) in &further {
        env.class_with(json!({"metadata": {"name": name}, "parameters": {"export": name}}));
        classes.push((*name).into());
    }
    let _controller = start(serving(&env, &further));
    Claims::new(&env, Server::Controller, 1).bind();
    let time = Claims::new(&env, Server::Controller, count).of_classes(classes.clone()).bind();
    assert!(further.iter().all(|(_, export)| export.names("").len() >= count / classes.len()));
    time
}

pub fn serve(&Options { claims, runs, .. }: &Options) {
    let (one, four): (Vec<_>, Vec<_>) = (0..runs).map(|_| (burst(claims, 0), burst(claims, FURTHER.len()))).unzip();
    let work = format!("{claims} claims at once over four exports");
    beside(&work, "s", &Runs(four), ("one export", &Runs(one)), Target::AtMostTimes(1.05));

    let env = env_on(Cluster::start());
    let [one, four] =
        [0, FURTHER.len()].map(|count| after_cold_starts(&serving(&env, &further_exports(&env, count)), "VmRSS", runs));
    let each = four.0.iter().map(|four| (four - one.median()) / FURTHER.len() as f64).collect();
    alone("Memory at rest for each further empty export", "MiB", &each, Target::AtMost(1.0));
}

/// The seconds for each claim. Its pod ends as soon as it is evicted.
fn move_claims_in_use() -> f64 {
    let env = env_on(Cluster::start());
    let further = further_exports(&env, 1);
    let _controller = start(serving(&env, &further));
    let claims: Vec<_> = (0..MOVED_CLAIMS).map(|number| env.claim(&format!("data-{number:02}"))).collect();
    for claim in &claims {
        env.export.write(&env.bound(claim).file("file"), "tiny");
    }
    let pods: Vec<_> = claims.iter().map(|claim| env.pod_using(&claim.name, claim, json!({}))).collect();
    let arguments = ["move", "-n", &env.id, "--to", FURTHER[0], "--restart", "--yes"];
    let time = seconds(|| {
        let command = env.controller().as_administrator().args(&arguments).spawn();
        thread::scope(|scope| {
            scope.spawn(|| finish(&command));
            for pod in &pods {
                env.evicted(pod);
                env.end_pod(pod);
            }
        });
    });
    let is_moved = |claim| text(&source_of(&env.bound(claim).pv)["path"]).starts_with(&further[0].1.server_path);
    assert!(claims.iter().all(is_moved));
    time / MOVED_CLAIMS as f64
}

fn move_snapshots(count: usize) -> f64 {
    let env = env_on(Cluster::start());
    let further = further_exports(&env, 1);
    let _controller = start(serving(&env, &further));
    let volume = env.bound(&env.claim("data"));
    env.export.write(&volume.file("file"), "tiny");
    (0..count).for_each(|_| snapshot(env.controller(), &volume));
    let time = seconds(|| finish(&env.controller().args(&["move", "data", "--to", FURTHER[0], "--yes"]).spawn()));
    assert_eq!(further[0].1.find("tiny").len(), count + 1);
    time
}

pub fn move_between(&Options { snapshots, large_runs, .. }: &Options) {
    let each = (0..large_runs).map(|_| move_claims_in_use()).collect();
    alone(&format!("Moving {MOVED_CLAIMS} tiny claims that are in use, for each"), "s", &each, Target::AtMost(3.0));
    let [many, few] = [snapshots, snapshots / 10].map(|count| (0..large_runs).map(|_| move_snapshots(count)).collect());
    let work = format!("Moving a volume with {snapshots} snapshots");
    beside(&work, "s", &many, ("a tenth as many", &few), Target::AtMostTimes(12.0));
}
