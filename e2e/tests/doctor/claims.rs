//! Faults of claims and their classes.

use e2e::{Cluster, Proxy, until};
use serde_json::{Value, json};

use crate::fixture::DoctorFixture;

fn of_class(class: impl Into<Value>) -> Value {
    json!({"spec": {"storageClassName": class.into()}})
}

/// Default classes, and claims without a class, show in every install's report. So this has a cluster of its own.
#[test]
fn a_healthy_install_gives_no_finding_until_claims_miss_its_class() {
    let fixture = DoctorFixture::on(Cluster::start(), json!({}));
    let env = &fixture.env;
    let controller = fixture.start();
    env.bound(&env.claim("data"));
    fixture.pod_using("data", "app", json!({"securityContext": {"runAsUser": 999, "fsGroup": 999}}));
    let bare = fixture.workstation().without("PROVISIONER_NAME");
    for arguments in [&[][..], &[&*fixture.key("data")]] {
        assert!(fixture.doctor(&bare, arguments).only(&[]).skipped.contains("has none that runs"));
        assert!(fixture.inside(arguments).only(&[]).skipped.contains("pods"));
        assert_eq!(fixture.mounted(arguments).only(&[]).skipped, "[]");
    }
    let printed = bare.run(&["doctor"]).ok();
    assert!(printed.contains("found no faults and no warnings") && printed.contains("Skipped"), "{printed}");
    assert!(bare.run(&["doctor", "--provisioner-name", "a b!"]).refused().contains("PROVISIONER_NAME is \"a b!\""));
    assert!(fixture.outside(&["--nfs-path", "/other"]).only(&[]).skipped.contains("has its own NFS_PATH"));

    let unstarted = DoctorFixture::on(env.cluster.clone(), json!({}));
    fixture.doctor(&bare, &[]).only(&["no-leader", "not-running"]).fault("not-running", &[&unstarted.env.id]);
    fixture.doctor(&bare, &[&fixture.key("data")]).only(&[]);
    env.api.delete(&unstarted.deployment_path());

    let misspelt = env.claim_with("misspelt", of_class(format!("{}x", env.id)));
    let right = format!("storageClassName: {}`", env.id);
    fixture
        .inside(&[&fixture.key("misspelt")])
        .only(&["class-missing"])
        .fault("class-missing", &["does not exist", &right]);
    fixture.outside(&[]).only(&["class-missing"]).warning("class-missing", &["/misspelt"]);
    env.delete_claim(&misspelt);

    let classless = env.claim_with("classless", of_class(Value::Null));
    let report = fixture.outside(&[&fixture.key("classless")]);
    fixture.apply_fix(report.only(&["no-default-class"]).fault("no-default-class", &["has no default class"]));
    env.delete_claim(&classless);
    env.bound(&env.claim_with("served", of_class(Value::Null)));

    let default = json!({"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let block = fixture.class("block", json!({"provisioner": "disk.example.com", "metadata": default}));
    fixture.inside(&[]).only(&["two-default-classes"]).warning("two-default-classes", &[&env.id, &block]);

    env.api.patch(&env.class_path(), &json!({"metadata": {"annotations": null}}));
    until("the API server to see one default", || {
        let claim = env.claim_with("shared", of_class(Value::Null));
        let landed = env.api.get(&claim.api_path()).unwrap()["spec"]["storageClassName"] == block;
        if !landed {
            env.delete_claim(&claim);
        }
        landed
    });
    let report = fixture.outside(&[&fixture.key("shared")]);
    report.only(&["block-default-class"]).fault("block-default-class", &["ReadWriteMany", "disk.example.com", &right]);

    controller.terminate();
    env.api.delete(&fixture.deployment_path());
    fixture.doctor(&bare, &[]).only(&["not-installed"]);
}

#[test]
fn a_class_with_another_provisioner_name_is_found_from_both_ends() {
    // In the shared cluster, another test's provisioner name may be as near.
    let fixture = DoctorFixture::on(Cluster::start(), json!({}));
    let _controller = fixture.start();
    let env = &fixture.env;
    let typo = format!("{}x", fixture.env.provisioner);
    env.api.delete(&env.class_path());
    env.class_with(json!({"provisioner": typo, "mountOptions": fixture.server.options("4.1")}));
    env.claim("data");
    for report in [fixture.outside(&[]), fixture.inside(&[&fixture.key("data")])] {
        report
            .only(&["class-provisioner"])
            .fault("class-provisioner", &[&typo, &format!("provisioner: {}`", env.provisioner)]);
    }
}

#[test]
fn a_claim_that_waits_for_its_first_pod_says_what_keeps_the_pod() {
    let (fixture, _controller) = DoctorFixture::running();
    let class = fixture.class("late", json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    fixture.env.claim_with("data", of_class(class));
    let key = fixture.key("data");
    fixture.outside(&[]).only(&[]);
    fixture
        .outside(&[&key])
        .only(&["waiting-for-pod"])
        .fault("waiting-for-pod", &["WaitForFirstConsumer", "no pod uses it"]);
    fixture.inside(&[&key]).fault("waiting-for-pod", &["has been scheduled"]);
    fixture.pod_using("data", "pinned", json!({"nodeName": "node-1"}));
    fixture.outside(&[&key]).fault("waiting-for-pod", &["/pinned sets nodeName", "nodeSelector"]);
}

#[test]
fn what_the_controller_refuses_is_told_in_its_words() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    env.claim_with("block", json!({"spec": {"volumeMode": "Block"}}));
    for report in [fixture.outside(&[]), fixture.inside(&[&fixture.key("block")])] {
        report.only(&["claim-refused"]).fault("claim-refused", &["/block", "volumeMode: Block", "Filesystem"]);
    }

    // `doctor` can learn of this fault only from the controller's event.
    let class = fixture.class("by-name", json!({"parameters": {"pathPattern": "${.PVC.name}"}}));
    env.bound(&env.claim_with("data", of_class(&*class)));
    let other = env.namespace("other");
    let second = env.claim_with("data", json!({"metadata": {"namespace": other}, "spec": {"storageClassName": class}}));
    env.event(&second.uid, "ProvisioningFailed", &["overlaps"]);
    fixture.outside(&[&format!("{other}/data")]).only(&["claim-refused"]).fault("claim-refused", &["allowSharing"]);
}

#[test]
fn a_classs_parameters_are_checked_and_stay_text() {
    let (fixture, _controller) = DoctorFixture::running();
    fixture.class("typo", json!({"parameters": {"onDelete": "retian\u{1b}[2J\nFAULT", "archiveOnDelte": "true"}}));
    let report = fixture.inside(&[]);
    report.only(&["class-parameter"]).fault("class-parameter", &["retian", "archive, delete or retain"]);
    report.warning("class-parameter", &["archiveOnDelte", "archiveOnDelete"]);
    let printed = fixture.workstation().run(&["doctor"]).stdout;
    assert!(!printed.contains('\u{1b}') && printed.matches("\nFAULT").count() == 1, "{printed}");
}

#[test]
fn a_class_whose_server_or_share_is_not_this_export_is_a_fault() {
    let (fixture, _controller) = DoctorFixture::running();
    let share = &fixture.env.export.server_path;
    fixture.class(
        "right",
        json!({"parameters": {"server": "127.0.0.1", "share": format!("{share}/team"), "subDir": "a"}}),
    );
    fixture.inside(&[]).only(&[]);
    let wrong = [
        ("server", json!({"server": "127.0.0.2", "share": share}), "127.0.0.2"),
        ("share", json!({"share": "/srv/elsewhere"}), "/srv/elsewhere"),
        ("twice", json!({"subDir": "a", "pathPattern": "b"}), "subDir"),
    ]
    .map(|(name, parameters, word)| (fixture.class(name, json!({"parameters": parameters})), word));
    let report = fixture.inside(&[]);
    for (class, word) in &wrong {
        report.only(&["class-parameter"]).fault("class-parameter", &[class, word]);
    }
}

#[test]
fn a_claims_name_is_read_as_typed_or_refused() {
    let (fixture, _controller) = DoctorFixture::running();
    fixture.env.bound(&fixture.env.claim("data"));
    fixture.inside(&[&format!(" {} ", fixture.key("Data"))]).only(&[]);
    fixture.inside(&[&fixture.key("dta")]).only(&["claim-missing"]).fault("claim-missing", &[&fixture.key("data")]);
    fixture.inside(&["dta", "-n", &fixture.env.id]).fault("claim-missing", &[&fixture.key("data")]);
    assert!(fixture.workstation().run(&["doctor", "a/b/c"]).refused().contains("NAMESPACE/CLAIM"));
}

#[test]
fn it_changes_nothing() {
    let (fixture, controller) = DoctorFixture::running();
    let env = &fixture.env;
    env.export.write(&env.bound(&env.claim("data")).file("file"), "data");
    controller.terminate();
    let proxy = Proxy::start(&env.cluster);
    let before = env.export.tree();
    fixture.doctor(&env.controller().via(&proxy), &[&fixture.key("data")]).only(&["no-leader"]);
    assert!(!proxy.requests().is_empty() && !proxy.requests().iter().any(e2e::Request::is_write));
    assert_eq!(env.export.tree(), before);
}

#[test]
fn a_claim_that_names_another_claims_pv_is_told_how_to_get_it() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let volume = env.bound(&env.claim("old"));
    env.api.patch(&volume.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    let new = env.claim_with("new", json!({"spec": {"volumeName": volume.name}}));
    let examine = || fixture.inside(&[&fixture.key("new")]);
    examine().only(&["volume-taken"]).fault("volume-taken", &["/old", "without volumeName"]);

    env.delete_claim(&volume.claim);
    until("the PV to be Released", || env.pv(&volume.name).unwrap()["status"]["phase"] == "Released");
    fixture.apply_fix(examine().fault("volume-taken", &["/old"]));
    env.bound(&new);
}

#[test]
fn a_directory_that_a_tool_has_left_to_two_namespaces_is_a_fault_until_the_class_allows_it() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let stays = env.bound(&env.claim("stays"));
    let passed = "pvc-00000000-0000-4000-8000-0000000d0c70";
    let spec = json!({"storageClassName": env.id, "mountOptions": stays.pv["spec"]["mountOptions"]});
    env.pv_with(
        passed,
        &stays.path,
        json!({"metadata": {"annotations": stays.pv["metadata"]["annotations"]}, "spec": spec}),
    );
    let other = env.namespace("other");
    env.bound(&env.claim_with("data", json!({"metadata": {"namespace": other}, "spec": {"volumeName": passed}})));
    let examine = || fixture.inside(&[&format!("{other}/data")]);
    examine().fault("volume-shared", &[passed, &stays.name, "two namespaces"]);

    fixture.annotate_class("allowSharing", "true");
    examine().only(&[]);
}
