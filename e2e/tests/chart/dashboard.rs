//! The dashboard's queries, against a real Prometheus that scrapes the real binary.

use std::process::Command;

use e2e::{Process, Repository, SimulatedQuotas, TestEnv, eventually, free_port, scratch_dir, text, tool, until};
use serde_json::{Value, json};

use crate::alerts::{MONITORED, rules};
use crate::rendered::{Rendered, file_with};

struct Prometheus {
    address: String,
    _process: Process,
}

impl Prometheus {
    fn scraping(target: &str) -> Self {
        let job = json!({"job_name": "nfs", "honor_labels": true, "static_configs": [{"targets": [target]}]});
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
        let address = format!("127.0.0.1:{}", free_port());
        let folder = scratch_dir("prometheus");
        let mut command = Command::new(tool("prometheus", "prometheus"));
        command.arg("--config.file").arg(file_with(&config.to_string())).arg("--storage.tsdb.path").arg(&folder);
        command.args(["--web.listen-address", &address]);
        Self { address, _process: Process::spawn(&command, &folder.join("log")) }
    }

    /// Waits until a query has a result that is a number, and gives that series.
    #[track_caller]
    fn answer(&self, query: &str) -> Value {
        eventually(&format!("an answer to {query}"), || {
            let request = ureq::get(format!("http://{}/api/v1/query", self.address)).query("query", query);
            let mut response = request.config().proxy(None).http_status_as_error(false).build().call().ok()?;
            let reply: Value = serde_json::from_reader(response.body_mut().as_reader()).ok()?;
            assert_ne!(reply["errorType"], "bad_data", "{query}: {reply}");
            reply["data"]["result"].as_array()?.iter().find(|series| number(series).is_finite()).cloned()
        })
    }
}

fn number(series: &Value) -> f64 {
    text(&series["value"][1]).parse().unwrap()
}

/// The query as Grafana would send it, with its variables filled in.
fn expanded(query: &str) -> String {
    query.replace("$job", "nfs").replace("$namespace", ".*").replace("$__rate_interval", "5m")
}

#[test]
fn every_query_has_an_answer() {
    let rendered = Rendered::with(MONITORED);
    let files = rendered.one("ConfigMap")["data"].as_object().unwrap();
    let dashboard: Value = serde_json::from_str(text(files.values().next().unwrap())).unwrap();

    let env = TestEnv::new();
    env.class(json!({"snapshotEvery": "1d", "backupEvery": "1d"}));
    let limiting = format!("{}-limiting", env.id);
    env.class_with(json!({"metadata": {"name": limiting}, "parameters": {"enforceSize": "true"}}));
    let quotas = SimulatedQuotas::on(&env.export);
    let _agent = quotas.start_agent(&env);
    env.claim_with("limited", json!({"spec": {"storageClassName": limiting}}));
    let repository = Repository::rest();
    let _worker = repository.worker(env.controller());
    let controller = env.controller().backing_up(&repository).with_quotas(&quotas).env("USAGE_INTERVAL", "1s").start();
    let prometheus = Prometheus::scraping(&controller.address());
    let volume = env.bound(&env.claim("data"));
    env.export.write(&volume.file("file"), &"x".repeat(2 << 20));
    // A rate has a value only if a counter grows after the first scrape.
    prometheus.answer("nfs_provisioner_operations_total > 0");
    env.reclaim(&env.bound(&env.claim("archived")));
    until("the archive to be counted", || number(&prometheus.answer("nfs_provisioner_archives")) == 1.0);

    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let series = prometheus.answer(&expanded(text(&target["expr"])));
            for placeholder in text(&target["legendFormat"]).split("{{").skip(1) {
                let (label, _) = placeholder.split_once("}}").unwrap();
                assert!(series["metric"][label].is_string(), "{} lacks {label}: {series}", panel["title"]);
            }
        }
    }
    for variable in dashboard["templating"]["list"].as_array().unwrap().iter().filter(|it| it["type"] == "query") {
        let arguments = text(&variable["query"]).trim_start_matches("label_values(").trim_end_matches(')');
        let (query, label) = arguments.rsplit_once(", ").unwrap();
        assert!(prometheus.answer(&expanded(query))["metric"][label].is_string(), "{query} lacks {label}");
    }

    // The alerts' own tests use made-up series. This checks the rules against the real names and labels.
    // Only a stopped disk has a series, which `blackbox/disks_in_use.rs` checks.
    for rule in rules(&rendered).iter().filter(|rule| rule["alert"] != "NfsProvisionerDiskStopped") {
        let words = text(&rule["expr"]).split(['(', ' ', ')']);
        words.filter(|word| word.starts_with("nfs_provisioner_")).for_each(|series| drop(prometheus.answer(series)));
    }
    let over_request = rules(&rendered).iter().find(|rule| rule["alert"] == "NfsProvisionerVolumeOverRequest").unwrap();
    let labels = &prometheus.answer(text(&over_request["expr"]))["metric"];
    assert_eq!(
        labels,
        &json!({"job": "nfs", "export": "default", "namespace": env.id, "persistentvolumeclaim": "data"})
    );
}
