//! Claims that do not get their scheduled snapshots.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use e2e::{Volume, eventually, merged, until};
use serde_json::{Value, json};

use crate::fixture::DoctorFixture;

/// Waits for a snapshot of the volume, and gives the path of its description.
fn description(fixture: &DoctorFixture, volume: &Volume) -> String {
    eventually("a snapshot", || {
        let rows = fixture.env.controller().run(&["snapshots", "-o", "json"]).json();
        let row = rows.as_array()?.iter().find(|row| row["volume"] == volume.name)?;
        Some(format!(
            "{}.json",
            row["path"].as_str()?.strip_prefix(&fixture.env.export.server_path)?.trim_start_matches('/')
        ))
    })
}

#[test]
fn a_claim_whose_scheduled_snapshots_all_fail_is_a_fault_until_one_is_taken() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let never = json!({"metadata": {"annotations": {"nfs-provisioner/snapshotEvery": "never"}}});
    let failing = env.bound(&env.claim("failing"));
    env.bound(&env.claim_with("unwilling", never));
    env.export.write(&failing.file("closed/file"), "data");
    let chmod = |mode| fs::set_permissions(env.export.path(&failing.file("closed")), Permissions::from_mode(mode));
    chmod(0).unwrap();
    assert!(fixture.mounted(&[]).only(&[]).notes.contains("2 of 2 claims have no snapshot"));

    fixture.annotate_class("snapshotEvery", "1s");
    env.event(&failing.claim.uid, "SnapshotFailed", &["closed"]);
    for report in [fixture.mounted(&[]), fixture.mounted(&[&fixture.key("failing")])] {
        report.only(&["snapshot-overdue"]).fault("snapshot-overdue", &["/failing", "every 1s", "had none", "closed"]);
        assert_eq!(report.findings.len(), 1, "{report:#?}");
    }
    fixture.outside(&[]).fault("snapshot-overdue", &["/failing", "closed"]);

    chmod(0o755).unwrap();
    description(&fixture, &failing);
    fixture.annotate_class("snapshotEvery", "1d");
    let reader = json!({"metadata": {"annotations": {"nfs-provisioner/restore-from": "failing@latest"}}, "spec": {"accessModes": ["ReadOnlyMany"]}});
    fixture.pod_using(&env.bound(&env.claim_with("reader", reader)).claim.name, "reader", json!({}));
    let notes = fixture.mounted(&[]).only(&[]).notes.clone();
    let [failing, unwilling] = ["failing", "unwilling"].map(|name| fixture.key(name));
    for words in
        ["1 of 2 claims has no snapshot", &format!("cover {failing} since 20"), &format!("do not cover {unwilling}.")]
    {
        assert!(notes.contains(words), "{notes}");
    }
}

#[test]
fn a_schedule_that_has_stopped_is_found_without_any_event() {
    let (fixture, controller) = DoctorFixture::running();
    let env = &fixture.env;
    let volume = env.bound(&env.claim("data"));
    fixture.annotate_class("snapshotEvery", "1s");
    description(&fixture, &volume);
    controller.terminate();
    fixture.annotate_class("snapshotEvery", "1d");
    fixture.inside(&[]).only(&["no-leader"]);

    let file = description(&fixture, &volume);
    let (folder, _) = file.rsplit_once('/').unwrap();
    for name in env.export.names(folder).iter().filter(|name| name.ends_with(".json")) {
        let path = format!("{folder}/{name}");
        let old: Value = serde_json::from_str(&env.export.read(&path).unwrap()).unwrap();
        env.export.write(&path, &merged(old, &json!({"takenAt": "2020-01-02T03:04:05Z"})).to_string());
    }
    fixture.inside(&[]).fault("snapshot-overdue", &["/data", "every 24h", "2020-01-02T03:04:05Z"]);
}

#[test]
fn a_claim_that_is_made_again_in_a_class_without_a_schedule_is_warned_of() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let scheduled = fixture.class("often", json!({"parameters": {"snapshotEvery": "1s"}}));
    let first = env.bound(&env.claim_with("data", json!({"spec": {"storageClassName": scheduled}})));
    description(&fixture, &first);
    env.reclaim(&first);
    env.bound(&env.claim("data"));
    env.bound(&env.claim("never-had-any"));

    let report = fixture.mounted(&[]);
    assert!(report.findings.len() == 1 && report.notes.contains("2 of 2 claims have no snapshot"), "{report:#?}");
    fixture.apply_fix(report.warning("snapshots-ended", &["/data", "has no schedule"]));
    until("the warning to end", || fixture.mounted(&[]).findings.is_empty());
}
