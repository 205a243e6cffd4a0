//! A controller whose every API call and filesystem write passes through the test.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use e2e::{Controller, FaultServer, Launch, Outcome, Proxy, TestEnv, text, until};
use serde_json::Value;

use crate::trap::{describe_request, describe_write};

/// Short, so that a failover is quick, but long enough to be kept on a busy machine.
pub const SHORT_LEASE: Duration = Duration::from_secs(4);
/// Longer than the first retry after a failure.
const LULL: Duration = Duration::from_millis(1500);

/// The process of the moment, which hooks on other threads may kill.
pub type Slot = Arc<Mutex<Option<Arc<Controller>>>>;

pub struct Replica<'a> {
    pub name: String,
    pub proxy: Proxy,
    pub faults: FaultServer,
    pub slot: Slot,
    launch: Launch<'a>,
}

impl<'a> Replica<'a> {
    /// One that is not running yet.
    pub fn new(env: &'a TestEnv, name: &str) -> Self {
        let proxy = Proxy::start(&env.cluster);
        let faults = FaultServer::start();
        let launch = env.controller().via(&proxy).with_faults(&faults).env("POD_NAME", name);
        Self { name: name.into(), proxy, faults, slot: Slot::default(), launch }
    }

    #[track_caller]
    pub fn leading(env: &'a TestEnv) -> Self {
        let replica = Self::new(env, "only");
        replica.start();
        replica
    }

    /// A leader and a standby with a short Lease.
    #[track_caller]
    pub fn pair(env: &'a TestEnv) -> [Self; 2] {
        Self::pair_with(env, |launch| launch)
    }

    /// As `pair`, with other settings.
    #[track_caller]
    pub fn pair_with(env: &'a TestEnv, change: impl Fn(Launch<'a>) -> Launch<'a>) -> [Self; 2] {
        let pair = ["first", "second"].map(|name| Self::new(env, name).with_short_lease().with(&change));
        pair[0].start();
        pair[1].spawn().logged(&["standing by"]);
        pair
    }

    pub fn with_short_lease(self) -> Self {
        self.with(|launch| launch.env("LEASE_DURATION", format!("{}s", SHORT_LEASE.as_secs())))
    }

    /// Changes the settings of the processes that it starts from now on.
    pub fn with(mut self, change: impl FnOnce(Launch<'a>) -> Launch<'a>) -> Self {
        self.launch = change(self.launch.clone());
        self
    }

    /// Starts a new process in place of any earlier one. Its name is the same, so it resumes that one's Lease.
    pub fn spawn(&self) -> Arc<Controller> {
        let mut slot = self.slot.lock().unwrap();
        slot.take().inspect(|earlier| earlier.kill());
        slot.insert(Arc::new(self.launch.spawn())).clone()
    }

    #[track_caller]
    pub fn start(&self) {
        self.spawn().logged(&["leading"]);
    }

    /// Runs a command as in its pod.
    pub fn command(&self, arguments: &[&str]) -> Outcome {
        self.launch.run(arguments)
    }

    /// Starts a command as in its pod, and does not wait for it.
    pub fn spawn_command(&self, arguments: &[&str]) -> Controller {
        self.launch.clone().args(arguments).spawn()
    }

    /// The rows that a command lists.
    #[track_caller]
    pub fn listed(&self, command: &str) -> Vec<Value> {
        serde_json::from_value(self.command(&[command, "-o", "json"]).json()).expect("a list")
    }

    pub fn process(&self) -> Arc<Controller> {
        self.slot.lock().unwrap().clone().expect("the replica was started")
    }

    pub fn has_ended(&self) -> bool {
        self.process().status().is_some()
    }

    /// What it has tried to write to the API, but for the Lease's renewals, and then to the export.
    pub fn writes(&self) -> Vec<String> {
        let api = self.proxy.requests().into_iter().filter_map(|request| describe_request(&request));
        api.chain(self.faults.writes().iter().map(describe_write)).collect()
    }

    /// Waits until it has stopped writing.
    #[track_caller]
    pub fn lull(&self) {
        let mut lull = Lull::default();
        until("the controller to stop writing", || lull.has_lasted(self.writes().len()));
    }
}

impl Drop for Replica<'_> {
    fn drop(&mut self) {
        // Here and not on a hook's thread, so that a failing test shows the log.
        drop(self.slot.lock().unwrap().take());
    }
}

/// Tells when a count of writes has stood still for a while.
#[derive(Default)]
pub struct Lull(Option<(usize, Instant)>);

impl Lull {
    pub fn has_lasted(&mut self, writes: usize) -> bool {
        self.0.take_if(|(before, _)| *before != writes);
        self.0.get_or_insert((writes, Instant::now())).1.elapsed() >= LULL
    }
}

pub fn lease_field(env: &TestEnv, field: &str) -> String {
    text(&env.api.get(&env.lease_path()).unwrap_or_default()["spec"][field]).into()
}
