//! What the API server is asked to do during some work, by every client, from its own metrics.

use std::collections::BTreeMap;

use e2e::{Api, text};

use crate::report::Runs;

const PROCESSOR: &str = "the API server's processor time, ms";

/// For each measure, a figure per claim from each run.
#[derive(Default)]
pub struct Profile(BTreeMap<String, Runs>);

fn counters(api: &Api) -> BTreeMap<String, f64> {
    let (metrics, mut counters) = (api.request("GET", "/metrics", None).ok(), BTreeMap::new());
    for (series, value) in text(&metrics).lines().filter_map(|line| line.rsplit_once(' ')) {
        let label = |name: &str| series.split_once(&format!(",{name}=\""))?.1.split('"').next();
        let (name, scale) = match (label("verb"), label("resource")) {
            (Some(verb), Some(resource)) if series.starts_with("apiserver_request_total{") => {
                let conflict = if series.contains("code=\"409\"") { ", in conflict" } else { "" };
                (format!("{verb} {resource}{conflict}"), 1.0)
            }
            _ if series == "process_cpu_seconds_total" => (PROCESSOR.into(), 1000.0),
            _ => continue,
        };
        *counters.entry(name).or_default() += scale * value.parse::<f64>().expect("a metric's value");
    }
    counters
}

impl Profile {
    pub fn add_run<T>(&mut self, api: &Api, claims: usize, work: impl FnOnce() -> T) -> T {
        let (before, result) = (counters(api), work());
        for (name, count) in counters(api) {
            let each = (count - before.get(&name).unwrap_or(&0.0)) / claims as f64;
            self.0.entry(name).or_default().0.push(each);
        }
        result
    }

    /// To standard error, which keeps it out of the table.
    pub fn show(&self, title: &str) {
        let medians = self.0.iter().map(|(name, runs)| (name, runs.median())).filter(|(_, each)| *each >= 0.05);
        let parts: Vec<_> = medians.map(|(name, each)| format!("{name} {each:.2}")).collect();
        eprintln!("({title}, for each claim: {})", parts.join("; "));
    }
}
