//! `extraExports`, and the classes that choose one.

use e2e::{TestEnv, chart_dir, run, text};
use serde_json::{Value, json};

use crate::release::Release;
use crate::rendered::{Rendered, assert_has, file_with, name_of, template, variables_of};

const SEVERAL: &str = "
csi: {enabled: true}
nfs: {path: /srv, mountOptions: [hard]}
extraExports:
  - {name: fast, server: ' SSD.test:/fast/', serverAliases: 'a.test, b.test', mountOptions: nfsvers=4.2}
  - {name: old, path: 'nfs://nas.test/srv/old', draining: 'Yes'}
  - {name: down, server: down.test, path: /a, mounted: 'false'}
  - {name: gone, server: nas.test, path: /, lost: true, mounted: true}
extraStorageClasses:
  - {name: fast, export: ' Fast'}
  - {name: own, export: fast, mountOptions: [noatime]}
  - {name: old, export: old}
  - {name: down, export: down}";

#[test]
fn each_reaches_both_programs_and_is_mounted_unless_it_is_dead() {
    assert!(!Rendered::with("").variables().contains_key("EXTRA_EXPORTS"));
    let rendered = Rendered::with(SEVERAL);
    let list = rendered.variables()["EXTRA_EXPORTS"];
    assert_eq!(variables_of(rendered.one("DaemonSet"))["EXTRA_EXPORTS"], list);
    let expected = json!([
        {"name": "fast", "server": "ssd.test", "path": "/fast", "serverAliases": ["a.test", "b.test"],
            "mountPath": "/persistentvolumes-fast", "lost": false, "draining": false},
        {"name": "old", "server": "nas.test", "path": "/srv/old", "serverAliases": [],
            "mountPath": "/persistentvolumes-old", "lost": false, "draining": true},
        {"name": "down", "server": "down.test", "path": "/a", "serverAliases": [], "lost": false, "draining": false},
        {"name": "gone", "server": "nas.test", "path": "/", "serverAliases": [], "lost": true, "draining": false},
    ]);
    assert_eq!(serde_json::from_str::<Value>(list).unwrap(), expected);

    let (pod, roots) = (rendered.pod(), rendered.all("PersistentVolume"));
    assert_eq!([roots.len(), pod["volumes"].as_array().unwrap().len()], [3, 3]);
    let root = name_of(roots[1]);
    assert_has(root, &["-export-fast-"]);
    assert_eq!(name_of(rendered.all("PersistentVolumeClaim")[1]), root);
    assert_eq!(roots[1]["spec"]["nfs"], json!({"server": "ssd.test", "path": "/fast"}));
    assert_eq!(roots[1]["spec"]["mountOptions"], json!(["nfsvers=4.2"]));
    assert_eq!(pod["volumes"][1], json!({"name": "export-fast", "persistentVolumeClaim": {"claimName": root}}));
    let mount = json!({"name": "export-fast", "mountPath": "/persistentvolumes-fast"});
    assert_eq!(pod["containers"][0]["volumeMounts"][1], mount);
}

#[test]
fn a_class_takes_its_exports_options_and_is_tested_only_if_that_serves() {
    let rendered = Rendered::of(template(SEVERAL, &["--no-hooks=false"]));
    let ways = |is_test: bool, export: &str| -> Value {
        let classes = rendered.all("StorageClass").into_iter();
        let classes = classes.filter(|class| name_of(class).contains("-test") == is_test);
        classes.map(|class| json!([class.pointer(export), class["mountOptions"]])).collect()
    };
    assert_eq!(
        ways(false, "/metadata/annotations/nfs-provisioner~1export"),
        json!([[null, ["hard"]], ["fast", ["nfsvers=4.2"]], ["fast", ["noatime"]], ["old", null], ["down", null]])
    );
    assert_eq!(
        ways(true, "/parameters/export"),
        json!([[null, ["hard"]], ["fast", ["nfsvers=4.2"]], ["fast", ["noatime"]]])
    );
}

#[test]
fn a_mistake_is_refused_by_name() {
    let many: Vec<_> = (0..15).map(|index| format!("{{name: e{index}, server: 'a:/{index}'}}")).collect();
    for (exports, words) in [
        ("{server: a, path: /a}", "name: mine"),
        ("{name: Fast, server: 'a:/a'}", "extraExports[0].name"),
        (&format!("{{name: {}, server: 'a:/a'}}", "a".repeat(41)), "at most 40"),
        ("{name: former, server: 'a:/a'}", "choose another name"),
        ("{name: a, path: /a}", "extraExports[0].server is required"),
        ("{name: a, server: a}", "extraExports[0].path"),
        ("{name: a, server: 'a:/a', draining: soon}", "extraExports[0].draining"),
        ("{name: a, sevrer: a}", "Did you mean extraExports[0].server? (The flag below drops every extra export.)"),
        ("{name: a, server: 'a:/a'}, {name: a, server: 'b:/b'}", "repeats the name \"a\""),
        ("{name: a, server: 'a:/a', lost: true}, {name: b, server: 'b:/a/', serverAliases: A.}", "the export a too"),
        ("{name: a, server: 'nas.test:/nfs-storage/a'}", "inside the other"),
        ("{name: a, server: 'nas.test:/', mounted: false}", "inside the other"),
        (&many.join(", "), "at most 14"),
    ] {
        assert_has(&template(&format!("extraExports: [{exports}]"), &[]).refused(), &[words]);
    }
    template(&format!("extraExports: [{}]", many[1..].join(", ")), &[]).ok();
    for class in ["{export: fast}", "{annotations: {nfs-provisioner/export: fast}}"] {
        let refusal = template(&format!("storageClass: {class}"), &[]).refused();
        assert_has(&refusal, &["storageClass.export is \"fast\"", "one of default,"]);
    }
}

#[test]
fn a_class_can_leave_an_export_which_then_stays_until_its_volumes_have_gone() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    let export = "extraExports[0].name=old,extraExports[0].server=old.test:/old";
    release.install(&format!("csi.enabled=true,storageClass.export=old,{export}")).ok();
    let driver = variables_of(&release.deployment())["CSI_DRIVER_NAME"].to_owned();
    let attributes = json!({"server": "old.test", "share": "/old", "subDir": "data"});
    let source = json!({"driver": driver, "volumeHandle": "handle", "volumeAttributes": attributes});
    let csi = env.pv_with(&env.id, "", json!({"spec": {"csi": source}}));
    let annotations = json!({"pv.kubernetes.io/provisioned-by": release.class()["provisioner"]});
    let nfs = json!({"server": "old.test", "path": "/old/a"});
    env.pv_with(&format!("{}-a", env.id), "a", json!({"metadata": {"annotations": annotations}, "spec": {"nfs": nfs}}));

    let draining = format!("{export},extraExports[0].draining=true");
    let notes = release.upgrade(&draining, &[]).ok();
    assert_has(&notes, &["leaving old.test:/old", "move -A --archives", "--status --export old", "stay Pending"]);
    let notes = release.upgrade("storageClass.export=default", &[]).ok();
    assert!(!notes.contains("WARNING"), "{notes}");

    let none = file_with("extraExports: []");
    let drop_it =
        || run(release.helm("upgrade").arg(chart_dir()).arg("--reset-then-reuse-values").arg("-f").arg(&none));
    assert_has(&drop_it().refused(), &["old.test:/old", "could no longer be mounted"]);
    env.api.delete(&e2e::path_of(&csi));
    e2e::until("the PV to be gone", || env.pv(&env.id).is_none());
    assert_has(&drop_it().ok(), &["1 PV on old.test"]);
}

#[test]
fn the_binary_reads_the_list_and_serves_a_class_on_its_export() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    let values = [
        "storageClass.export=fast,extraExports[0].name=fast,extraExports[0].server=localhost:/fast",
        "extraExports[1].name=gone,extraExports[1].server=localhost:/fast/gone,extraExports[1].lost=true",
        "nfs.former.path=/former,nfs.former.lost=true",
    ];
    release.install(&values.join(",")).ok();
    let folder = e2e::scratch_dir("fast");
    let list = variables_of(&release.deployment())["EXTRA_EXPORTS"].to_owned();
    let list = list.replace("/persistentvolumes-fast", folder.to_str().unwrap());
    let _controller = release.controller().env("EXTRA_EXPORTS", list).env("LOCAL_EXPORT", "true").start();

    env.claim("data");
    let path = format!("/api/v1/namespaces/{}/persistentvolumeclaims/data", env.id);
    let pv = e2e::eventually("the claim's PV", || env.pv(env.api.get(&path)?["spec"]["volumeName"].as_str()?));
    assert_eq!(pv["spec"]["nfs"]["server"], "localhost");
    assert!(folder.join(text(&pv["spec"]["nfs"]["path"]).strip_prefix("/fast/").unwrap()).is_dir());
}
