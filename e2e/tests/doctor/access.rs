//! RBAC and the Lease.

use e2e::{merged, path_of, run_with_input, text, until};
use serde_json::{Value, json};

use crate::clinic::Clinic;

fn rbac<'a>(clinic: &'a Clinic, kind: &str) -> &'a Value {
    clinic.bed.rbac.iter().find(|object| object["kind"] == kind).unwrap()
}

fn move_to(clinic: &Clinic, kind: &str, namespace: &str) {
    let object = rbac(clinic, kind);
    clinic.bed.api.delete(&path_of(object));
    let metadata =
        json!({"metadata": {"namespace": namespace, "resourceVersion": null, "uid": null, "managedFields": null}});
    clinic.bed.create(&merged(object.clone(), &metadata));
}

fn apply(clinic: &Clinic, finding: &Value) {
    run_with_input(clinic.bed.cluster.kubectl().args(["apply", "-f", "-"]), text(&finding["manifest"])).ok();
}

#[test]
fn a_role_or_binding_in_another_namespace_is_named_and_the_printed_rbac_cures_it() {
    let clinic = Clinic::new();
    let (home, elsewhere) = (&clinic.bed.id, clinic.bed.namespace("elsewhere"));
    let lacking = format!("create leases in namespace {home}");
    move_to(&clinic, "Role", &elsewhere);
    let role = format!("The Role leader-locking-{home}-nfs-provisioner is in namespace {elsewhere}");
    clinic.outside(&[]).fault("rbac-namespace", &[&lacking, &role]);

    move_to(&clinic, "RoleBinding", &elsewhere);
    let report = clinic.outside(&[]);
    let finding = report.fault("rbac-namespace", &[&lacking, "RoleBinding", &format!("is in namespace {elsewhere}")]);
    let inside = clinic.inside(&[]);
    inside.only(&["missing-access"]).fault("missing-access", &[&lacking]);
    assert!(inside.skipped.contains("Lease"), "{inside:?}");

    apply(&clinic, finding);
    let _controller = clinic.start();
    clinic.outside(&[]).only(&[]);
}

#[test]
fn a_cluster_binding_for_another_namespaces_account_is_named() {
    let clinic = Clinic::new();
    let binding = rbac(&clinic, "ClusterRoleBinding");
    let subject = merged(binding["subjects"][0].clone(), &json!({"namespace": "default"}));
    clinic.bed.api.patch(&path_of(binding), &json!({"subjects": [subject]}));
    clinic
        .outside(&[])
        .fault("rbac-namespace", &["persistentvolumes cluster-wide", "ServiceAccount of namespace default"]);
    let inside = clinic.inside(&[]);
    inside.fault("missing-access", &["storageclasses"]);
    assert!(inside.skipped.contains("claims"), "{inside:?}");
}

#[test]
fn one_missing_verb_is_named_alone() {
    let (clinic, _controller) = Clinic::running();
    let mut role = rbac(&clinic, "ClusterRole").clone();
    role["rules"][0]["verbs"].as_array_mut().unwrap().retain(|verb| verb != "patch");
    clinic.bed.api.patch(&path_of(&role), &json!({"rules": role["rules"]}));
    let reports = [clinic.outside(&[]), clinic.inside(&[])];
    let findings = reports.each_ref().map(|report| report.only(&["missing-access"]).fault("missing-access", &[]));
    for finding in findings {
        assert_eq!(finding["cause"], "missing access: patch persistentvolumes cluster-wide");
    }
    apply(&clinic, findings[0]);
    clinic.inside(&[]).only(&[]);
}

#[test]
fn a_lease_that_nobody_holds_is_a_fault() {
    let clinic = Clinic::new();
    clinic.inside(&[]).only(&["no-leader"]);
    clinic.start().terminate();
    clinic.outside(&[]).only(&["no-leader"]).fault("no-leader", &[&clinic.bed.lock_name(), "kubectl logs"]);

    clinic.bed.controller().env("LEASE_DURATION", "5s").start().kill();
    until("the dead leader to be noticed", || !clinic.inside(&[]).success);
    clinic.inside(&[]).fault("no-leader", &["replica-0 has stopped renewing"]);
}

#[test]
fn a_leader_whose_clock_is_behind_still_holds_the_lease() {
    let clinic = Clinic::new();
    let metadata = json!({"name": clinic.bed.lock_name(), "namespace": clinic.bed.id});
    let spec =
        json!({"holderIdentity": "slow", "leaseDurationSeconds": 15, "renewTime": "2001-01-01T00:00:00.000000Z"});
    clinic
        .bed
        .create(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}));
    std::thread::scope(|scope| {
        let doctor = scope.spawn(|| clinic.inside(&[]));
        let mut renewals = 0;
        until("doctor to end", || {
            renewals += 1;
            let time = format!("2001-01-01T00:00:00.{renewals:06}Z");
            clinic.bed.api.patch(&clinic.bed.lease_path(), &json!({"spec": {"renewTime": time}}));
            doctor.is_finished()
        });
        doctor.join().unwrap().only(&[]);
    });
}

#[test]
fn another_deployment_with_the_same_name_is_a_fault() {
    let (clinic, _controller) = Clinic::running();
    let env = [("PROVISIONER_NAME", &*clinic.bed.provisioner), ("NFS_SERVER", "127.0.0.1"), ("NFS_PATH", "/")];
    let env = env.map(|(name, value)| json!({"name": name, "value": value}));
    let pod = json!({"metadata": {"labels": {"app": "older"}}, "spec": {"containers": [{"name": "c", "image": "unused", "env": env}]}});
    clinic.bed.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "older", "namespace": clinic.bed.id},
        "spec": {"selector": {"matchLabels": {"app": "older"}}, "template": pod},
    }));
    clinic.apply_fix(clinic.outside(&[]).only(&["older-provisioner"]).fault("older-provisioner", &["/older", "waits"]));
    clinic.outside(&[]).only(&[]);
}
