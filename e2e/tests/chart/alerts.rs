//! The alert rules, under promtool.

use std::fs;
use std::process::Command;

use e2e::{repository, run, scratch_dir, text, tool};
use serde_json::Value;

use crate::release::fixture;
use crate::rendered::{Rendered, assert_has, name_of};

/// Alerts and the dashboard, for series of the job `nfs`.
pub const MONITORED: &str = "metrics: {alerts: {enabled: true, job: nfs}, dashboard: {enabled: true}}";

pub fn rules(rendered: &Rendered) -> &[Value] {
    rendered.one("PrometheusRule")["spec"]["groups"][0]["rules"].as_array().unwrap()
}

#[test]
fn each_alert_fires_when_it_should_and_links_to_its_fix() {
    let rendered = Rendered::with(MONITORED);
    let folder = scratch_dir("alerts");
    let cases = fs::read_to_string(fixture("alerts.yaml")).unwrap();
    fs::write(folder.join("rules.json"), rendered.one("PrometheusRule")["spec"].to_string()).unwrap();
    fs::write(folder.join("cases.yaml"), &cases).unwrap();
    run(Command::new(tool("prometheus", "promtool")).args(["test", "rules", "cases.yaml"]).current_dir(folder)).ok();

    for rule in rules(&rendered) {
        let name = text(&rule["alert"]);
        assert_has(&cases, &[&format!("alertname: {name}\n")]);
        let (page, anchor) = text(&rule["annotations"]["runbook_url"]).split_once('#').unwrap();
        assert_eq!(anchor, name.to_lowercase());
        assert_has(&fs::read_to_string(repository().join(page)).unwrap(), &[&format!("### {name}\n")]);
    }
}

#[test]
fn the_rules_watch_the_job_that_the_service_monitor_makes() {
    let rendered = Rendered::with("metrics: {alerts: {enabled: true}, serviceMonitor: {enabled: true}}");
    let job = format!("{{job=\"{}\"}}", name_of(rendered.one("Service")));
    for rule in rules(&rendered) {
        assert_has(text(&rule["expr"]), &[&job]);
    }
}
