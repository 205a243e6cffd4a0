//! RBAC and the Lease.

use e2e::{merged, path_of, run_with_input, text, until};
use serde_json::{Value, json};

use crate::fixture::DoctorFixture;

fn rbac<'a>(fixture: &'a DoctorFixture, kind: &str) -> &'a Value {
    fixture.env.rbac.iter().find(|object| object["kind"] == kind).unwrap()
}

fn move_to(fixture: &DoctorFixture, kind: &str, namespace: &str) {
    let object = rbac(fixture, kind);
    fixture.env.api.delete(&path_of(object));
    let metadata =
        json!({"metadata": {"namespace": namespace, "resourceVersion": null, "uid": null, "managedFields": null}});
    fixture.env.create(&merged(object.clone(), &metadata));
}

fn apply(fixture: &DoctorFixture, finding: &Value) {
    run_with_input(fixture.env.cluster.kubectl().args(["apply", "-f", "-"]), text(&finding["manifest"])).ok();
}

#[test]
fn a_role_or_binding_in_another_namespace_is_named_and_the_printed_rbac_cures_it() {
    let fixture = DoctorFixture::new();
    let home = &fixture.env.id;
    let elsewhere = fixture.env.namespace("elsewhere");
    let lacking = format!("create leases in namespace {home}");
    move_to(&fixture, "Role", &elsewhere);
    let role = format!("The Role leader-locking-{home}-nfs-provisioner is in namespace {elsewhere}");
    fixture.outside(&[]).fault("rbac-namespace", &[&lacking, &role]);

    move_to(&fixture, "RoleBinding", &elsewhere);
    let report = fixture.outside(&[]);
    let finding = report.fault("rbac-namespace", &[&lacking, "RoleBinding", &format!("is in namespace {elsewhere}")]);
    let inside = fixture.inside(&[]);
    inside.only(&["missing-access"]).fault("missing-access", &[&lacking]);
    assert!(inside.skipped.contains("Lease"), "{inside:?}");

    apply(&fixture, finding);
    let _controller = fixture.start();
    fixture.outside(&[]).only(&[]);
}

#[test]
fn a_cluster_binding_for_another_namespaces_account_is_named() {
    let fixture = DoctorFixture::new();
    let binding = rbac(&fixture, "ClusterRoleBinding");
    let subject = merged(binding["subjects"][0].clone(), &json!({"namespace": "default"}));
    fixture.env.api.patch(&path_of(binding), &json!({"subjects": [subject]}));
    fixture
        .outside(&[])
        .fault("rbac-namespace", &["persistentvolumes cluster-wide", "ServiceAccount of namespace default"]);
    let inside = fixture.inside(&[]);
    inside.fault("missing-access", &["storageclasses"]);
    assert!(inside.skipped.contains("claims"), "{inside:?}");
}

#[test]
fn one_missing_verb_is_named_alone() {
    let (fixture, _controller) = DoctorFixture::running();
    let mut role = rbac(&fixture, "ClusterRole").clone();
    role["rules"][0]["verbs"].as_array_mut().unwrap().retain(|verb| verb != "patch");
    fixture.env.api.patch(&path_of(&role), &json!({"rules": role["rules"]}));
    let reports = [fixture.outside(&[]), fixture.inside(&[])];
    let findings = reports.each_ref().map(|report| report.only(&["missing-access"]).fault("missing-access", &[]));
    for finding in findings {
        assert_eq!(finding["cause"], "missing access: patch persistentvolumes cluster-wide");
    }
    apply(&fixture, findings[0]);
    fixture.inside(&[]).only(&[]);
}

#[test]
fn a_lease_that_nobody_holds_is_a_fault() {
    let fixture = DoctorFixture::new();
    fixture.inside(&[]).only(&["no-leader"]);
    fixture.start().terminate();
    fixture.outside(&[]).only(&["no-leader"]).fault("no-leader", &[&fixture.env.lock_name(), "kubectl logs"]);

    fixture.env.controller().env("LEASE_DURATION", "5s").start().kill();
    until("the dead leader to be noticed", || !fixture.inside(&[]).success);
    fixture.inside(&[]).fault("no-leader", &["replica-0 has stopped renewing"]);
}

#[test]
fn a_leader_whose_clock_is_behind_still_holds_the_lease() {
    let fixture = DoctorFixture::new();
    let metadata = json!({"name": fixture.env.lock_name(), "namespace": fixture.env.id});
    let spec =
        json!({"holderIdentity": "slow", "leaseDurationSeconds": 15, "renewTime": "2001-01-01T00:00:00.000000Z"});
    fixture
        .env
        .create(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}));
    std::thread::scope(|scope| {
        let doctor = scope.spawn(|| fixture.inside(&[]));
        let mut renewals = 0;
        until("doctor to end", || {
            renewals += 1;
            let time = format!("2001-01-01T00:00:00.{renewals:06}Z");
            fixture.env.api.patch(&fixture.env.lease_path(), &json!({"spec": {"renewTime": time}}));
            doctor.is_finished()
        });
        doctor.join().unwrap().only(&[]);
    });
}

#[test]
fn another_deployment_with_the_same_name_is_a_fault() {
    let (fixture, _controller) = DoctorFixture::running();
    let variables = [("PROVISIONER_NAME", &*fixture.env.provisioner), ("NFS_SERVER", "127.0.0.1"), ("NFS_PATH", "/")];
    let variables = variables.map(|(name, value)| json!({"name": name, "value": value}));
    let pod = json!({"metadata": {"labels": {"app": "older"}}, "spec": {"containers": [{"name": "c", "image": "unused", "env": variables}]}});
    fixture.env.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "older", "namespace": fixture.env.id},
        "spec": {"selector": {"matchLabels": {"app": "older"}}, "template": pod},
    }));
    fixture
        .apply_fix(fixture.outside(&[]).only(&["older-provisioner"]).fault("older-provisioner", &["/older", "waits"]));
    fixture.outside(&[]).only(&[]);
}
