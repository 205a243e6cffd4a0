//! `preflight`, on a stand-in for csi-driver-nfs.

use e2e::{
    Claim, FINALIZER, TestEnv, eventually, install_snapshot_crds, kube_program, merged, parse_yaml, path_of, text,
    until,
};
use serde_json::{Value, json};

use crate::{
    fixture::{DoctorFixture, paste},
    preflight::{deployments, preflight, warned},
};

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

fn driver(env: &TestEnv) -> String {
    format!("{}.nfs.csi.k8s.io", env.id)
}

/// Gives the Deployment's API path.
fn controller(env: &TestEnv, flags: &[&str]) -> String {
    let name = format!("--drivername={}", driver(env));
    let args = [&[name.as_str()], flags].concat();
    let labels = json!({"app": "csi-nfs-controller"});
    let pod = json!({"containers": [{"name": "nfs", "image": "registry.k8s.io/sig-storage/nfsplugin:v4.13.4", "args": args}]});
    path_of(&env.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "csi-nfs-controller", "namespace": env.id},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })))
}

fn class(env: &TestEnv, suffix: &str, parameters: Value) -> String {
    let name = format!("{}-{suffix}", env.id);
    let parameters = merged(json!({"server": "127.0.0.1", "share": env.export.server_path}), &parameters);
    env.class_with(json!({"metadata": {"name": name}, "provisioner": driver(env), "parameters": parameters}));
    name
}

/// A bound volume as the driver makes them.
fn volume(env: &TestEnv, class: &str, name: &str, directory: &str, on_delete: &str) -> Claim {
    let claim = env.claim_with(name, json!({"spec": {"storageClassName": class}}));
    let share = &env.export.server_path;
    let csi = json!({
        "driver": driver(env), "volumeHandle": format!("127.0.0.1#{}#{directory}#{name}#{on_delete}", &share[1..]),
        "volumeAttributes": {"server": "127.0.0.1", "share": share, "subdir": if directory.is_empty() { "/" } else { directory }},
    });
    let pv = json!({
        "metadata": {"annotations": {PROVISIONED_BY: driver(env)}, "finalizers": [FINALIZER]},
        "spec": {
            "storageClassName": class, "persistentVolumeReclaimPolicy": "Delete", "csi": csi,
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
        },
    });
    env.pv_with(&claim.pv_name(), "", pv);
    env.export.write(format!("{directory}/{name}").trim_start_matches('/'), name);
    claim
}

fn await_phase(env: &TestEnv, claim: &Claim, phase: &str) {
    until(&format!("the PV to be {phase}"), || {
        env.pv(&claim.pv_name()).is_some_and(|pv| pv["status"]["phase"] == phase)
    });
}

fn takeover(env: &TestEnv) -> Value {
    serde_json::from_str::<Value>(&preflight(env, &["-o", "json"])).unwrap()["drivers"][0].take()
}

/// The text that the report asks to save under this name.
fn file<'a>(printed: &'a str, name: &str) -> &'a str {
    printed.split_once(&format!("Save this as {name}:\n")).unwrap().1.split("\n\n").next().unwrap()
}

/// Runs a printed command, which gets the file that it names as its input.
fn follow(env: &TestEnv, printed: &str, command: &str) {
    let name = command.split(' ').find(|word| word.ends_with(".yaml"));
    let script = name
        .map_or(command.into(), |name| format!("{} <<'END'\n{}\nEND", command.replace(name, "-"), file(printed, name)));
    paste(&env.cluster, &kube_program("helm"), &script);
}

fn commands(printed: &str) -> Vec<&str> {
    let steps = printed.split("\n\n").filter(|paragraph| paragraph.starts_with("Step "));
    steps.flat_map(|step| step.lines().skip(1)).map(str::trim).collect()
}

#[test]
fn the_steps_disarm_its_controller_and_then_do_what_was_foretold() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    let _ours = fixture.start();
    let theirs = controller(env, &["--default-ondelete-policy=delete"]);
    let class = class(env, "csi", json!({"subDir": "${pvc.metadata.name}"}));
    let cases = [
        ("plain", "plain", "", "erased", "archived"),
        ("retained", "retained", "retain", "left", "left"),
        ("outer", "outer", "", "erased", "kept"),
        ("inner", "outer/inner", "archive", "archived", "kept"),
        ("whole", "", "", "erased", "kept"),
    ];
    let claims = cases.map(|(name, directory, on_delete, ..)| volume(env, &class, name, directory, on_delete));
    let released = volume(env, &class, "released", "released", "");
    claims.iter().chain([&released]).for_each(|claim| await_phase(env, claim, "Bound"));
    env.delete_claim(&released);
    await_phase(env, &released, "Released");

    let plan = takeover(env);
    assert!(plan["values"].is_null(), "the install that serves the share takes over: {plan:#}");
    for (claim, (.., today, after)) in claims.iter().zip(cases) {
        let row = plan["volumes"].as_array().unwrap().iter().find(|row| row["volume"] == claim.pv_name()).unwrap();
        assert_eq!((text(&row["today"]), text(&row["after"])), (today, after), "{row}");
    }
    let mut left: Vec<_> = claims[2..].iter().chain([&released]).map(Claim::pv_name).collect();
    left.sort();
    assert_eq!((warned(&plan, "not-adopted"), warned(&plan, "erases-share")), (left, vec![claims[4].pv_name()]));

    let printed = preflight(env, &[]);
    let late = volume(env, &class, "late", "late", "");
    let may_erase = |claim: &Claim| {
        let pv = env.pv(&claim.pv_name()).unwrap();
        pv["metadata"]["annotations"][PROVISIONED_BY] == driver(env)
            && pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    };
    for command in commands(&printed) {
        if command.contains(" replace ") || command.contains(" adopt ") {
            assert_eq!(env.api.get(&theirs).unwrap()["spec"]["replicas"], 0);
            assert!(!claims.iter().chain([&released, &late]).any(may_erase), "before {command}");
        }
        match command.strip_prefix("nfs-provisioner ") {
            Some(words) => drop(env.controller().run(&Vec::from_iter(words.split(' ').chain(["--yes"]))).ok()),
            None => follow(env, &printed, command),
        }
    }
    assert_eq!(env.bound(&env.claim_with("new", json!({"spec": {"storageClassName": class}}))).path, "new");
    claims[..2].iter().for_each(|claim| drop(env.bound(claim)));
    claims.iter().for_each(|claim| env.delete_claim(claim));
    for (claim, (name, .., after)) in claims.iter().zip(cases) {
        let has_pv = eventually("the reclaim", || {
            Some(env.pv(&claim.pv_name()).is_some()).filter(|has| *has == (after == "kept"))
        });
        let found = env.export.find(name);
        assert_eq!((found.len(), found[0].contains("archived-")), (1, after == "archived"), "{name}: {found:?}");
        assert!(!has_pv || !may_erase(claim));
    }
}

#[test]
fn the_values_serve_every_share_and_what_does_not_carry_over_is_named() {
    let env = &TestEnv::new();
    controller(env, &["--default-ondelete-policy=retain", "--mount-permissions=504"]);
    let share = |name: &str| format!("/srv/{}-{name}", env.id);
    class(env, "a", json!({"share": share("one/inner"), "csi.storage.k8s.io/provisioner-secret-name": "options"}));
    class(env, "b", json!({"share": share("one"), "ONDELETE": "delete", "mountPermissions": "0700"}));
    class(env, "c", json!({"share": share("two"), "onDelete": "Archive"}));
    let broken = class(env, "d", json!({"share": share("two"), "subDir": "${nothing}"}));
    install_snapshot_crds(&env.api);
    env.create(&json!({
        "apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotContent", "metadata": {"name": env.id},
        "spec": {"driver": driver(env), "source": {"snapshotHandle": "nas#srv#snapshot-1#snapshot-1#pvc-1"}},
    }));

    let printed = preflight(env, &[]);
    for words in
        ["tar-snapshots", "nas:/srv/snapshot-1/pvc-1.tar.gz", "names a Secret", &format!("StorageClass {broken}")]
    {
        assert!(printed.contains(words), "{words} in {printed}");
    }
    let classes = parse_yaml(file(&printed, "nfs-provisioner-classes.yaml"));
    let parameters = |share, on_delete, mode| json!({"server": "127.0.0.1", "share": share, "onDelete": on_delete, "mountPermissions": mode});
    let expected = [
        parameters(share("one/inner"), "retain", "0770"),
        parameters(share("one"), "retain", "0700"),
        parameters(share("two"), "archive", "0770"),
    ];
    assert_eq!(Vec::from_iter(classes.iter().map(|class| class["parameters"].clone())), expected);

    // No kubelet would end the wait.
    follow(env, &printed, commands(&printed)[0].strip_suffix(" --wait").unwrap());
    let ours = deployments(env).into_iter().find(|it| it["metadata"]["name"] != "csi-nfs-controller").unwrap();
    let variables = ours["spec"]["template"]["spec"]["containers"][0]["env"].to_string();
    for word in [&share("one"), &share("two"), text(&classes[0]["provisioner"])] {
        assert!(variables.contains(word), "{word} in {variables}");
    }
    let mut steps = commands(&printed).into_iter();
    follow(env, &printed, steps.find(|command| command.contains(" replace ")).unwrap());
    let made = env.api.get(&path_of(&classes[0])).unwrap();
    assert_eq!((&made["provisioner"], &made["parameters"]), (&classes[0]["provisioner"], &expected[0]));
    let again = takeover(env);
    assert!(again["values"].is_null() && again["classes"] == json!([]), "{again:#}");
}
