//! One install that serves several exports.

use crate::steps::*;

/// An install that serves the export `fast` beside its default one, and has a class for each.
pub struct Several {
    pub env: TestEnv,
    pub fast: Export,
    /// The patch that puts a claim in the class of `fast`.
    pub on_fast: Value,
    pub faults: FaultServer,
    pub controller: Controller,
}

impl Several {
    pub fn new(parameters: Value) -> Self {
        Self::with(TestEnv::new(), parameters)
    }

    pub fn with(env: TestEnv, parameters: Value) -> Self {
        env.class(parameters.clone());
        let on_fast = env.other_class("fast", merged(parameters, &json!({"export": "fast"})));
        let (fast, faults) = (env.extra_export("fast"), FaultServer::start());
        let controller = env.controller().beside(&[("fast", &fast)]).with_faults(&faults).start();
        Self { env, fast, on_fast, faults, controller }
    }

    pub fn launch(&self) -> Launch<'_> {
        self.env.controller().beside(&[("fast", &self.fast)])
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.launch().run(arguments)
    }

    pub fn list(&self, what: &str) -> Value {
        self.run(&[what, "-o", "json"]).json()
    }

    /// Starts the controller again, with these changes to the settings of `fast`.
    pub fn restart(&mut self, patch: Value) {
        self.controller.kill();
        let fast = merged(self.fast.as_extra("fast"), &patch);
        self.controller = self.env.controller().with_extra_exports([fast]).with_faults(&self.faults).start();
    }

    pub fn claim_on_fast(&self, name: &str, patch: Value) -> Claim {
        self.env.claim_with(name, merged(patch, &self.on_fast))
    }

    /// As `Steps::volume`.
    pub fn volume_on_fast(&self, name: &str) -> Volume {
        let volume = self.env.bound(&self.claim_on_fast(name, json!({})));
        self.fast.write(&volume.file(&volume.name), &volume.name);
        volume
    }

    /// Waits until the claim is Bound.
    #[track_caller]
    pub fn is_on_fast(&self, claim: &Claim) -> bool {
        text(&source_of(&self.env.bound(claim).pv)["path"]).starts_with(&self.fast.server_path)
    }
}

#[test]
fn a_class_chooses_its_export_where_its_volumes_then_live_and_end() {
    let several = Several::new(json!({"pathPattern": BY_NAME}));
    let Several { env, fast, .. } = &several;
    let (plain, quick) = (env.volume("plain"), several.volume_on_fast("quick"));
    let by_share = json!({"server": "127.0.0.1", "share": fast.on_server("team"), "subDir": "${pvc.metadata.name}"});
    env.bound(&env.claim_with("shared", env.other_class("share", by_share)));
    env.annotate_class("export", " Fast ");
    let typed = env.bound(&env.claim("typed"));
    assert_eq!(source_of(&typed.pv)["path"], fast.on_server("typed"));
    assert_eq!([env.export.names(""), fast.names("")], [vec!["plain"], vec!["quick", "team", "typed"]]);
    assert_eq!(fast.names("team"), ["shared"]);

    let volumes = several.list("volumes");
    assert_eq!(["plain", "quick"].map(|claim| text(&row(&volumes, "claim", claim)["exportName"])), ["default", "fast"]);
    assert_eq!(several.run(&["volumes", "--export", "default", "-o", "json"]).json().as_array().unwrap().len(), 1);
    assert_says(&several.run(&["volumes", "--export", "slow"]).refused(), &["no export named", "default, fast"]);
    let id = env.snapshot(&quick);
    let copy = env.claim_with("copy", merged(restoring(&id), &env.other_class("plain", json!({}))));
    assert!(env.export.has(&env.bound(&copy).file(&quick.name)));
    assert_eq!(several.list("snapshots")[0]["exportName"], "fast");

    [&plain, &quick].iter().for_each(|volume| env.reclaim(volume));
    assert_eq!(env.data_of(&plain), Archived);
    assert_eq!(fast.find(&quick.name).iter().filter(|it| it.starts_with("archived-quick")).count(), 1);
    for export in ["default", "fast"] {
        until("its archive to be counted", || several.controller.metric("archives", &[("export", export)]) == Some(1.));
    }
    // Its class now names the other export.
    let undeleted = env.claim_with("plain", restoring("plain"));
    assert!(!several.is_on_fast(&undeleted));
    assert_eq!(env.data_of(&plain), InPlace);
}

#[test]
fn one_path_on_two_exports_is_two_volumes_with_two_groups() {
    let several = Several::new(json!({"pathPattern": BY_ANNOTATION, "onDelete": "delete"}));
    let Several { env, fast, .. } = &several;
    let at = annotations(json!({"dir": "same"}));
    let kept = env.filled(&env.claim_with("kept", at.clone()));
    let other = env.namespace("other");
    let erased = env.bound(&env.claim_in(&other, "erased", merged(at, &several.on_fast)));
    fast.write("same/file", "");
    env.reclaim(&erased);
    assert_eq!((env.data_of(&kept), fast.names("")), (InPlace, vec![]));

    if !has_root() {
        return;
    }
    several.controller.terminate();
    let _controller = several.launch().as_owner_of_all().start();
    let [here, there] = ["default", "fast"].map(|export| {
        env.other_class(&format!("gid-{export}"), json!({"export": export, "gidMin": "1", "gidMax": "1"}))
    });
    env.bound(&env.claim_with("first", here));
    env.refused(&env.claim_with("second", there), &["group"]);
}

#[test]
fn bad_exports_get_one_clear_line() {
    let env = TestEnv::new();
    let fast = env.extra_export("fast");
    let at = |path: &str| merged(fast.as_extra("other"), &json!({"path": path}));
    let cases: [(_, &[&str]); 6] = [
        (vec![at(&format!("{}/", env.export.server_path))], &["two names for one export"]),
        (vec![at(&env.export.on_server("inner"))], &["lies inside", "share"]),
        (vec![fast.as_extra("fast"), at(&fast.on_server("inner"))], &["lies inside", "fast"]),
        (vec![fast.as_extra("other"), at("/srv/elsewhere")], &["two exports have the name other"]),
        (vec![fast.as_extra("default")], &["two exports have the name default"]),
        (vec![json!({"name": "fast", "sever": "nas"})], &["EXTRA_EXPORTS", "sever"]),
    ];
    for (items, words) in cases {
        let said = env.controller().with_extra_exports(items).run(&[]).refused();
        assert_says(&said, words);
        assert_eq!(said.trim().lines().count(), 1, "{said}");
    }

    env.class(json!({"export": "slow"}));
    // Their addresses do not show that they are one directory.
    let twin = merged(fast.as_extra("twin"), &json!({"mountPath": env.export.dir}));
    let controller = env.controller().with_extra_exports([twin]).start();
    env.refused(&env.claim("lost"), &["no export named \"slow\"", "default, twin"]);
    controller.logged(&["are one directory"]);
    let on_twin = env.claim_with("on-twin", env.other_class("twin", json!({"export": "twin"})));
    env.bound(&env.claim_with("served", env.other_class("plain", json!({}))));
    until("the claim to be told", || json!(env.events(&on_twin.uid)).to_string().contains("are one directory"));
    assert_eq!((env.pv(&on_twin.pv_name()), controller.http("/readyz").0), (None, 200));
}

#[test]
fn a_draining_export_gets_nothing_and_loses_nothing() {
    let mut several = Several::new(json!({"onDelete": "delete"}));
    let [source, deleted] = ["source", "deleted"].map(|name| several.volume_on_fast(name));
    several.restart(json!({"draining": "true"}));
    let Several { env, fast, .. } = &several;
    env.refused(&several.claim_on_fast("new", json!({})), &["the fast export", "draining"]);
    let copy = env.bound(&env.claim_with("copy", clone_of("source")));
    assert!(env.export.has(&copy.file(&source.name)));
    env.reclaim(&deleted);
    assert_eq!(fast.find(&deleted.name).len(), 1);
    let id = row(&several.list("archives"), "claim", "deleted")["id"].clone();
    assert_says(&several.run(&["archives", "delete", text(&id), "--force", "--yes"]).refused(), &["draining"]);
    assert_says(&several.run(&["move", "copy", "--to", "fast", "--yes"]).refused(), &["draining"]);
}

#[test]
fn a_claim_waits_for_an_export_that_cannot_be_read_until_that_is_lost() {
    let mut several = Several::new(json!({"autoRestore": "true"}));
    several.env.reclaim(&several.volume_on_fast("data"));
    several.restart(json!({"mountPath": null}));
    let claim = several.env.claim("data");
    until("the claim to be told", || json!(several.env.events(&claim.uid)).to_string().contains("lost to true"));
    several.env.stays_pending(&claim);
    assert_says(&several.env.controller().run(&["archives"]).refused(), &["the fast export", "not mounted"]);
    several.restart(json!({"lost": true}));
    assert!(!several.is_on_fast(&claim));
}

#[test]
fn a_copy_to_another_export_pins_its_source_for_every_leader() {
    let mut several = Several::new(json!({"onDelete": "delete"}));
    let source = several.env.volume("source");
    let file = format!("/{}", source.name);
    let gate = several.faults.hold(move |write| write.operation == "create" && write.path.ends_with(&file));
    let copy = several.claim_on_fast("copy", clone_of("source"));
    gate.reached();
    several.controller.kill();
    gate.open();

    // This leader cannot see the export that has the copy's record.
    several.restart(json!({"mountPath": null}));
    several.env.delete_claim(&source.claim);
    several.env.stays_released(&source);

    several.restart(json!({}));
    assert!(several.fast.has(&several.env.bound(&copy).file(&source.name)));
    several.env.gone(&source);
    assert_eq!(several.env.data_of(&source), Erased);
}
