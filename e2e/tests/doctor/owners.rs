//! Servers that squash. The stand-in gives only the probes their owner: `tests/node/doctor.rs` has real ones.

use std::os::unix::fs::{PermissionsExt, chown};

use e2e::{Cluster, Launch, SimulatedQuotas, Volume, has_root};
use serde_json::json;

use crate::fixture::DoctorFixture;

const ANONYMOUS: u32 = 65534;

fn volume_with_a_file_of(fixture: &DoctorFixture, name: &str, uid: u32) -> Volume {
    let volume = fixture.env.bound(&fixture.env.claim(name));
    fixture.env.export.write(&volume.file("folder/file"), "data");
    chown(fixture.env.export.path(&volume.file("folder/file")), Some(uid), Some(uid)).unwrap();
    volume
}

fn in_pod<'a>(fixture: &'a DoctorFixture, server: &SimulatedQuotas) -> Launch<'a> {
    fixture.env.controller().with_quotas(server)
}

#[test]
fn files_of_other_users_are_a_finding_only_while_a_squashed_root_cannot_act_as_them() {
    if !has_root() {
        return;
    }
    let (fixture, _controller) = DoctorFixture::running();
    let server = SimulatedQuotas::on(&fixture.env.export);
    let without_capabilities = in_pod(&fixture, &server);
    let acting = without_capabilities.clone().as_squashed_root();
    let turned_off = acting.clone().env("ACT_AS_OWNER", "false");
    server.map_to(ANONYMOUS);
    volume_with_a_file_of(&fixture, "plain", ANONYMOUS);
    fixture.doctor(&without_capabilities, &[]).only(&[]);

    volume_with_a_file_of(&fixture, "database", 999);
    let report = fixture.doctor(&without_capabilities, &[]);
    report
        .only(&["other-owners"])
        .fault("other-owners", &["1 volume has", "/database of uid 999", "SETUID and SETGID"]);
    fixture.doctor(&without_capabilities, &[&fixture.key("plain")]).only(&[]);
    fixture.doctor(&turned_off, &[]).only(&["other-owners"]).warning("other-owners", &["set actAsOwner"]);
    fixture.annotate_class("snapshotEvery", "1d");
    fixture.doctor(&turned_off, &[]).only(&["other-owners"]).fault("other-owners", &["actAsOwner is off"]);
    assert!(!fixture.doctor(&acting, &[]).only(&[]).skipped.contains("squashes"));

    server.map_to(0);
    fixture.doctor(&without_capabilities, &[]).only(&[]);
}

#[test]
fn from_a_workstations_mount_the_deployment_says_whether_the_pod_can_act_as_owners() {
    if !has_root() {
        return;
    }
    let dropped = json!({"securityContext": {"capabilities": {"drop": ["ALL", "SETUID", "SETGID"]}}});
    for (values, checks) in
        [(json!({}), &[][..]), (json!({"actAsOwner": false}), &["other-owners"]), (dropped, &["other-owners"])]
    {
        let fixture = DoctorFixture::on(Cluster::shared(), values);
        let _controller = fixture.start();
        let server = SimulatedQuotas::on(&fixture.env.export);
        server.map_to(ANONYMOUS);
        volume_with_a_file_of(&fixture, "database", 999);
        let mounted = fixture.workstation().env("MOUNT_PATH", &fixture.env.export.dir).with_quotas(&server);
        fixture.doctor(&mounted, &[]).only(checks);
    }
}

#[test]
fn a_class_may_give_owners_and_groups_where_the_provisioner_can_act_as_them() {
    if !has_root() {
        return;
    }
    let (fixture, _controller) = DoctorFixture::running();
    let server = SimulatedQuotas::on(&fixture.env.export);
    let acting = in_pod(&fixture, &server).as_squashed_root();
    let classes =
        [("owned", json!({"uid": "33", "gid": "33"})), ("ranged", json!({"gidMin": "4000", "gidMax": "4999"}))]
            .map(|(name, parameters)| fixture.class(name, json!({"parameters": parameters})));
    fixture.class("anonymous", json!({"parameters": {"uid": ANONYMOUS.to_string()}}));
    let both_are_refused = |launch: &Launch, words: &str| {
        let report = fixture.doctor(launch, &[]);
        assert_eq!(report.findings.len(), 2, "{report:#?}");
        classes.iter().for_each(|class| _ = report.fault("export-permissions", &[class, words]));
    };

    server.map_all_to(ANONYMOUS);
    both_are_refused(&acting, "export without all_squash");
    server.map_to(ANONYMOUS);
    both_are_refused(&in_pod(&fixture, &server), "SETUID and SETGID");
    fixture.doctor(&acting, &[]).only(&[]);
    let of_root = fixture.class("root", json!({"parameters": {"uid": "0"}}));
    fixture.doctor(&acting, &[]).fault("export-permissions", &[&of_root, "no_root_squash"]);
}

#[test]
fn under_all_squash_every_pod_writes_as_the_anonymous_user() {
    if !has_root() {
        return;
    }
    let (fixture, _controller) = DoctorFixture::running();
    let server = SimulatedQuotas::on(&fixture.env.export);
    let volume = fixture.env.bound(&fixture.env.claim("data"));
    let directory = fixture.env.export.path(&volume.path);
    std::fs::set_permissions(&directory, std::fs::Permissions::from_mode(0o755)).unwrap();
    let acting = in_pod(&fixture, &server).as_squashed_root();
    let as_postgres = || fixture.doctor(&acting, &[&fixture.key("data"), "--user", "999:999"]);

    chown(&directory, Some(ANONYMOUS), None).unwrap();
    server.map_to(ANONYMOUS);
    as_postgres().only(&["pod-permissions"]);
    server.map_all_to(ANONYMOUS);
    as_postgres().only(&[]);
    chown(&directory, Some(999), None).unwrap();
    let report = as_postgres();
    report.fault("pod-permissions", &["uid 999, which the server squashes to 65534", "chown 65534:65534"]);
    report.warning("other-owners", &["all_squash"]);
}
