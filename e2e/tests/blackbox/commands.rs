//! How commands find the controller, and the habits that they share with kubectl. `tests/node/commands.rs` has `exec`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::steps::*;

#[test]
fn tables_fit_100_columns_and_have_class_age_and_totals() {
    let (env, _controller) = serving(json!({}));
    let namespace = env.namespace(&"n".repeat(50));
    let long = |last| format!("prometheus-{}-{last}", "kube-prometheus-stack-".repeat(8));
    let volume = env.filled(&env.claim_in(&namespace, &long(7), json!({})));
    let (_, archive) = env.archived(&env.claim_in(&namespace, &long(8), json!({})));
    env.export.write(&format!("{}/file", "stray".repeat(40)), "");
    let run = |arguments: &[&str]| env.controller().run(arguments).ok();

    let volumes = run(&["volumes", "--measure"]);
    // With the node plugin, the column KIND leaves less room for the name.
    let name_end = if env.driver.is_some() { "ack--7" } else { "stack--7" };
    assert_says(
        &volumes,
        &["CLASS", "AGE", "MEASURED", name_end, "archive", "Total: 1 volume", "of 1Mi requested", " free of "],
    );
    let archives = run(&["archives"]);
    assert_says(&archives, &[&env.id_of(&archive), &env.id, "stack--8", "Total: 1 archive, not measured"]);
    assert!(volumes.lines().chain(archives.lines()).all(|line| line.chars().count() <= 100), "{volumes}{archives}");

    assert_says(&run(&["-o", "wide", "-A", "volumes"]), &[&long(7), &env.export.on_server(&volume.path)]);
    for list in ["volumes", "archives"] {
        let json = env.controller().run(&["-n", &namespace, list, "-ojson"]).json();
        assert_eq!(parse_yaml(&run(&[list, "--namespace", &namespace, "-o", "yaml"])), [json]);
        let none = env.controller().run(&["--namespace=empty", list]);
        assert_eq!((&*none.stderr, &*none.stdout), (&*format!("No {list} found in empty namespace.\n"), ""));
        assert_eq!(env.controller().run(&[list, "-n", "empty", "-o", "json"]).json(), json!([]));
    }
}

#[test]
fn names_cannot_trick_a_terminal_and_need_not_be_text() {
    let (env, _controller) = serving(json!({}));
    let tricks = ["a\u{202e}b", "c\u{9b}d", "e\u{2066}f\u{2028}"];
    tricks.iter().for_each(|name| env.export.write(&format!("{name}/file"), ""));
    let latin = env.export.dir.join(OsStr::from_bytes(b"caf\xe9"));
    std::fs::create_dir(&latin).unwrap();
    std::fs::write(latin.join("file"), "x".repeat(1 << 20)).unwrap();

    for format in ["table", "wide", "json", "yaml"] {
        let listed = env.controller().run(&["volumes", "--measure", "-o", format]);
        assert_eq!(listed.stderr, "");
        assert!(listed.stdout.is_ascii(), "{:?}", listed.stdout);
        if format == "json" || format == "yaml" {
            let rows = &parse_yaml(&listed.stdout)[0];
            assert!(tricks.iter().all(|name| row(rows, "path", &env.export.on_server(name))["usedInodes"] == 2));
            assert!(row(rows, "path", &env.export.on_server(r"caf\xe9"))["usedBytes"].as_u64() >= Some(1 << 20));
        }
    }
}

#[test]
fn in_the_pod_a_command_asks_the_controller_and_reads_no_record_itself() {
    let (env, controller) = serving(json!({}));
    let (_, archive) = env.archived(&env.claim("data"));
    let list = || env.controller().after_mounting("mount -t tmpfs empty .").run(&["archives", "-o", "json"]).json();
    if has_user_namespaces() {
        assert_eq!(list()[0]["path"], env.export.on_server(&archive));
    }
    let version = env.controller().run(&["version", "-o", "json"]).json();
    assert_eq!(version["installs"][0]["version"], version["clientVersion"]);
    controller.terminate();
    assert_says(&env.controller().run(&["archives", "-o", "wide"]).ok(), &[&archive]);
}

#[test]
fn another_user_or_another_container_cannot_use_the_socket() {
    if !has_root() {
        return;
    }
    let env = with_class(json!({}));
    let controller = env.start();
    let (volume, archive) = env.archived(&env.claim("data"));
    let id = env.id_of(&archive);
    // The name of the socket that the controller has open.
    let send = |controller: &Controller, uid: &str, request: &Value| {
        let open = std::fs::read_dir(format!("/proc/{}/fd", controller.id())).unwrap();
        let open: Vec<_> = open.filter_map(|fd| std::fs::read_link(fd.ok()?.path()).ok()).collect();
        let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
        let mut names = sockets.lines().filter_map(|line| {
            let (inode, name) = line.split_once(" @")?;
            let inode = inode.rsplit(' ').next()?;
            open.contains(&format!("socket:[{inode}]").into()).then_some(name)
        });
        let script = r#"socket(S, 1, 1, 0); connect(S, pack("S", 1) . "\0$ARGV[0]") or die; $SIG{PIPE} = "IGNORE";
            syswrite(S, <STDIN>); print while <S>"#;
        let mut client = Command::new("setpriv");
        client.args(["--reuid", uid, "perl", "-e", script, names.next().expect("the socket")]);
        run_with_input(&mut client, &format!("{request}\n")).ok()
    };
    let change = json!({"DeleteArchives": {"ids": [id], "force": true}});
    let plan = send(&controller, "0", &json!({"Plan": change}));
    let planned: Value = serde_json::from_str(plan.lines().find(|line| line.contains("Planned")).unwrap()).unwrap();
    let key = &planned["Planned"]["key"];
    let request = json!({"Apply": {"change": change, "agreed": {text(&key["subject"]): key["facts"]}}});
    assert_says(&send(&controller, "1234", &request), &["Failed", "own user"]);
    assert_eq!(env.data_of(&volume), Archived);
    assert_says(&send(&controller, "0", &request), &["Done"]);
    controller.terminate();

    let contained = env.controller().under(&["unshare", "--pid", "--kill-child"]).start();
    contained.ready();
    assert_says(&env.controller().run(&["version"]).refused(), &["own container"]);
}

#[test]
fn from_a_workstation_it_says_why_it_cannot_reach_the_pod() {
    let env = TestEnv::new();
    let labels = json!({"app.kubernetes.io/name": "nfs-provisioner", "app": env.id});
    let container =
        json!({"name": "main", "image": "unused", "env": [{"name": "PROVISIONER_NAME", "value": env.provisioner}]});
    let metadata = json!({"name": "nfs", "namespace": env.id, "labels": labels});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    env.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}));
    let unset = ["NFS_SERVER", "NFS_PATH", "MOUNT_PATH", "LOCAL_EXPORT"];
    let tenant = unset.into_iter().fold(env.controller(), Launch::without);
    let administrator = tenant.clone().as_administrator();

    assert_says(&administrator.run(&["volumes"]).refused(), &[&format!("{}/nfs has no running pod", env.id), "doctor"]);
    let mistyped = administrator.run(&["archives", "--provisioner-name", "example.com/typo"]);
    assert_says(&mistyped.refused(), &["example.com/typo", &env.provisioner]);
    assert_says(&tenant.run(&["volumes"]).refused(), &["for administrators", "exec"]);

    let pods = format!("/api/v1/namespaces/{}/pods", env.id);
    let pod = eventually("the pod", || env.api.list(&pods).pop());
    let status = json!({"containerStatuses": [{"name": "main", "state": {"running": {}}}]});
    env.api.patch(&format!("{pods}/{}/status", text(&pod["metadata"]["name"])), &json!({"status": status}));
    let account = env.rbac.iter().find(|object| object["kind"] == "ServiceAccount").unwrap();
    let account = format!("--serviceaccount={}:{}", env.id, text(&account["metadata"]["name"]));
    let kubectl = |arguments: &[&str]| run(env.cluster.kubectl().args(["-n", &env.id, "create"]).args(arguments)).ok();
    kubectl(&["role", "viewer", "--verb=get,list", "--resource=pods,deployments"]);
    kubectl(&["rolebinding", "viewer", "--role=viewer", &account]);
    for command in [&["volumes"][..], &["archives"], &["recover"], &["archives", "delete", "0123456789ab"]] {
        let told =
            eventually("the role to count", || Some(tenant.run(command).refused()).filter(|it| it.contains("may not")));
        assert_says(&told, &["you may not exec", "pods/exec", &env.id]);
    }
}

#[test]
fn it_runs_as_a_plugin_of_kubectl() {
    let env = TestEnv::new();
    let folder = scratch_dir("plugins");
    std::os::unix::fs::symlink(provisioner_program(), folder.join("kubectl-nfs")).unwrap();
    let kubectl = |arguments: &[&str]| run(env.cluster.kubectl().env("PATH", &folder).arg("nfs").args(arguments));
    assert_says(&kubectl(&["version", "--client"]).ok(), &["Client Version: "]);
    assert_says(&kubectl(&["archives", "delete", "--help"]).ok(), &["Usage: kubectl nfs archives delete"]);
    assert_says(&kubectl(&[]).refused(), &["Usage: kubectl nfs", "volumes"]);
    assert_eq!(kubectl(&["completion", "zsh"]).ok(), kubectl(&["completions", "zsh"]).ok());
}
