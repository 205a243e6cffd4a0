//! The tests, and the loop that takes a history through its plan.

use std::collections::{BTreeSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use e2e::{Cluster, TestEnv};
use fastrand::Rng;

use super::mishaps::Ending;
use super::plan::ClockError::{In1970, YearAhead, YearsBehind};
use super::plan::Leader::{Running, Stopped};
use super::plan::Mishap::{
    self, EtcdRollback, ExportRollback, FullExport, SecondCluster, SourceDeletedMidCopy, TwoSpellings, WrongClock,
};
use super::plan::Plan;
use super::world::World;

const STEPS_BETWEEN_RESTS: usize = 25;
/// The steps after the last mishap, in which its harm can show.
const AFTERMATH: usize = 10;

const EXPORT_ROLLBACKS: &[Mishap] = &[ExportRollback(Running), ExportRollback(Stopped), ExportRollback(Running)];
const ETCD_ROLLBACKS: &[Mishap] = &[EtcdRollback(Stopped), EtcdRollback(Running)];
const SPACE_AND_TIME: &[Mishap] =
    &[WrongClock(In1970), FullExport, WrongClock(YearsBehind), SourceDeletedMidCopy, WrongClock(YearAhead)];
const SHARED_PATHS: &[Mishap] = &[TwoSpellings, SecondCluster, TwoSpellings, SecondCluster];

/// A mishap that has begun.
struct Lasting {
    mishap: Mishap,
    last_step: usize,
    ending: Ending,
}

fn environments(plan: &Plan) -> Vec<TestEnv> {
    let mut first = TestEnv::on(if plan.restores_etcd() { Cluster::start() } else { Cluster::shared() }, &[]);
    if plan.has(TwoSpellings) {
        first.export.ignore_case();
    }
    let second = plan.has(SecondCluster).then(|| first.twin_on(Cluster::start()));
    [first].into_iter().chain(second).collect()
}

fn live_through(seed: u64, plan: &Plan) {
    if plan.has(TwoSpellings) && !e2e::has_fuse() {
        return;
    }
    let start = Instant::now();
    let envs = environments(plan);
    let mut seeds = Rng::with_seed(seed);
    let mut world = World::new(&envs, plan, &mut seeds);
    let spacing = plan.steps / (plan.mishaps.len() + 1);
    let mut to_begin: VecDeque<_> = (1..).map(|count| count * spacing).zip(plan.mishaps.iter().copied()).collect();
    let mut lasting: Vec<Lasting> = Vec::new();
    let mut last_step = plan.steps;
    let mut step = 0;
    while step < last_step || !to_begin.is_empty() {
        step += 1;
        assert!(step <= 3 * plan.steps, "these mishaps found nothing to befall: {to_begin:?}");
        // Each step has its own generator, so that one that goes differently does not shift all later draws.
        world.take_step(&mut seeds.fork());
        world.observe();
        let rng = &mut seeds.fork();
        for ended in lasting.extract_if(.., |it| it.last_step == step) {
            world.end_mishap(ended.ending, rng);
        }
        if let Some(&(first_step, mishap)) = to_begin.front()
            && first_step <= step
            && !lasting.iter().any(|it| it.mishap.is_same_kind(mishap))
            && let Some(ending) = world.begin_mishap(mishap, rng)
        {
            to_begin.pop_front();
            let mishap = Lasting { mishap, last_step: step + rng.usize(8..16), ending };
            last_step = last_step.max(mishap.last_step + AFTERMATH);
            lasting.push(mishap);
        }
        if step % STEPS_BETWEEN_RESTS == 0 && !world.oracle.is_export_full {
            world.come_to_rest();
        }
    }
    assert!(lasting.is_empty(), "a mishap has not ended");
    if !plan.mishaps.is_empty() {
        // A new leader looks at everything at once. The old one would write its findings at some later sweep.
        world.restart_all();
    }
    world.stay_at_rest();
    println!("seed {seed}: {step} steps in {:.0?}; {:?}; {}", start.elapsed(), plan.mishaps, world.oracle.summary());
}

pub fn random_seeds(count: usize) -> Vec<u64> {
    std::iter::repeat_with(|| fastrand::u64(..1_000_000_000)).take(count).collect()
}

/// Runs a history for each seed, one after the other.
pub fn for_each_seed(seeds: Vec<u64>, history: impl Fn(u64)) {
    let chosen = std::env::var("HISTORY_SEED").ok().filter(|seed| !seed.is_empty());
    let mut seeds: Vec<u64> = match chosen {
        Some(seed) => vec![seed.trim().parse().expect("HISTORY_SEED is a number")],
        None => seeds,
    };
    seeds.retain(|seed| catch_unwind(AssertUnwindSafe(|| history(*seed))).is_err());
    assert!(seeds.is_empty(), "run this test again with HISTORY_SEED set to one of {seeds:?}");
}

fn histories(seeds: Vec<u64>, plan: impl Fn(&mut Rng) -> Plan) {
    for_each_seed(seeds, |seed| live_through(seed, &plan(&mut Rng::with_seed(seed))));
}

/// The same draws for every commit. The slow tests explore.
fn fixed_history(seed: u64, steps: usize, mishaps: &[Mishap]) {
    histories(vec![seed], |_| Plan::new(steps, mishaps));
}

#[test]
fn a_short_history_loses_nothing() {
    fixed_history(218_330_481, 100, &[]);
}

#[test]
fn rollbacks_of_the_export_lose_nothing() {
    fixed_history(1, 70, EXPORT_ROLLBACKS);
}

#[test]
fn rollbacks_of_etcd_lose_nothing() {
    fixed_history(2, 60, ETCD_ROLLBACKS);
}

#[test]
fn wrong_clocks_a_full_export_and_a_deleted_source_lose_nothing() {
    fixed_history(3, 70, SPACE_AND_TIME);
}

#[test]
fn two_spellings_and_two_clusters_lose_nothing() {
    fixed_history(4, 60, SHARED_PATHS);
}

/// A history fails unless every mishap of its plan has begun and ended.
#[test]
fn the_fixed_histories_meet_every_mishap() {
    let planned = [EXPORT_ROLLBACKS, ETCD_ROLLBACKS, SPACE_AND_TIME, SHARED_PATHS].concat();
    assert_eq!(BTreeSet::from_iter(planned), BTreeSet::from(Mishap::ALL));
}

#[test]
#[ignore = "slow"]
fn many_short_histories_lose_nothing() {
    histories(random_seeds(6), |_| Plan::new(100, &[]));
}

#[test]
#[ignore = "slow"]
fn many_histories_with_mishaps_lose_nothing() {
    histories(random_seeds(3), |rng| Plan::random(70, 6, rng));
}

#[test]
#[ignore = "slow"]
fn a_long_history_loses_nothing() {
    histories(random_seeds(1), |_| Plan::new(500, &[]));
}

#[test]
#[ignore = "slow"]
fn a_long_history_with_mishaps_loses_nothing() {
    histories(random_seeds(1), |rng| Plan::random(300, 20, rng));
}
