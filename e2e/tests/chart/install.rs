//! Fresh installs, `helm test`, and uninstalls.

use std::process::Command;

use e2e::{Claim, Process, TestEnv, chart_dir, eventually, path_of, run, scratch_dir, text, until};
use serde_json::json;

use crate::release::{IMAGE, Release};
use crate::rendered::{assert_has, name_of};

const RESTRICTED: &str =
    "podSecurityContext.runAsNonRoot=true,podSecurityContext.runAsUser=65534,podSecurityContext.runAsGroup=65534";

#[test]
fn the_packaged_chart_binds_a_claim_and_an_uninstall_keeps_its_data() {
    let env = TestEnv::new();
    let packages = scratch_dir("package");
    let release = Release::new(&env);
    run(env.cluster.helm().arg("package").arg(chart_dir()).arg("--destination").arg(&packages)).ok();
    let package = packages.read_dir().unwrap().next().unwrap().unwrap().path();
    let values = format!("image.repository={IMAGE},metrics.dashboard.enabled=true,metrics.service.enabled=true");
    let class = "storageClass.mountPermissions=0750";
    let notes = run(release.with_chart("install", &package).args(["--set", &values, "--set", class])).ok();
    assert!(!notes.contains("WARNING") && !notes.contains(" exec "), "{notes}");
    let root = release.root_volume();
    release.await_pods(1, IMAGE);

    let controller = release.controller().start();
    controller.ready();
    let volume = env.bound(&env.claim("data"));
    let mode = std::os::unix::fs::MetadataExt::mode(&env.export.path(&volume.path).metadata().unwrap());
    assert_eq!(mode & 0o7777, 0o750);
    env.export.write(&volume.file("file"), "mine");
    let before = env.export.tree();

    run(release.helm("uninstall").arg("--wait")).ok();
    controller.terminate();
    assert!(env.pv(name_of(&root)).is_none());
    assert_has(&release.paste(&notes, "kubectl get pv -l"), &[&volume.name]);
    assert_eq!(env.pv(&volume.name).unwrap()["metadata"]["finalizers"], json!(["kubernetes.io/pv-protection"]));
    assert!(env.volume_of(&volume.claim).is_some());
    assert_eq!(env.export.tree(), before);
}

#[test]
fn two_releases_share_a_namespace() {
    let env = TestEnv::new();
    let other = TestEnv::new();
    let first = Release::new(&env);
    let mut second = Release::new(&env);
    second.name += "-b";
    let optional = "replicaCount=2,metrics.service.enabled=true,metrics.dashboard.enabled=true";
    first.install(optional).ok();

    let own = format!("{optional},nfs.path={},storageClass.name={}", other.export.server_path, other.id);
    let taken = format!("{own},storageClass.provisionerName={}", text(&first.class()["provisioner"]));
    assert_has(&second.install(&taken).refused(), &["already serves", "storageClass.provisionerName"]);
    let elsewhere = format!("storageClass.provisionerName={}", text(&first.class()["provisioner"]));
    assert_has(&Release::new(&other).install(&elsewhere).refused(), &["already serves", &env.id]);
    second.install(&own).ok();

    assert_ne!(name_of(&first.root_volume()), name_of(&second.root_volume()));
    let _leaders = [first.controller().start(), second.controller().env("MOUNT_PATH", &other.export.dir).start()];
    for env in [&env, &other] {
        let volume = env.bound(&env.claim("data"));
        assert_eq!(env.export.names(""), [volume.path]);
    }
}

fn restricted_env() -> TestEnv {
    let env = TestEnv::new();
    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    env.api.patch(&format!("/api/v1/namespaces/{}", env.id), &labels);
    env
}

#[test]
fn the_documented_values_pass_pod_security_restricted() {
    let env = restricted_env();
    let release = Release::new(&env);
    release.install("").ok();
    until("the default pod to be refused", || release.deployment()["status"].to_string().contains("runAsNonRoot"));
    release.upgrade(RESTRICTED, &[]).ok();
    release.await_pods(1, IMAGE);
}

#[test]
fn helm_test_writes_with_the_mount_options_of_each_class_and_leaves_nothing() {
    let env = restricted_env();
    let release = Release::new(&env);
    let extra = |index: usize, options: &str| {
        format!(
            "extraStorageClasses[{index}].name={}-{index},extraStorageClasses[{index}].mountOptions={options}",
            env.id
        )
    };
    let main = "nfs.mountOptions={hard},storageClass.reclaimPolicy=Retain,storageClass.mountOptions={noatime}";
    release.install(&[RESTRICTED, main, &extra(0, "{noatime}"), &extra(1, ""), &extra(2, "{hrad}")].join(",")).ok();
    let _controller = release.controller().start();
    let test = Process::spawn(&release.helm("test"), &scratch_dir("helm").join("log"));

    let name = format!("{}-test", name_of(&release.deployment()));
    let pod = eventually("the test's pod", || env.api.get(&format!("/api/v1/namespaces/{}/pods/{name}", env.id)));
    let container = &pod["spec"]["containers"][0];
    let mut script = text(&container["command"][2]).to_owned();
    let mut volumes = Vec::new();
    for mount in container["volumeMounts"].as_array().unwrap() {
        let claim = format!("{name}-{}", text(&mount["name"]));
        let volume = env.bound(&Claim { namespace: env.id.clone(), name: claim, uid: String::new() });
        script = script.replace(&format!("{}/", text(&mount["mountPath"])), &format!("./{}/", volume.path));
        volumes.push(volume);
    }
    let options: Vec<_> = volumes.iter().map(|volume| &volume.pv["spec"]["mountOptions"]).collect();
    assert_eq!(json!(options), json!([["noatime"], ["hard"], ["hrad"]]));
    run(Command::new("sh").args(["-ec", &script]).current_dir(&env.export.dir)).ok();
    for volume in &volumes {
        assert_eq!(env.export.names(&volume.path), ["probe"]);
    }
    env.api.patch(&format!("{}/status", path_of(&pod)), &json!({"status": {"phase": "Succeeded"}}));

    assert!(test.exited().success());
    volumes.iter().for_each(|volume| env.gone(volume));
    assert_eq!(env.export.names(""), [""; 0]);
    assert!(env.api.get(&path_of(&pod)).is_none());
    for volume in &volumes {
        let class = text(&volume.pv["spec"]["storageClassName"]);
        assert!(env.api.get(&format!("/apis/storage.k8s.io/v1/storageclasses/{class}")).is_none());
    }
}

#[test]
fn a_root_volume_left_by_an_earlier_install_is_named_with_its_cure() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    release.install("").ok();
    let root = name_of(&release.root_volume()).to_owned();
    let claim = format!("/api/v1/namespaces/{}/persistentvolumeclaims/{root}", env.id);

    // This stands in for a pod that is slow to stop.
    env.api.patch(&claim, &json!({"metadata": {"finalizers": ["e2e.test/held"]}}));
    run(&mut release.helm("uninstall")).ok();
    let refusal = release.install("").refused();
    env.api.patch(&claim, &json!({"metadata": {"finalizers": null}}));
    release.paste(&refusal, "kubectl wait");
    release.install("").ok();
    release.root_volume();

    // Deleting the namespace would do the same, but slowly.
    run(env.cluster.kubectl().args(["delete", "secrets,deployments,pvc", "--all", "--namespace", &env.id])).ok();
    until("the root to be Released", || env.pv(&root).unwrap()["status"]["phase"] == "Released");
    release.paste(&release.install("").refused(), "kubectl delete pv");
    release.install("").ok();
    release.root_volume();
}
