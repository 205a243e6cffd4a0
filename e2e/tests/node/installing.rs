//! From an install to pods that write.

use std::fs;

use e2e::{chart_dir, parse_yaml, repository, run_with_input, scratch_dir, text};
use serde_json::json;

use crate::lab::*;

#[test]
fn headline_two_pods_share_a_claim_of_the_default_class_and_its_data_is_archived() {
    let tenant = Tenant::new("headline");
    let export = Export::open("headline");
    let values = format!(
        "nfs.server={SERVER_NAME},nfs.path={},image.repository={IMAGE},image.tag=lab,storageClass.defaultClass=true",
        export.path
    );
    println!("$ helm install nfs charts/nfs-provisioner --wait --set {values}");
    let chart = chart_dir().display().to_string();
    helm(&["install", "nfs", &chart, "--namespace", &tenant.name, "--wait", "--timeout=6m", "--set", &values]).ok();

    println!("A ReadWriteMany claim that names no class, and two pods:");
    tenant.claim_with("photos", "", json!({"spec": {"storageClassName": null}}));
    let volume = tenant.bound("photos");
    let writer = tenant.pod("writer", 0, &["photos"]);
    let reader = tenant.pod("reader", 1234, &["photos"]);
    writer.run("echo hello from $(hostname) >/photos/note").ok();
    let seen = reader.run("cat /photos/note; grep /photos /proc/mounts | cut -d' ' -f1-3").ok();
    print!("{}The reader sees: {seen}", tenant.kubectl(&["get", "pvc/photos", "pods/writer", "pods/reader"]).ok());
    assert_eq!(volume.pv["spec"]["nfs"]["server"], SERVER_NAME);
    // The kernel may show an NFSv4 server by the name that another mount on the node gave it.
    let seen = seen.replace(SERVER, SERVER_NAME);
    assert_eq!(seen, format!("hello from writer\n{SERVER_NAME}:{} /photos nfs4\n", volume.path));

    println!("Deleting the pods and the claim:");
    writer.delete();
    reader.delete();
    volume.reclaim();
    event(&volume.uid, "VolumeArchived", &[&volume.archive()]);
    let found = export.run(r#"grep -r hello "$PWD""#);
    println!("On the server: {found}");
    assert_eq!(found, format!("{}/note:hello from writer", volume.archive()));
    helm(&["uninstall", "nfs", "--namespace", &tenant.name]).ok();
}

#[test]
#[ignore = "slow"]
fn helm_test_writes_through_a_claim_and_leaves_nothing() {
    let _tenant = Tenant::new("helm-test");
    let install = &*SQUASHED_V4;
    let report = helm(&["test", &install.name, "--namespace", &install.namespace, "--timeout=6m"]).ok();
    assert!(report.contains("Succeeded"), "{report}");
    until("the test's directory to go", || install.export.names_with("-test-data-").is_empty());
}

#[test]
#[ignore = "slow"]
fn helm_test_fails_on_a_misspelt_mount_option_of_any_class() {
    let tenant = Tenant::new("misspelt");
    let values = json!({"extraStorageClasses": [{"name": "misspelt-extra", "mountOptions": ["hrad"]}]});
    let install = tenant.install(Export::open("misspelt"), values).ready();
    // Helm leaves the pod behind when it gives up, and the pod's event shows that time was not what it lacked.
    // It does remove the test's classes, so the claims must bind before then.
    helm(&["test", &install.name, "--namespace", &install.namespace, "--timeout=60s"]).refused();
    let path = format!("/api/v1/namespaces/{}/pods/{}-test", install.namespace, install.name);
    let pod = API.get(&path).expect("the test's pod stays");
    event(text(&pod["metadata"]["uid"]), "FailedMount", &["hrad"]);
    assert_eq!(API.get(&path).unwrap()["status"]["phase"], "Pending");
    API.delete(&path);
}

#[test]
fn a_pod_that_is_not_root_writes_on_each_version_with_and_without_squashing() {
    let tenant = Tenant::new("matrix");
    let installs = [(&OPEN_V4, "4.2"), (&OPEN_V3, "3"), (&SQUASHED_V4, "4.2"), (&SQUASHED_V3, "3")];
    for (install, _) in installs {
        tenant.claim(&install.name, &install.name);
    }
    let pod = tenant.pod("user", 1234, &installs.map(|(install, _)| install.name.as_str()));
    for (install, version) in installs {
        let mount = pod.run(&format!("echo data >/{0}/file; grep ' /{0} ' /proc/mounts", install.name)).ok();
        assert!(mount.contains(&format!(",vers={version},")), "{mount}");
    }

    pod.delete();
    for ((install, _), owner) in installs.into_iter().zip([0, 0, 65534, 65534]) {
        let volume = tenant.bound(&install.name);
        volume.reclaim();
        let archived = on_node(&format!("cd {}; stat -c '%u %a' .; stat -c %u file; cat file", volume.archive()));
        assert_eq!(archived, format!("{owner} 777\n1234\ndata"), "{}", install.name);
    }
}

#[test]
#[ignore = "slow"]
fn kubectl_installs_from_the_one_file_and_from_the_kustomization() {
    let tenant = Tenant::new("manifests");
    let shipped = |name: &str| fs::read_to_string(repository().join("deploy").join(name)).unwrap();
    let filled_in = |name: &str, export: &Export| {
        shipped(name).replace("nfs.example.com", SERVER).replace("/srv/nfs", &export.path)
    };
    let chart = &parse_yaml(&fs::read_to_string(chart_dir().join("Chart.yaml")).unwrap())[0];
    let example_image = "registry.example.com/nfs-provisioner";
    let version = text(&chart["appVersion"]);

    let export = Export::open("one-file");
    let file = filled_in("nfs-provisioner.yaml", &export);
    let file = file.replace(&format!("{example_image}:{version}"), &format!("{IMAGE}:lab"));
    run_with_input(client("kubectl").args(["apply", "-f", "-"]), &file).ok();
    let volume = tenant.volume("data", "nfsdir-client");
    tenant.pod("writer", 0, &["data"]).run("echo one file >/data/note").ok();
    assert_eq!(export.run(&format!("cat {}/note", volume.claim.default_directory())), "one file");
    run_with_input(client("kubectl").args(["delete", "-f", "-"]), &file).ok();

    let export = Export::squashed("kustomized");
    let folder = scratch_dir("deploy");
    for name in ["nfs-provisioner.yaml", "kustomizeconfig.yaml", "names.yaml"] {
        fs::write(folder.join(name), shipped(name)).unwrap();
    }
    let kustomization = filled_in("kustomization.yaml", &export)
        .replace("word=nfsdir", "word=manifests")
        .replace("namespace: default", &format!("namespace: {}", tenant.name))
        .replace(&format!("newName: {example_image}"), &format!("newName: {IMAGE}"))
        .replace(version, "lab")
        .replace("[hard]", "[nfsvers=3]");
    fs::write(folder.join("kustomization.yaml"), kustomization).unwrap();
    kubectl(&["apply", "-k", folder.to_str().unwrap()]).ok();
    a_stateful_set_keeps_a_volume_for_each_replica(&tenant, &export);
}

fn a_stateful_set_keeps_a_volume_for_each_replica(tenant: &Tenant, export: &Export) {
    tenant.stateful_set("db", 2, "state", "manifests-client");
    for name in ["db-0", "db-1"] {
        tenant.pod_named(name).run("hostname >>/state/owner; grep -q '/state .*,vers=3,' /proc/mounts").ok();
    }
    assert_eq!(export.run("cat manifests-state-db-*/owner"), "db-0\ndb-1");
    tenant.kubectl(&["delete", "pod", "db-1"]).ok();
    assert_eq!(tenant.pod_named("db-1").run("cat /state/owner").ok(), "db-1\n");
}

#[test]
#[ignore = "slow"]
fn the_documented_values_run_where_pod_security_is_restricted() {
    let tenant = Tenant::new("restricted");
    kubectl(&["label", "namespace", &tenant.name, "pod-security.kubernetes.io/enforce=restricted"]).ok();
    let user = json!({"runAsNonRoot": true, "runAsUser": 65534, "runAsGroup": 65534});
    let install = tenant.install(Export::squashed("restricted"), json!({"podSecurityContext": user})).ready();
    let volume = tenant.volume("data", &install.name);
    tenant.pod("writer", 1000, &["data"]).run("echo hello >/data/note").ok();
    assert_eq!(volume.run("stat -c %u . note"), "65534\n1000");
}

#[test]
fn a_squashed_root_that_cannot_be_written_is_explained_and_the_fix_works() {
    let tenant = Tenant::new("shut-out");
    let install = tenant.install(Export::new("shut-out", "true", "root_squash"), json!({}));
    let claim = tenant.claim("data", &install.name);
    event(&claim.uid, "ProvisioningFailed", &[&install.export.path, "755", "squash"]);
    assert!(tenant.volume_of("data").is_none());
    install.export.run("chown 65534:65534 .");
    tenant.bound("data");
}

#[test]
fn an_empty_dir_in_place_of_the_export_binds_nothing() {
    let tenant = Tenant::new("empty-dir");
    let install = tenant.install(Export::open("empty-dir"), json!({"buildMode": true}));
    let claim = tenant.claim("data", &install.name);
    event(&claim.uid, "ProvisioningFailed", &["not", "NFS"]);
    assert_eq!(install.http("/readyz").status, 503);
    assert!(API.get(&format!("/api/v1/persistentvolumes/{}", claim.pv_name())).is_none());
}

#[test]
#[ignore = "slow"]
fn two_releases_in_one_namespace_serve_two_exports_with_two_classes_each() {
    let tenant = Tenant::new("two");
    let installs = ["two-a", "two-b"].map(|name| {
        let values = json!({"extraStorageClasses": [{"name": format!("{name}-scratch"), "onDelete": "delete"}]});
        Install::helm(&tenant.name, name, Export::open(name), values)
    });
    for install in &installs {
        let volume = tenant.volume(&install.name, &install.name);
        assert_eq!(install.export.names_with("pvc-"), [volume.claim.default_directory()]);
        assert_eq!(text(&volume.pv["spec"]["nfs"]["server"]), SERVER);
        volume.reclaim();
        let scratch = tenant.volume("scratch", &format!("{}-scratch", install.name));
        scratch.run("touch file");
        scratch.reclaim();
        assert_eq!(install.export.names_with("pvc-"), [format!("archived-{}", volume.claim.default_directory())]);
    }
}
