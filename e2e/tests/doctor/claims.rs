//! From a claim to its class.

use e2e::{Cluster, Proxy, until};
use serde_json::{Value, json};

use crate::clinic::Clinic;

fn of_class(class: impl Into<Value>) -> Value {
    json!({"spec": {"storageClassName": class.into()}})
}

/// Default classes, and claims without a class, show in every install's report. So this has a cluster of its own.
#[test]
fn a_healthy_install_gives_no_finding_until_claims_miss_its_class() {
    let clinic = Clinic::on(Cluster::start(), json!({}));
    let (bed, controller) = (&clinic.bed, clinic.start());
    bed.bound(&bed.claim("data"));
    clinic.pod_using("data", "app", json!({"securityContext": {"runAsUser": 999, "fsGroup": 999}}));
    let bare = clinic.workstation().without("PROVISIONER_NAME");
    for arguments in [&[][..], &[&*clinic.key("data")]] {
        assert!(clinic.doctor(&bare, arguments).only(&[]).skipped.contains("kubectl exec"));
        assert!(clinic.inside(arguments).only(&[]).skipped.contains("pods"));
        assert_eq!(clinic.mounted(arguments).only(&[]).skipped, "[]");
    }
    let printed = bare.run(&["doctor"]).ok();
    assert!(printed.contains("found no fault and no warning") && printed.contains("Skipped"), "{printed}");
    assert!(bare.run(&["doctor", "--provisioner-name", "a b!"]).refused().contains("PROVISIONER_NAME is \"a b!\""));
    assert!(clinic.outside(&["--nfs-path", "/other"]).only(&[]).skipped.contains("has its own NFS_PATH"));

    let unstarted = Clinic::on(bed.cluster.clone(), json!({}));
    clinic.doctor(&bare, &[]).only(&["no-leader", "not-running"]).fault("not-running", &[&unstarted.bed.id]);
    clinic.doctor(&bare, &[&clinic.key("data")]).only(&[]);
    bed.api.delete(&unstarted.deployment_path());

    let misspelt = bed.claim_with("misspelt", of_class(format!("{}x", bed.id)));
    let right = format!("storageClassName: {}`", bed.id);
    clinic
        .inside(&[&clinic.key("misspelt")])
        .only(&["class-missing"])
        .fault("class-missing", &["does not exist", &right]);
    clinic.outside(&[]).only(&["class-missing"]).warning("class-missing", &["/misspelt"]);
    bed.delete_claim(&misspelt);

    let classless = bed.claim_with("classless", of_class(Value::Null));
    let report = clinic.outside(&[&clinic.key("classless")]);
    clinic.apply_fix(report.only(&["no-default-class"]).fault("no-default-class", &["has no default class"]));
    bed.delete_claim(&classless);
    bed.bound(&bed.claim_with("served", of_class(Value::Null)));

    let default = json!({"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let block = clinic.class("block", json!({"provisioner": "disk.example.com", "metadata": default}));
    clinic.inside(&[]).only(&["two-default-classes"]).warning("two-default-classes", &[&bed.id, &block]);

    bed.api.patch(&bed.class_path(), &json!({"metadata": {"annotations": null}}));
    until("the API server to see one default", || {
        let claim = bed.claim_with("shared", of_class(Value::Null));
        let landed = bed.api.get(&claim.api_path()).unwrap()["spec"]["storageClassName"] == block;
        if !landed {
            bed.delete_claim(&claim);
        }
        landed
    });
    let report = clinic.outside(&[&clinic.key("shared")]);
    report.only(&["block-default-class"]).fault("block-default-class", &["ReadWriteMany", "disk.example.com", &right]);

    controller.terminate();
    bed.api.delete(&clinic.deployment_path());
    clinic.doctor(&bare, &[]).only(&["not-installed"]);
}

#[test]
fn a_class_with_another_provisioner_name_is_found_from_both_ends() {
    let (clinic, _controller) = Clinic::running();
    let (bed, typo) = (&clinic.bed, format!("{}x", clinic.bed.provisioner));
    bed.api.delete(&bed.class_path());
    bed.class_with(json!({"provisioner": typo, "mountOptions": clinic.server.options("4.1")}));
    bed.claim("data");
    for report in [clinic.outside(&[]), clinic.inside(&[&clinic.key("data")])] {
        report
            .only(&["class-provisioner"])
            .fault("class-provisioner", &[&typo, &format!("provisioner: {}`", bed.provisioner)]);
    }
}

#[test]
fn a_claim_that_waits_for_its_first_pod_says_what_keeps_the_pod() {
    let (clinic, _controller) = Clinic::running();
    let class = clinic.class("late", json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    clinic.bed.claim_with("data", of_class(class));
    let key = clinic.key("data");
    clinic.outside(&[]).only(&[]);
    clinic
        .outside(&[&key])
        .only(&["waiting-for-pod"])
        .fault("waiting-for-pod", &["WaitForFirstConsumer", "no pod uses it"]);
    clinic.inside(&[&key]).fault("waiting-for-pod", &["has been scheduled"]);
    clinic.pod_using("data", "pinned", json!({"nodeName": "node-1"}));
    clinic.outside(&[&key]).fault("waiting-for-pod", &["/pinned sets nodeName", "nodeSelector"]);
}

#[test]
fn what_the_controller_refuses_is_told_in_its_words() {
    let (clinic, _controller) = Clinic::running();
    let bed = &clinic.bed;
    bed.claim_with("block", json!({"spec": {"volumeMode": "Block"}}));
    for report in [clinic.outside(&[]), clinic.inside(&[&clinic.key("block")])] {
        report.only(&["claim-refused"]).fault("claim-refused", &["/block", "volumeMode: Block", "Filesystem"]);
    }

    // Only the controller's event knows of this one.
    let class = clinic.class("by-name", json!({"parameters": {"pathPattern": "${.PVC.name}"}}));
    bed.bound(&bed.claim_with("data", of_class(&*class)));
    let other = bed.namespace("other");
    let second = bed.claim_with("data", json!({"metadata": {"namespace": other}, "spec": {"storageClassName": class}}));
    bed.event(&second.uid, "ProvisioningFailed", &["overlaps"]);
    clinic.outside(&[&format!("{other}/data")]).only(&["claim-refused"]).fault("claim-refused", &["allowSharing"]);
}

#[test]
fn a_classs_parameters_are_checked_and_stay_text() {
    let (clinic, _controller) = Clinic::running();
    clinic.class("typo", json!({"parameters": {"onDelete": "retian\u{1b}[2J\nFAULT", "archiveOnDelte": "true"}}));
    let report = clinic.inside(&[]);
    report.only(&["class-parameter"]).fault("class-parameter", &["retian", "archive, delete or retain"]);
    report.warning("class-parameter", &["archiveOnDelte", "archiveOnDelete"]);
    let printed = clinic.workstation().run(&["doctor"]).stdout;
    assert!(!printed.contains('\u{1b}') && printed.matches("\nFAULT").count() == 1, "{printed}");
}

#[test]
fn a_claims_name_is_read_as_typed_or_refused() {
    let (clinic, _controller) = Clinic::running();
    clinic.bed.bound(&clinic.bed.claim("data"));
    clinic.inside(&[&format!(" {} ", clinic.key("Data"))]).only(&[]);
    clinic.inside(&[&clinic.key("dta")]).only(&["claim-missing"]).fault("claim-missing", &[&clinic.key("data")]);
    assert!(clinic.workstation().run(&["doctor", "data"]).refused().contains("NAMESPACE/CLAIM"));
}

#[test]
fn it_changes_nothing() {
    let (clinic, controller) = Clinic::running();
    let bed = &clinic.bed;
    bed.export.write(&bed.bound(&bed.claim("data")).file("file"), "data");
    controller.terminate();
    let (proxy, before) = (Proxy::start(&bed.cluster), bed.export.tree());
    clinic.doctor(&bed.controller().via(&proxy), &[&clinic.key("data")]).only(&["no-leader"]);
    assert!(!proxy.requests().is_empty() && !proxy.requests().iter().any(e2e::Request::is_write));
    assert_eq!(bed.export.tree(), before);
}

#[test]
fn a_claim_that_names_another_claims_pv_is_told_how_to_get_it() {
    let (clinic, _controller) = Clinic::running();
    let bed = &clinic.bed;
    let volume = bed.bound(&bed.claim("old"));
    bed.api.patch(&volume.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    let new = bed.claim_with("new", json!({"spec": {"volumeName": volume.name}}));
    let examine = || clinic.inside(&[&clinic.key("new")]);
    examine().only(&["volume-taken"]).fault("volume-taken", &["/old", "without volumeName"]);

    bed.delete_claim(&volume.claim);
    until("the PV to be Released", || bed.pv(&volume.name).unwrap()["status"]["phase"] == "Released");
    clinic.apply_fix(examine().fault("volume-taken", &["/old"]));
    bed.bound(&new);
}
