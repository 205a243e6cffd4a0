//! Where the time of some work goes: the requests of every client, and the processor time of every program.

use std::collections::BTreeMap;
use std::{fs, process};

use e2e::{Api, text};

use crate::report::Runs;

const MILLISECONDS_PER_TICK: f64 = 10.0;

/// For each measure, a figure per claim from each run.
#[derive(Default)]
pub struct Profile(BTreeMap<String, Runs>);

/// The count of each kind of request, from the API server's own metrics.
fn requests(api: &Api) -> Vec<(String, f64)> {
    let request = |line: &str| {
        let (series, count) = line.strip_prefix("apiserver_request_total{")?.rsplit_once(' ')?;
        let label = |name: &str| series.split_once(&format!(",{name}=\""))?.1.split('"').next();
        let conflict = if series.contains("code=\"409\"") { ", in conflict" } else { "" };
        Some((format!("{} {}{conflict}", label("verb")?, label("resource")?), count.parse().ok()?))
    };
    text(&api.request("GET", "/metrics", None).ok()).lines().filter_map(request).collect()
}

/// The processor time of the programs that the benchmark started, and its own as the clients and the floor.
fn processor_times() -> Vec<(String, f64)> {
    let own = process::id().to_string();
    let time = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        let parent = fields[1];
        let user = fields[11].parse::<f64>().ok()?;
        let system = fields[12].parse::<f64>().ok()?;
        (parent == own || entry.file_name() == *own)
            .then(|| (format!("ms of {name}"), (user + system) * MILLISECONDS_PER_TICK))
    };
    fs::read_dir("/proc").expect("Linux").flatten().filter_map(time).collect()
}

fn counters(api: &Api) -> BTreeMap<String, f64> {
    let mut counters = BTreeMap::new();
    for (name, count) in requests(api).into_iter().chain(processor_times()) {
        *counters.entry(name).or_default() += count;
    }
    counters
}

impl Profile {
    pub fn add_run<T>(&mut self, api: &Api, claims: usize, work: impl FnOnce() -> T) -> T {
        let before = counters(api);
        let result = work();
        for (name, count) in counters(api) {
            let each = (count - before.get(&name).unwrap_or(&0.0)) / claims as f64;
            self.0.entry(name).or_default().0.push(each);
        }
        result
    }

    /// Prints to standard error, to stay out of the table.
    pub fn show(&self, title: &str) {
        let medians = self.0.iter().map(|(name, runs)| (name, runs.median())).filter(|(_, each)| *each >= 0.05);
        let parts: Vec<_> = medians.map(|(name, each)| format!("{name} {each:.2}")).collect();
        eprintln!("({title}, for each claim: {})", parts.join("; "));
    }
}
