//! Makes and deletes claims as users would, and times what follows through a watch.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use e2e::{Cluster, Controller, Launch, TestEnv, Watch, text};
use serde_json::{Value, json};

use crate::floor;
use crate::report::Runs;

pub const PVS: &str = "/api/v1/persistentvolumes";
const CLIENTS: usize = 8;
/// The single claims whose median is one run's figure.
pub const SAMPLES: usize = 15;
/// Lets the work that follows one claim end before the next is timed.
pub const PAUSE: Duration = Duration::from_millis(50);

/// Who serves an environment's claims. The caller starts the controller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Floor,
    Controller,
}

/// An environment whose class has the default parameters.
pub fn env_on(cluster: Arc<Cluster>) -> TestEnv {
    let env = TestEnv::on(cluster, &[]);
    env.class(json!({}));
    env
}

/// Starts the controller as it is shipped, with usage scans on, and waits until it is ready.
pub fn start(launch: Launch) -> Controller {
    let controller = launch.without("USAGE_INTERVAL").start();
    controller.ready();
    controller
}

pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Each object of the chosen events, once.
pub fn distinct(watch: Watch, chosen: impl Fn(&Value) -> bool) -> impl Iterator<Item = Value> {
    let mut seen = HashSet::new();
    let objects = watch.filter(move |event| chosen(event)).map(|mut event| event["object"].take());
    objects.filter(move |object| seen.insert(text(&object["metadata"]["uid"]).to_owned()))
}

/// Calls `act` for every item, on several threads.
pub fn in_parallel<T: Sync>(items: &[T], act: impl Fn(&T) + Sync) {
    thread::scope(|scope| {
        for share in items.chunks(items.len().div_ceil(CLIENTS)) {
            scope.spawn(|| share.iter().for_each(&act));
        }
    });
}

/// Claims that are made and deleted together.
pub struct Claims<'a> {
    env: &'a TestEnv,
    server: Server,
    names: Vec<String>,
    /// The claims take these in turn.
    classes: Vec<String>,
}

impl<'a> Claims<'a> {
    pub fn new(env: &'a TestEnv, server: Server, count: usize) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let first = NEXT.fetch_add(count, Ordering::Relaxed);
        let names = (first..first + count).map(|number| format!("claim-{number}")).collect();
        Self { env, server, names, classes: vec![env.id.clone()] }
    }

    pub fn of_classes(self, classes: Vec<String>) -> Self {
        Self { classes, ..self }
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/persistentvolumeclaims", self.env.id)
    }

    /// The seconds from the first request until all are Bound.
    pub fn bind(&self) -> f64 {
        let turn = AtomicUsize::new(0);
        let create = |name: &String| {
            let mut claim = self.env.claim_manifest(name);
            let class = &self.classes[turn.fetch_add(1, Ordering::Relaxed) % self.classes.len()];
            claim["spec"]["storageClassName"] = class.as_str().into();
            self.env.api.create(&claim);
        };
        let is_bound = |event: &Value| event["object"]["status"]["phase"] == "Bound";
        self.time(&self.path(), floor::provision, create, "/metadata/name", is_bound)
    }

    /// The seconds from the first request until all their PVs are gone.
    pub fn delete(&self) -> f64 {
        let delete = |name: &String| self.env.api.delete(&format!("{}/{name}", self.path()));
        self.time(PVS, floor::reclaim, delete, "/spec/claimRef/name", |event| event["type"] == "DELETED")
    }

    /// `name_at` points at the claim's name in an object of the `watched` collection.
    fn time(
        &self,
        watched: &str,
        floor: fn(&TestEnv, Watch, usize),
        request: impl Fn(&String) + Sync,
        name_at: &str,
        is_done: impl Fn(&Value) -> bool,
    ) -> f64 {
        let mut waiting: HashSet<&str> = self.names.iter().map(String::as_str).collect();
        thread::scope(|scope| {
            if self.server == Server::Floor {
                let watch = self.env.api.watch(watched);
                scope.spawn(|| floor(self.env, watch, self.names.len()));
            }
            let mut done = self.env.api.watch(watched).filter(is_done);
            // The watches have taken the idle connections, and a new one's handshake is not to be timed.
            self.env.api.get("/version");
            seconds(|| {
                scope.spawn(|| in_parallel(&self.names, &request));
                while !waiting.is_empty() {
                    let event = done.next().unwrap_or_else(|| panic!("{} claims make no progress", waiting.len()));
                    waiting.remove(event["object"].pointer(name_at).map_or("", text));
                }
            })
        })
    }
}

/// Binds one claim after a pause. Gives the milliseconds that it took.
pub fn one_claim(claim: &Claims) -> f64 {
    thread::sleep(PAUSE);
    claim.bind() * 1000.0
}

/// The median milliseconds for a claim that comes alone. The claims are deleted at the end.
pub fn single_claims(env: &TestEnv, server: Server) -> f64 {
    let claims: Vec<_> = (0..SAMPLES).map(|_| Claims::new(env, server, 1)).collect();
    let median = claims.iter().map(one_claim).collect::<Runs>().median();
    Claims { names: claims.into_iter().flat_map(|claim| claim.names).collect(), ..Claims::new(env, server, 0) }
        .delete();
    median
}
