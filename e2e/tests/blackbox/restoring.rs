//! `restore`, and with it the cut-over that `move` also ends in.

use std::fs;

use crate::steps::*;

/// A volume whose file says "new", and a snapshot in which it says "old".
struct Scene {
    env: TestEnv,
    proxy: Proxy,
    faults: FaultServer,
    controller: Controller,
    volume: Volume,
    id: String,
}

impl Scene {
    fn new(parameters: Value) -> Self {
        let env = with_class(parameters);
        let (proxy, faults) = (Proxy::start(&env.cluster), FaultServer::start());
        let controller = env.controller().via(&proxy).with_faults(&faults).start();
        let volume = env.bound(&env.claim("data"));
        env.record(&volume, "live");
        env.export.write(&volume.file("file"), "old");
        let id = env.snapshot(&volume);
        env.export.write(&volume.file("file"), "new");
        Self { env, proxy, faults, controller, volume, id }
    }

    fn command(&self, flags: &[&str]) -> Launch<'_> {
        let arguments = ["restore", "data", "-n", &self.env.id, "--from", &self.id, "--yes"];
        self.env.controller().as_administrator().args(&arguments).args(flags)
    }

    fn content(&self) -> String {
        self.env.export.read(&self.volume.file("file")).unwrap_or_default()
    }

    /// Starts a restore, and waits until it has evicted the pod whose path this gives.
    fn draining(&self, flags: &[&str]) -> (Controller, String) {
        let pod = self.env.pod_using("db-0", &self.volume.claim, json!({}));
        let command = self.command(flags).args(&["--restart"]).spawn();
        self.env.evicted(&pod);
        (command, pod)
    }

    /// The claim is Bound on what it held, and nothing of the restore is left.
    #[track_caller]
    fn assert_undone(&self) {
        let env = &self.env;
        assert_eq!(source_of(&env.bound(&self.volume.claim).pv), source_of(&self.volume.pv));
        until("the copy and the intent to be gone", || {
            env.export.tree().keys().all(|path| {
                !path.contains("provisioner-copy-")
                    && !path.contains(".json.new")
                    && Some(path) != self.intent().as_ref()
            })
        });
        assert_eq!(self.content(), "new");
        assert!(env.export.names("").iter().all(|name| !name.starts_with("archived-")));
    }

    fn intent(&self) -> Option<String> {
        let path = format!(".nfs-provisioner-cut-overs/{}/{}.json", self.env.cluster.id(), self.volume.name);
        self.env.export.has(&path).then_some(path)
    }

    #[track_caller]
    fn assert_refused(&self, launch: &Launch, words: &[&str]) {
        let writes = self.faults.writes().len();
        assert_says(&launch.run(&[]).refused(), words);
        assert_eq!(text(&self.env.pv(&self.volume.name).unwrap()["metadata"]["uid"]), self.volume.uid);
        assert!(self.faults.writes()[writes..].iter().all(FsWrite::is_of_records));
    }
}

#[test]
fn a_claim_gets_a_snapshot_and_then_its_own_data_back_and_is_never_edited() {
    let scene = Scene::new(json!({"onDelete": "delete", "pathPattern": BY_NAMESPACE_AND_NAME}));
    let Scene { env, volume, .. } = &scene;
    let own = json!({"metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}, "spec": {"mountOptions": ["hard"]}});
    let before = env.api.patch(&volume.api_path(), &own);
    let claim = env.api.get(&volume.claim.api_path()).unwrap();
    assert_says(&scene.command(&["--dry-run"]).run(&[]).ok(), &["a copy of the snapshot", "becomes an archive"]);
    assert_eq!(scene.content(), "new");

    let said = scene.command(&[]).run(&[]).ok();
    assert_eq!(scene.content(), "old");
    let after = env.volume_of(&volume.claim).expect("the claim is Bound when the command ends");
    assert_ne!(after.uid, volume.uid);
    let mut before = before;
    if let Some(handle) = before.pointer_mut("/spec/csi/volumeHandle") {
        assert_ne!(handle, &after.pv["spec"]["csi"]["volumeHandle"]);
        *handle = after.pv["spec"]["csi"]["volumeHandle"].clone();
    }
    for part in ["/metadata/labels", "/metadata/annotations", "/metadata/finalizers", "/spec"] {
        assert_eq!(after.pv.pointer(part), before.pointer(part), "{part}");
    }
    let now = env.api.get(&volume.claim.api_path()).unwrap();
    assert_eq!((&now["metadata"]["uid"], &now["spec"]), (&claim["metadata"]["uid"], &claim["spec"]));
    let archive = env.controller().run(&["archives", "-o", "json"]).json()[0].take();
    assert!(
        archive["claim"] == "data" && archive["volume"] != volume.name && said.contains(text(&archive["id"])),
        "{archive}"
    );
    env.event(&volume.claim.uid, "CutOverSucceeded", &[&scene.id, text(&archive["id"])]);

    env.controller().run(&["restore", "data", "--from", text(&archive["id"]), "-y"]).ok();
    assert_eq!((scene.content(), scene.intent()), ("new".into(), None));
    // That archive is not the volume's last, so the snapshots stay.
    env.controller().run(&["archives", "delete", text(&archive["id"]), "-y"]).ok();
    assert_eq!(env.snapshots().len(), 1);
    let last = env.bound(&volume.claim);
    until("the record to be the new PV's", || env.record(&last, "live")["pvUid"] == last.uid);
    env.reclaim(&last);
    assert!(!env.export.has(&volume.path) && env.export.find("new").is_empty());
}

#[test]
fn a_claim_whose_directory_is_gone_gets_one_again() {
    let scene = Scene::new(json!({}));
    fs::remove_dir_all(scene.env.export.path(&scene.volume.path)).unwrap();
    assert!(!scene.command(&[]).run(&[]).ok().contains("archive"));
    assert_eq!(scene.content(), "old");
}

#[test]
fn a_claim_from_a_backup_of_the_cluster_gets_its_archive_with_a_record_and_its_snapshots() {
    let scene = Scene::new(json!({}));
    let Scene { env, volume, .. } = &scene;
    env.reclaim(volume);
    let archive = env.id_of(&format!("archived-{}", volume.path));
    let fresh = json!({"metadata": {"uid": null, "resourceVersion": null}, "spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
    env.create(&merged(volume.pv.clone(), &fresh));
    let back = env.bound(&env.claim_with("data", json!({"spec": {"volumeName": volume.name}})));
    env.controller().run(&["restore", "data", "--from", &archive, "-y"]).ok();
    assert_eq!(scene.content(), "new");
    env.record(&back, "live");
    let archive = env.controller().run(&["archives", "-o", "json"]).json()[0]["id"].take();
    env.controller().run(&["archives", "delete", text(&archive), "-y"]).ok();
    stays(A_WHILE, "the snapshot stays", || env.snapshots().len() == 1);
}

#[test]
fn snapshots_follow_the_data_of_an_archive_into_a_later_claim() {
    let scene = Scene::new(json!({}));
    let Scene { env, volume, .. } = &scene;
    env.reclaim(volume);
    let archive = env.id_of(&format!("archived-{}", volume.path));
    let later = env.bound(&env.claim("data"));
    env.controller().run(&["restore", "data", "--from", &archive, "-y"]).ok();
    env.controller().run(&["archives", "delete", &archive, "-y"]).ok();
    stays(A_WHILE, "the snapshot stays", || env.snapshots().len() == 1);
    assert_eq!(env.snapshots()[0]["volume"], later.name);
}

#[test]
fn bad_input_is_refused_before_anything_changes() {
    let scene = Scene::new(json!({}));
    let Scene { env, volume, .. } = &scene;
    let stranger = env.filled(&env.claim_in(&env.namespace("other"), "data", json!({})));
    for id in ["0123456789ab", &env.snapshot(&stranger)] {
        let launch = env.controller().args(&["restore", "data", "--from", id, "--yes"]);
        scene.assert_refused(&launch, &["has no snapshot or recorded archive", "snapshots -n"]);
    }
    scene.assert_refused(
        &env.controller().args(&["restore", "data", "--from", "yesterday"]),
        &["12 hexadecimal digits"],
    );
    scene.assert_refused(&env.controller().args(&["restore", "data", "--from", &scene.id]), &["--yes"]);
    scene.assert_refused(&scene.command(&["--timeout", "5"]), &["with its unit"]);

    let job = json!([{"apiVersion": "e2e.test/v1", "kind": "Job", "name": "job", "uid": "none", "controller": true}]);
    let pods = [
        ("managed", json!({}), &[][..], "--restart"),
        ("bare", json!({"ownerReferences": null}), &["--restart"], "no controller"),
        ("job", json!({"ownerReferences": job}), &["--restart"], "Job"),
    ];
    for (name, metadata, flags, cause) in pods {
        let pod = env.pod_using(name, &volume.claim, json!({"metadata": metadata}));
        scene.assert_refused(&scene.command(flags), &[name, cause]);
        env.api.patch(&format!("{pod}/status"), &json!({"status": {"phase": "Succeeded"}}));
    }

    let owner = |owners| env.api.patch(&volume.claim.api_path(), &json!({"metadata": {"ownerReferences": owners}}));
    owner(json!([{"apiVersion": "e2e.test/v1", "kind": "Pod", "name": "pod", "uid": "none", "controller": true}]));
    scene.assert_refused(&scene.command(&[]), &["ephemeral"]);
    owner(Value::Null);
    let finalizers = |list| env.api.patch(&volume.api_path(), &json!({"metadata": {"finalizers": list}}));
    finalizers(json!([FINALIZER, "example.com/backup"]));
    scene.assert_refused(&scene.command(&[]), &["example.com/backup"]);
    finalizers(json!([FINALIZER]));
    scene
        .proxy
        .intercept(|request, _| if request.path.contains("dryRun") { Verdict::Fail(422) } else { Verdict::Pass });
    scene.assert_refused(&scene.command(&[]), &["as a dry run shows"]);
    scene.proxy.intercept(|request, _| if request.resource() == "pods" { Verdict::Fail(403) } else { Verdict::Pass });
    scene.assert_refused(&scene.command(&[]), &["cannot list the pods", "ClusterRole"]);
    scene.proxy.intercept(|_, _| Verdict::Pass);
    env.bound(&env.claim("still-served"));
}

#[test]
fn a_directory_that_two_claims_have_is_not_restored() {
    let scene = Scene::new(json!({"pathPattern": BY_ANNOTATION}));
    let other = scene.env.bound(&scene.env.claim_at("other", &scene.volume.file("inner")));
    scene.env.record(&other, "live");
    scene.assert_refused(&scene.command(&[]), &["overlaps", &other.name, "restore-from"]);
}

#[test]
fn pods_are_evicted_with_the_callers_rights_and_waited_for() {
    let scene = Scene::new(json!({}));
    let Scene { env, volume, .. } = &scene;
    let pod = env.pod_using("db-0", &volume.claim, json!({}));
    let unprivileged = env.controller().args(&["restore", "data", "--from", &scene.id, "--yes", "--restart"]);
    scene.assert_refused(&unprivileged, &["pods/eviction"]);
    let command = scene.command(&["--restart"]).spawn();
    env.evicted(&pod);
    env.event(&volume.claim.uid, "CutOverStarted", &["Lost", "safe"]);
    stays(A_WHILE, "the pod has its directory", || env.pv(&volume.name).is_none() && scene.content() == "new");
    assert_eq!(env.record(volume, "live")["pvUid"], volume.uid);
    env.export.write(&volume.file("file"), "last");
    env.end_pod(&pod);
    assert!(command.exited().success(), "{}", command.log());
    assert_eq!(scene.content(), "old");
    assert!(env.export.find("last")[0].starts_with("archived-"));
}

#[test]
fn a_disruption_budget_is_obeyed() {
    let scene = Scene::new(json!({}));
    let Scene { env, volume, .. } = &scene;
    let pod = env.pod_using("db-0", &volume.claim, json!({}));
    let budget = path_of(&env.create(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "strict", "namespace": env.id},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "user"}}},
    })));
    let set_minimum = move |api: &Api, minimum: u32| {
        api.patch(&budget, &json!({"spec": {"minAvailable": minimum}}));
        until("the budget's status", || {
            let budget = api.get(&budget).unwrap();
            budget["status"]["observedGeneration"] == budget["metadata"]["generation"]
                && budget["status"]["disruptionsAllowed"] == 1 - minimum
        });
    };
    set_minimum(&env.api, 1);
    scene.assert_refused(&scene.command(&["--restart"]), &["strict", "lets 0 go"]);

    // It may also come to refuse after the PV has gone.
    set_minimum(&env.api, 0);
    let gate = scene.proxy.hold(|request, _| request.method == "DELETE");
    let command = scene.command(&["--restart", "--timeout", "3s"]).spawn();
    gate.reached();
    set_minimum(&env.api, 1);
    gate.open();
    assert!(!command.exited().success());
    assert_says(&command.log(), &["not evicted yet", "db-0 had not ended after 3s"]);
    scene.assert_undone();
    assert!(env.api.get(&pod).unwrap()["metadata"]["deletionTimestamp"].is_null());
    env.event(&volume.claim.uid, "CutOverFailed", &["undone"]);
}

#[test]
fn a_command_that_dies_before_it_has_evicted_leaves_the_old_data() {
    let scene = Scene::new(json!({}));
    scene.env.pod_using("db-0", &scene.volume.claim, json!({}));
    let gate = scene.proxy.hold(|request, _| request.method == "DELETE");
    let command = scene.command(&["--restart"]).spawn();
    gate.reached();
    command.kill();
    gate.open();
    scene.env.rebound(&scene.volume);
    scene.assert_undone();
}

#[test]
fn a_command_that_dies_after_it_has_evicted_leaves_the_whole_new_data() {
    let scene = Scene::new(json!({}));
    let (command, pod) = scene.draining(&[]);
    command.kill();
    scene.env.end_pod(&pod);
    scene.env.rebound(&scene.volume);
    assert_eq!(scene.content(), "old");
}

#[test]
fn a_command_that_dies_in_mid_copy_leaves_nothing() {
    let scene = Scene::new(json!({}));
    let gate = scene.faults.hold(|write| write.operation == "utimes");
    let command = scene.command(&[]).spawn();
    gate.reached();
    assert_says(&scene.command(&[]).run(&[]).refused(), &["another restore, move or adoption"]);
    assert_says(
        &scene.env.controller().run(&["snapshots", "delete", &scene.id, "-y"]).refused(),
        &["waits for a copy"],
    );
    command.kill();
    stays(A_WHILE, "the PV stays", || scene.env.pv(&scene.volume.name).is_some());
    gate.open();
    scene.assert_undone();
}

#[test]
fn a_leader_that_is_asked_to_stop_undoes_the_cut_over_first() {
    let scene = Scene::new(json!({}));
    let (_command, _pod) = scene.draining(&[]);
    assert!(scene.controller.terminate().success());
    assert!(scene.env.pv(&scene.volume.name).is_some());
    scene.assert_undone();
}

#[test]
fn after_a_killed_leader_the_intents_pv_can_be_applied_by_hand() {
    for is_renamed in [false, true] {
        let scene = Scene::new(json!({}));
        let Scene { env, volume, .. } = &scene;
        let gate = scene.faults.hold(|write| {
            write.phase == Phase::After
                && write.operation == "rename"
                && write.path.starts_with(".nfs-provisioner-copy")
        });
        let (_command, pod) = scene.draining(&[]);
        if is_renamed {
            env.end_pod(&pod);
            gate.reached();
        }
        scene.controller.kill();
        let intent = env.export.path(&scene.intent().unwrap());
        run(env.cluster.command(&kube_program("kubectl")).args(["apply", "-f"]).arg(intent)).ok();
        env.rebound(volume);
        env.export.write(&volume.file("written-since"), "");

        // The next leader takes nothing away from the pods.
        let _controller = env.start();
        until("the intent to be gone", || scene.intent().is_none());
        assert!(env.export.has(&volume.file("written-since")));
        assert_eq!(scene.content(), if is_renamed { "old" } else { "new" });
        let archives = env.controller().run(&["archives", "-o", "json"]).json();
        assert_eq!(archives[0]["recorded"] == true, is_renamed, "{archives}");
    }
}

#[test]
fn a_pv_that_somebody_else_makes_meanwhile_ends_the_cut_over() {
    let scene = Scene::new(json!({}));
    let (command, _pod) = scene.draining(&[]);
    let from_git = merged(scene.volume.pv.clone(), &json!({"metadata": {"uid": null, "resourceVersion": null}}));
    scene.env.api.create(&from_git);
    assert!(!command.exited().success());
    assert_says(&command.log(), &["somebody else has made the PV", "GitOps"]);
    scene.assert_undone();
}

#[test]
fn a_claim_or_its_namespace_that_is_deleted_in_mid_cut_over_leaves_its_own_data_as_an_archive() {
    for whole_namespace in [false, true] {
        let scene = Scene::new(json!({"onDelete": "delete"}));
        let Scene { env, .. } = &scene;
        let namespace = env.namespace("doomed");
        let volume = env.filled(&env.claim_in(&namespace, "data", json!({})));
        let id = env.snapshot(&volume);
        env.export.write(&volume.file("later"), "later");
        let pod = env.pod_using("db-0", &volume.claim, json!({}));
        let arguments = ["restore", "data", "-n", &namespace, "--from", &id, "--yes", "--restart"];
        let command = env.controller().as_administrator().args(&arguments).spawn();
        env.evicted(&pod);
        env.api.delete(&if whole_namespace {
            format!("/api/v1/namespaces/{namespace}")
        } else {
            volume.claim.api_path()
        });
        // Kubernetes deletes a namespace's claims only after its pods, so there the restore may still get through.
        if !whole_namespace {
            assert!(!command.exited().success());
            assert_says(&command.log(), &["has been deleted"]);
        }
        env.end_pod(&pod);
        command.exited();
        until("the claim to be gone", || env.api.get(&volume.claim.api_path()).is_none());
        env.gone(&volume);
        until(
            "the claim's own data to be an archive",
            || matches!(&env.export.find("later")[..], [only] if only.starts_with(&format!("archived-{}", volume.path))),
        );
    }
}

#[test]
fn a_forged_intent_makes_no_pv() {
    let env = with_class(json!({}));
    let name = format!("{}-forged", env.id);
    let pv = json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": env.provisioner}},
        "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "hostPath": {"path": env.export.dir}},
    });
    let cut_over = json!({
        "version": 1, "provisioner": env.provisioner, "purpose": "", "stage": "committed", "records": [], "volumes": [{"uid": "", "new": pv}],
    });
    let file = format!(".nfs-provisioner-cut-overs/{}/{name}.json", env.cluster.id());
    env.export.write(&file, &json!({"items": [pv], "cutOver": cut_over}).to_string());
    env.start().logged(&["cannot finish or undo a cut-over", "on none of this install's exports"]);
    assert!(env.pv(&name).is_none() && env.export.has(&file));
}
