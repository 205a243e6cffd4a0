//! A fault at every write. A clean run of a scenario is recorded, and replayed once for each write and kind of fault.
//! Every replay must end as the clean run did. `FAULT_POINT=TEXT` replays only the points whose names have that text.
//!
//! CI runs one sweep for each kind of work that renames or erases. Variants and other work are marked as slow.

mod adopt;
mod cut_overs;
mod disks;
mod exports;
mod limits;
mod permits;
mod scenarios;
mod snapshots;
mod state;

use std::cell::RefCell;
use std::fmt;
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use e2e::{Claim, Export, Launch, PATIENCE, Phase, TestEnv, Volume, until, within};
use serde_json::{Value, json};

use crate::replica::{Lull, Replica};
use crate::tenant::{SETTLING, fill, write_mark};
use crate::trap::{self, Fault};
use permits::{PERMITS, Permit};
use state::{State, anonymous};

/// A replay takes a minute to fail, so a sweep gives up after this many failures.
const MOST_FAILURES: usize = 5;
/// Counting the writes takes processor time, which hundreds of replays are short of.
const POLL_PAUSE: Duration = Duration::from_millis(150);
/// Whether a write is made at all can depend on timing, so a replay that misses its point is run again.
const ATTEMPTS: usize = 3;

/// A scenario prepares, calls `Run::begin`, starts the work, and returns a test of whether the work is done.
type Scenario = for<'a> fn(&'a Run<'a>) -> Goal<'a>;
/// Gives the controller the capabilities that a scenario needs, or a second export.
type Setup = for<'a> fn(Launch<'a>, &Export) -> Launch<'a>;
type Goal<'a> = Box<dyn Fn() -> bool + 'a>;

#[derive(Clone, PartialEq)]
struct Point {
    fault: Fault,
    write: String,
    /// Which of the writes with that description, from 1.
    occurrence: usize,
}

impl Point {
    /// Such an event is sent only if a job lasts a second, as on a busy machine. A replay need not come to it.
    fn reports_progress(&self) -> bool {
        [" Provisioning", " VolumeReclaiming"].iter().any(|reason| self.write.ends_with(reason))
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} #{}", self.fault, self.write, self.occurrence)
    }
}

struct Run<'a> {
    env: &'a TestEnv,
    /// The former export, or one that serves, if the `Setup` names it.
    second: Export,
    replica: Replica<'a>,
    target: Option<Point>,
    /// Every point that the run has come to since `begin`.
    passed: Arc<Mutex<Vec<Point>>>,
    claims: RefCell<Vec<Claim>>,
}

impl Run<'_> {
    fn claim(&self, name: &str, patch: Value) -> Claim {
        let claim = self.env.claim_with(name, patch);
        self.claims.borrow_mut().push(claim.clone());
        claim
    }

    /// A bound volume with data, on which the controller has no more to do.
    fn filled(&self, name: &str) -> Volume {
        let volume = self.env.bound(&self.claim(name, json!({})));
        fill(self.env, &volume.path, &volume.name);
        self.env.event(&volume.claim.uid, "ProvisioningSucceeded", &[]);
        until("the volume's record", || crate::tenant::record(self.env, &volume.name)["state"] == "live");
        volume
    }

    /// From here on, writes are recorded, and the chosen one goes wrong.
    fn begin(&self) {
        let id = self.env.id.clone();
        let target = self.target.clone();
        let passed = self.passed.clone();
        trap::set(&self.replica, move |write, phase: Phase| {
            let write = anonymous(write, &id);
            let mut passed = passed.lock().unwrap();
            let mut injected = None;
            for fault in Fault::ALL.into_iter().filter(|fault| fault.phase() == phase && fault.can_befall(&write)) {
                let earlier = passed.iter().filter(|point| point.fault == fault && point.write == write).count();
                let point = Point { fault, write: write.clone(), occurrence: earlier + 1 };
                injected = injected.or((target.as_ref() == Some(&point)).then_some(fault));
                passed.push(point);
            }
            injected
        });
    }

    /// A bound volume whose two files have `mark` in them. The copy of a whole tree has sweeps of its own.
    fn marked(&self, export: &Export, mark: &str) -> Volume {
        let volume = self.env.bound(&self.claim("data", json!({})));
        write_mark(export, &volume.path, mark);
        self.env.event(&volume.claim.uid, "ProvisioningSucceeded", &[]);
        until("the volume's record", || {
            export.record(&self.env.cluster.id(), &volume.name).is_some_and(|record| record["state"] == "live")
        });
        // Whether a copy takes notes of a file depends on the file's age.
        thread::sleep(SETTLING);
        volume
    }

    fn has_hit_fault(&self) -> bool {
        self.target.as_ref().is_some_and(|target| self.passed.lock().unwrap().contains(target))
    }

    /// Restarts the controller after its crash, and waits until the goal is met and nothing more is written.
    fn settle(&self, goal: &Goal, expected: Option<&State>) -> State {
        let mut owes_restart = self.target.as_ref().is_some_and(|target| target.fault.is_crash());
        let start = Instant::now();
        let mut lull = Lull::default();
        within(2 * PATIENCE, "the controller to stop writing", || {
            thread::sleep(POLL_PAUSE);
            if owes_restart && self.has_hit_fault() {
                self.replica.process().exited();
                self.replica.start();
                owes_restart = false;
                lull = Lull::default();
            }
            assert!(
                !self.replica.has_ended() || owes_restart && self.has_hit_fault(),
                "the controller ended by itself"
            );
            if !lull.has_lasted(self.replica.writes().len()) || owes_restart && self.has_hit_fault() {
                return None;
            }
            let is_met = goal();
            let state = State::of(self.env, &self.second, &self.claims.borrow());
            let differences = expected.map(|expected| expected.differences(&state)).unwrap_or_default();
            if is_met && differences.is_empty() {
                return Some(state);
            }
            assert!(start.elapsed() < PATIENCE, "{}\ngoal met: {is_met}\n{differences}", self.failure_report());
            None
        })
    }

    fn failure_report(&self) -> String {
        let passed = self.passed.lock().unwrap();
        let writes = passed.iter().filter(|point| point.fault == Fault::CrashBefore).map(|point| &*point.write);
        let title = self.target.as_ref().map_or("the clean run".into(), Point::to_string);
        format!("{title} did not end well. Its writes:\n  {}", writes.collect::<Vec<_>>().join("\n  "))
    }
}

/// Gives the state in which the run ended, and the points that it passed.
fn play(
    new_env: fn() -> TestEnv,
    scenario: Scenario,
    setup: Setup,
    fault: Option<(&Point, &State)>,
) -> (State, Vec<Point>) {
    let _permit = Permit::acquire();
    let env = new_env();
    env.export.write("bystander/file", "planted beside the volumes");
    env.export.write("../outside", "planted outside the export");
    let (target, expected) = fault.unzip();
    let second = env.former_export();
    let replica = Replica::new(&env, "only").with(|launch| setup(launch, &second));
    let run =
        Run { env: &env, second, replica, target: target.cloned(), passed: Arc::default(), claims: RefCell::default() };
    let state = run.settle(&scenario(&run), expected);
    assert!(env.export.has("bystander/file") && env.export.has("../outside"), "a planted file is gone");
    (state, run.passed.lock().unwrap().clone())
}

fn sweep(name: &str, scenario: Scenario, setup: Setup) {
    sweep_in(TestEnv::new, name, scenario, setup);
}

fn sweep_in(new_env: fn() -> TestEnv, name: &str, scenario: Scenario, setup: Setup) {
    let start = Instant::now();
    let (clean, mut points) = play(new_env, scenario, setup, None);
    let only = std::env::var("FAULT_POINT").unwrap_or_default();
    let all = points.len();
    points.retain(|point| point.to_string().contains(&only));
    assert!(!points.is_empty(), "none of the {all} fault points of {name} has {only:?} in its name");

    let queue = Mutex::new(points.iter());
    let failed = Mutex::new(Vec::new());
    let missed = Mutex::new(Vec::new());
    let next = || queue.lock().unwrap().next().filter(|_| failed.lock().unwrap().len() < MOST_FAILURES);
    let replay = |point: &Point| {
        (0..ATTEMPTS).any(|_| {
            play(new_env, scenario, setup, Some((point, &clean))).1.contains(point) || point.reports_progress()
        })
    };
    thread::scope(|scope| {
        for _ in 0..PERMITS {
            scope.spawn(|| {
                while let Some(point) = next() {
                    match catch_unwind(|| replay(point)) {
                        Ok(true) => {}
                        Ok(false) => missed.lock().unwrap().push(point.to_string()),
                        Err(_) => failed.lock().unwrap().push(point.to_string()),
                    }
                }
            });
        }
    });

    let failed = failed.into_inner().unwrap();
    let missed = missed.into_inner().unwrap();
    assert!(failed.is_empty(), "these did not end as the clean run did; replay one with FAULT_POINT: {failed:#?}");
    assert!(missed.is_empty(), "no replay came to these points of the clean run: {missed:#?}");
    let writes = points.iter().filter(|point| point.fault == Fault::CrashBefore).count();
    println!("{name}: {} fault points at {writes} writes, in {:.0?}", points.len(), start.elapsed());
}
