//! An install with several exports.

use std::fs;

use e2e::{TestEnv, chart_dir, eventually, kube_program, merged, run_with_input, text};
use serde_json::{Value, json};

use crate::{
    fixture::{DoctorFixture, paste},
    nfs_server::NfsServer,
    pods::{failed_mount, mount_output},
    preflight::deployments,
};

fn class_on(fixture: &DoctorFixture, export: &str) -> String {
    fixture.class(export, json!({"parameters": {"export": export}}))
}

#[test]
fn each_export_is_examined_and_the_trouble_of_one_hides_nothing_of_another() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    let [fast, old] = ["fast", "old"].map(|name| env.extra_export(name));
    fixture.server.change(|server| server.exports = Some(vec![format!("/srv/{}", env.id)]));
    let launch = || env.controller().beside(&[("fast", &fast), ("old", &old)]);
    let _controller = launch().start();
    let claim = |export| env.claim_with(export, json!({"spec": {"storageClassName": class_on(&fixture, export)}}));
    let [on_default, on_fast, on_old] = [env.claim("home"), claim("fast"), claim("old")].map(|claim| env.bound(&claim));
    let report = fixture.doctor(&launch(), &[]);
    assert!(report.only(&[]).notes.contains(&fast.server_path), "{report:?}");

    let directories = [(&env.export, &on_default, "default"), (&fast, &on_fast, "fast"), (&old, &on_old, "old")];
    directories.iter().for_each(|(export, volume, _)| fs::remove_dir(export.path(&volume.path)).unwrap());
    let draining = merged(old.as_extra("old"), &json!({"draining": true}));
    let dead = json!({"name": "dead", "server": "127.0.0.1", "path": "/srv/dead"});
    let unmounted = merged(env.extra_export("wrong").as_extra("wrong"), &json!({"mountPath": fast.path("nothing")}));
    let troubled = env.controller().with_extra_exports([unmounted, fast.as_extra("fast"), draining, dead]);
    ["dead", "unknown"].into_iter().for_each(|name| drop(class_on(&fixture, name)));
    let report = fixture.doctor(&troubled, &[]);
    report.only(&["class-parameter", "directory-missing", "not-nfs", "volume-server"]);
    assert_eq!(report.fault("not-nfs", &[])["export"], "wrong");
    for (export, volume, name) in directories {
        let finding = report.fault("directory-missing", &[&export.on_server(&volume.path)]);
        assert_eq!((text(&finding["export"]), &finding["effectOf"]), (name, &Value::Null));
    }
    assert_eq!(report.warning("volume-server", &[&on_old.name])["export"], "old");
    report.fault("class-parameter", &["the old export", "draining"]);
    report.fault("class-parameter", &["the dead export", "extraExports[3].mounted"]);
    report.fault("class-parameter", &["no export named \"unknown\""]);
    assert!(report.skipped.contains("the dead export 127.0.0.1:/srv/dead is not mounted"), "{report:?}");
    fixture.doctor(&troubled, &[&fixture.key("fast")]).only(&["directory-missing"]);

    // What a workstation asks of the pod.
    let question = json!({
        "export": "fast", "directories": [["here", ""], ["gone", on_fast.path]], "mount_options": [], "to_be_limited": [],
        "disks": [], "namespaces": [], "clusters": [], "provisioners": [], "retentions": {}, "is_of_all": true,
    });
    fs::create_dir(env.export.path(&on_fast.path)).unwrap();
    let reply: Value = serde_json::from_str(&troubled.run_typing(&["examine"], &format!("{question}\n")).ok()).unwrap();
    let seen = &reply["export"]["directories"];
    assert!(reply["name"] == "fast" && seen["here"].is_object() && seen["gone"].is_null(), "{reply}");
}

#[test]
fn two_exports_that_are_one_directory_are_named() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    let twin =
        json!({"name": "twin", "server": "localhost", "path": env.export.server_path, "mountPath": env.export.dir});
    let launch = env.controller().with_extra_exports([twin]);
    let _controller = launch.start();
    let report = eventually("the overlap", || Some(fixture.doctor(&launch, &[])).filter(|report| !report.success));
    let finding = report.only(&["export-overlap"]).fault("export-overlap", &["one directory", "extraExports[0]"]);
    assert_eq!(finding["export"], "twin");
}

#[test]
fn a_dead_server_is_named_and_the_printed_command_starts_the_pod_without_it() {
    let env = TestEnv::new();
    let [alive, dead] = ["/srv", "/srv"].map(NfsServer::start);
    dead.change(|server| server.down = true);
    let export = |name: &str, server: &NfsServer| json!({"name": name, "server": "127.0.0.1", "path": format!("/srv/{name}"), "mountOptions": server.options("4.1")});
    let extras = json!([export("fast", &alive), export("slow", &dead)]);
    let fixture = DoctorFixture::in_env(env, json!({"extraExports": extras}));
    let env = &fixture.env;
    let release = format!("r{}", env.id);
    let annotations = json!({"meta.helm.sh/release-name": release});
    env.api.patch(&fixture.deployment_path(), &json!({"metadata": {"annotations": annotations}}));
    failed_mount(&fixture, &fixture.pod(), &mount_output("root", "/srv/slow", "mount.nfs: Connection timed out"));
    failed_mount(
        &fixture,
        &fixture.pod(),
        "Unable to attach or mount volumes: unmounted volumes=[export-slow], timed out",
    );

    let report = fixture.outside(&[]);
    report.only(&["export-mount", "no-leader", "server-unreachable"]);
    let mut causes = report.findings.iter().filter(|finding| finding["effectOf"].is_null());
    assert!(report.findings.len() == 3 && causes.all(|finding| finding["export"] == "slow"), "{report:#?}");
    let fix = text(&report.fault("export-mount", &["the slow export 127.0.0.1:/srv/slow"])["fix"]);
    let command = fix[fix.find("helm get").unwrap()..].replace("CHART", "charts/nfs-provisioner");

    let helm = kube_program("helm");
    let values = json!({"image": {"repository": "ours"}, "nfs": {"server": "127.0.0.1"}, "storageClass": {"create": false}, "extraExports": extras});
    let mut install = env.cluster.command(&helm);
    install.args(["install", &release]).arg(chart_dir()).args(["--namespace", &env.id, "--values=-"]);
    run_with_input(&mut install, &values.to_string()).ok();
    let kept =
        format!("helm get values {release} --namespace {} --output json | grep -c mountport={}", env.id, dead.port);
    paste(&env.cluster, &helm, &format!("{command}\n{kept}"));
    let upgraded = deployments(env).into_iter().find(|it| text(&it["metadata"]["name"]).starts_with(&release)).unwrap();
    let volumes = upgraded["spec"]["template"]["spec"]["volumes"].as_array().unwrap();
    assert_eq!(Vec::from_iter(volumes.iter().map(|volume| text(&volume["name"]))), ["export", "export-fast"]);
}
