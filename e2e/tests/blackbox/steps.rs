//! Steps that many tests share.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use e2e::*;
pub use serde_json::{Value, json};

pub use self::Data::*;

/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_secs(2);
pub const BY_NAME: &str = "${.PVC.name}";
pub const BY_NAMESPACE_AND_NAME: &str = "${.PVC.namespace}/${.PVC.name}";
/// Takes the path from `Steps::claim_at`.
pub const BY_ANNOTATION: &str = "${.PVC.annotations.dir}";
/// The id of a cluster that no test runs.
pub const OTHER_CLUSTER: &str = "00000000-0000-4000-8000-000000000000";
/// A server that no install of these tests serves.
pub const OTHER_SERVER: &str = "127.0.0.2";

/// What has become of the file that `Steps::filled` wrote.
#[derive(Debug, PartialEq)]
pub enum Data {
    InPlace,
    Archived,
    Erased,
    Elsewhere(String),
}

/// An environment whose class has these parameters, and its leading controller.
pub fn serving(parameters: Value) -> (TestEnv, Controller) {
    let env = with_class(parameters);
    let controller = env.start();
    (env, controller)
}

pub fn with_class(parameters: Value) -> TestEnv {
    let env = TestEnv::new();
    env.class(parameters);
    env
}

/// As `serving`, with each filesystem write shown to a fault server.
pub fn serving_with_faults(parameters: Value) -> (TestEnv, FaultServer, Controller) {
    let env = with_class(parameters);
    let faults = FaultServer::start();
    let controller = env.controller().with_faults(&faults).start();
    (env, faults, controller)
}

/// The environment's names and export in a second cluster, with a class of these parameters.
pub fn in_second_cluster(env: &TestEnv, parameters: Value) -> TestEnv {
    static SECOND: LazyLock<Arc<Cluster>> = LazyLock::new(Cluster::start);
    let twin = env.twin_on(SECOND.clone());
    twin.class(parameters);
    twin
}

/// As `serving`, on a server with `no_root_squash`, for a test that gives directories to other users.
pub fn serving_as_owner_of_all(parameters: Value) -> (TestEnv, Controller) {
    let env = with_class(parameters);
    let controller = env.controller().as_owner_of_all().start();
    (env, controller)
}

/// A controller that starts after a shell command has mounted something. `None` where that is forbidden.
pub fn after_mounting<'a>(env: &'a TestEnv, command: &str) -> Option<Launch<'a>> {
    has_user_namespaces().then(|| env.controller().after_mounting(command))
}

pub fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

pub fn of_class(class: &str) -> Value {
    json!({"spec": {"storageClassName": class}})
}

pub fn restoring(name: &str) -> Value {
    annotations(json!({"nfs-provisioner/restore-from": name}))
}

pub fn clone_of(source: &str) -> Value {
    json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": source}}})
}

pub fn requesting(size: &str) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": size}}}})
}

pub fn annotation<'a>(object: &'a Value, name: &str) -> &'a str {
    text(&object["metadata"]["annotations"][format!("nfs-provisioner/{name}")])
}

pub fn has_finalizer(pv: &Value) -> bool {
    pv["metadata"]["finalizers"].as_array().is_some_and(|all| all.contains(&FINALIZER.into()))
}

/// Lets the files that have just been written become old enough to be known as unchanged.
pub fn let_files_settle() {
    std::thread::sleep(Duration::from_millis(2100));
}

/// Changes a file's content, and neither its size nor its mtime.
pub fn rewrite_in_secret(file: &std::path::Path, content: &str) {
    let before = file.metadata().unwrap();
    assert_eq!(before.len(), content.len() as u64);
    fs::write(file, content).unwrap();
    fs::File::open(file).unwrap().set_modified(before.modified().unwrap()).unwrap();
}

/// Every entry below a directory, with its kind, mode, owner, links, time, target and content.
#[track_caller]
pub fn picture(directory: &std::path::Path) -> String {
    let list = r"find . \( -type d -printf '%p %m %U:%G %T@\n' \) -o -printf '%p %y %m %U:%G %n %T@ %l\n' | sort
        find . -type f -exec cksum {} + | sort";
    run(std::process::Command::new("sh").args(["-ec", list]).current_dir(directory)).ok()
}

/// Puts one of each common kind of entry in a directory.
pub fn plant_variety(directory: &std::path::Path) {
    let script =
        "mkdir -p inner/deep empty; echo top >top; echo linked >twin; ln twin inner/twin; ln -s top link; mkfifo pipe
        echo bottom >inner/deep/bottom; truncate -s 1M sparse; chmod 600 inner/deep/bottom; chmod 750 inner/deep";
    run(std::process::Command::new("sh").args(["-ec", script]).current_dir(directory)).ok();
}

/// Names that a tenant may give, and that must stay what they are.
pub const ODD_NAMES: [&[u8]; 5] = [b"with space ", b"new\nline", b"\x1b[2Jescape", b"latin-\xe9\xff", b"-rf"];

/// Where the snapshot with this ID is.
pub fn tree(volume: &Volume, id: &str) -> String {
    format!(".nfs-provisioner-snapshots/{}/{}/{id}", volume.claim.namespace, volume.claim.name)
}

pub fn snapshot_ids(env: &TestEnv) -> Vec<String> {
    env.snapshots().iter().map(|row| text(&row["id"]).into()).collect()
}

/// Changes what the export says of a snapshot, which the controller reads again before it acts.
pub fn edit_snapshot(env: &TestEnv, volume: &Volume, id: &str, patch: Value) {
    let file = format!("{}.json", tree(volume, id));
    let description = serde_json::from_str(&env.export.read(&file).expect("a description")).expect("JSON");
    env.export.write(&file, &merged(description, &patch).to_string());
}

/// A snapshot that counts as a scheduled one.
pub fn scheduled_snapshot(env: &TestEnv, volume: &Volume) -> String {
    let id = env.snapshot(volume);
    edit_snapshot(env, volume, &id, json!({"kept": 1}));
    env.snapshots();
    id
}

/// The one row of a command's JSON whose `field` is `value`.
#[track_caller]
pub fn row<'a>(rows: &'a Value, field: &str, value: &str) -> &'a Value {
    let found: Vec<_> = rows.as_array().expect("an array").iter().filter(|row| row[field] == value).collect();
    assert_eq!(found.len(), 1, "rows with {field} = {value} in {rows:#}");
    found[0]
}

#[track_caller]
pub fn assert_says(message: &str, words: &[&str]) {
    assert!(words.iter().all(|word| message.contains(word)), "not all of {words:?} are in:\n{message}");
}

pub trait Steps {
    fn env(&self) -> &TestEnv;

    /// Makes a further class and gives the patch that puts a claim in it.
    fn other_class(&self, suffix: &str, parameters: Value) -> Value {
        let name = format!("{}-{suffix}", self.env().id);
        self.env().class_with(json!({"metadata": {"name": name}, "parameters": parameters}));
        of_class(&name)
    }

    fn annotate_class(&self, parameter: &str, value: &str) {
        let env = self.env();
        env.api.patch(&env.class_path(), &annotations(json!({format!("nfs-provisioner/{parameter}"): value})));
    }

    fn claim_at(&self, name: &str, path: &str) -> Claim {
        self.env().claim_with(name, annotations(json!({"dir": path})))
    }

    fn claim_in(&self, namespace: &str, name: &str, patch: Value) -> Claim {
        self.env().claim_with(name, merged(patch, &json!({"metadata": {"namespace": namespace}})))
    }

    /// Waits until a claim that something else has made is Bound.
    #[track_caller]
    fn bound_by_name(&self, namespace: &str, name: &str) -> Volume {
        let claim = Claim { namespace: namespace.into(), name: name.into(), uid: String::new() };
        let uid = text(&self.env().api.get(&claim.api_path()).expect("the claim")["metadata"]["uid"]).into();
        self.env().bound(&Claim { uid, ..claim })
    }

    /// Waits until a claim is Bound, and writes a file there whose name and content are the PV's name.
    #[track_caller]
    fn filled(&self, claim: &Claim) -> Volume {
        let volume = self.env().bound(claim);
        self.env().export.write(&volume.file(&volume.name), &volume.name);
        volume
    }

    #[track_caller]
    fn volume(&self, name: &str) -> Volume {
        self.filled(&self.env().claim(name))
    }

    /// A filled volume as the incumbent makes them, at `path` or the default name. No controller may be running.
    #[track_caller]
    fn inherited(&self, name: &str, path: Option<&str>, patch: Value) -> Volume {
        let env = self.env();
        let claim = env.claim(name);
        let pv = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": env.provisioner}},
            "spec": {
                "storageClassName": env.id, "persistentVolumeReclaimPolicy": "Delete",
                "claimRef": {"namespace": claim.namespace, "name": name, "uid": claim.uid},
            },
        });
        env.pv_with(&claim.pv_name(), path.unwrap_or(&claim.default_directory()), merged(pv, &patch));
        self.filled(&claim)
    }

    /// Waits until the controller has put its finalizer on a PV, and gives the PV.
    #[track_caller]
    fn adopted(&self, volume: &Volume) -> Value {
        eventually("our finalizer", || self.env().pv(&volume.name).filter(has_finalizer))
    }

    /// The directory in which a filled volume's file is now.
    #[track_caller]
    fn place_of(&self, volume: &Volume) -> Option<String> {
        let found = self.env().export.find(&volume.name);
        assert!(found.len() <= 1, "the file is there more than once: {found:?}");
        found.first().map(|file| file.rsplit_once('/').map_or("", |(directory, _)| directory).into())
    }

    #[track_caller]
    fn data_of(&self, volume: &Volume) -> Data {
        let (parent, _) = volume.path.split_at(volume.path.rfind('/').map_or(0, |slash| slash + 1));
        match self.place_of(volume) {
            None => Erased,
            Some(place) if place == volume.path => InPlace,
            Some(place) if place.starts_with(&format!("{parent}archived-")) => Archived,
            Some(place) => Elsewhere(place),
        }
    }

    /// Deletes a volume's claim, and says what became of the data once the PV is gone.
    #[track_caller]
    fn release(&self, volume: &Volume) -> Data {
        self.env().reclaim(volume);
        self.data_of(volume)
    }

    /// Makes a volume and archives it. Gives it, and its archive's path.
    #[track_caller]
    fn archived(&self, claim: &Claim) -> (Volume, String) {
        let volume = self.filled(claim);
        assert_eq!(self.release(&volume), Archived);
        let place = self.place_of(&volume).expect("the archive");
        (volume, place)
    }

    /// The ID under which `archives` or `volumes` lists this directory.
    #[track_caller]
    fn id_of(&self, path: &str) -> String {
        let env = self.env();
        let id_in = |list| {
            let rows = env.controller().run(&[list, "-o", "json"]).json();
            let mut here = rows.as_array()?.iter().filter(|row| row["path"] == env.export.on_server(path));
            here.find_map(|row| row["id"].as_str()).map(String::from)
        };
        eventually(&format!("{path} to have an ID"), || id_in("archives").or_else(|| id_in("volumes")))
    }

    /// Takes a snapshot, and gives its ID.
    #[track_caller]
    fn snapshot(&self, volume: &Volume) -> String {
        let claim = format!("{}/{}", volume.claim.namespace, volume.claim.name);
        text(&self.env().controller().run(&["snapshots", "create", &claim, "--yes", "-o", "json"]).json()[0]["id"])
            .into()
    }

    #[track_caller]
    fn snapshots(&self) -> Vec<Value> {
        serde_json::from_value(self.env().controller().run(&["snapshots", "-o", "json"]).json()).expect("a list")
    }

    /// Waits until a volume's claim is Bound to a PV that has been made again, and gives that volume.
    #[track_caller]
    fn rebound(&self, volume: &Volume) -> Volume {
        eventually("the PV to be made again", || {
            self.env().volume_of(&volume.claim).filter(|now| now.uid != volume.uid)
        })
    }

    /// As `rebound`, and waits until the new PV has its record, without which it has no proof.
    #[track_caller]
    fn recorded_again(&self, volume: &Volume) -> Volume {
        let now = self.rebound(volume);
        until("the record of the new PV", || self.record(&now, "live")["pvUid"] == now.uid);
        now
    }

    /// Waits for the warning that keeps a claim Pending.
    #[track_caller]
    fn refused(&self, claim: &Claim, words: &[&str]) -> String {
        let note = self.env().event(&claim.uid, "ProvisioningFailed", words);
        assert_eq!(self.env().pv(&claim.pv_name()), None, "a PV was made despite: {note}");
        note
    }

    #[track_caller]
    fn stays_pending(&self, claim: &Claim) {
        stays(A_WHILE, "the claim has no PV", || self.env().pv(&claim.pv_name()).is_none());
    }

    #[track_caller]
    fn stays_released(&self, volume: &Volume) {
        let released = || self.env().pv(&volume.name).is_some_and(|pv| pv["status"]["phase"] == "Released");
        until("the PV to be Released", released);
        stays(A_WHILE, "the PV is Released", released);
        assert_eq!(self.data_of(volume), InPlace);
    }

    fn reasons(&self, uid: &str) -> Vec<String> {
        self.env().events(uid).iter().map(|event| text(&event["reason"]).into()).collect()
    }

    fn record_path(&self, volume: &Volume) -> String {
        self.env().export.record_path(&self.env().cluster.id(), &volume.name)
    }

    /// Waits until a volume's record is in this state.
    #[track_caller]
    fn record(&self, volume: &Volume, state: &str) -> Value {
        let export = &self.env().export;
        let cluster = self.env().cluster.id();
        let in_state = || export.record(&cluster, &volume.name).filter(|record| record["state"] == state);
        eventually(&format!("a record in the state {state}"), in_state)
    }

    /// Changes a volume's record by a merge patch, behind the controller's back.
    fn edit_record(&self, volume: &Volume, state: &str, patch: Value) {
        let record = merged(self.record(volume, state), &patch);
        self.env().export.write(&self.record_path(volume), &record.to_string());
    }

    /// Makes an archive as old as can be. It is due once a leader has watched it for a second.
    fn make_overdue(&self, volume: &Volume) {
        let old =
            json!({"createdAt": "2020-01-01T00:00:00Z", "releasedAt": "2020-02-01T00:00:00Z", "retentionSeconds": 1});
        self.edit_record(volume, "archived", old);
        self.annotate_class("archiveRetention", "1s");
    }

    #[track_caller]
    fn stat(&self, path: &str) -> fs::Metadata {
        self.env().export.path(path).symlink_metadata().unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    #[track_caller]
    fn mode(&self, path: &str) -> u32 {
        self.stat(path).mode() & 0o7777
    }

    #[track_caller]
    fn owner(&self, path: &str) -> (u32, u32) {
        (self.stat(path).uid(), self.stat(path).gid())
    }

    #[track_caller]
    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.env().export.path(path), Permissions::from_mode(mode)).expect("chmod");
    }

    /// Puts a chain of directories named `d` in `path`, with a file at its end. It may be longer than any path can be.
    fn bury(&self, path: &str, depth: usize) {
        let export = &self.env().export;
        let chain = export.path(path).join("d");
        let wrapper = export.path(path).join("wrapper");
        export.write(&format!("{path}/d/bottom"), "");
        for _ in 1..depth {
            fs::create_dir(&wrapper).expect("a directory");
            fs::rename(&chain, wrapper.join("d")).and_then(|()| fs::rename(&wrapper, &chain)).expect("two renames");
        }
    }

    /// A folder outside the export that holds one file, `precious`.
    fn outside(&self) -> std::path::PathBuf {
        let dir = scratch_dir("outside");
        fs::write(dir.join("precious"), "precious").expect("a file outside the export");
        dir
    }
}

impl Steps for TestEnv {
    fn env(&self) -> &TestEnv {
        self
    }
}

#[track_caller]
pub fn assert_untouched(outside: &std::path::Path) {
    let names: Vec<_> = fs::read_dir(outside).expect("the folder").flatten().map(|entry| entry.file_name()).collect();
    assert_eq!(names, ["precious"]);
    assert_eq!(fs::read_to_string(outside.join("precious")).expect("the file"), "precious");
}
