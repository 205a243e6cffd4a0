//! Project quotas as `quotas.c` simulates them, for the real agent and controller. The node tests have the real ones.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::{Controller, Export, Launch, TestEnv, preloadable, until};

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| preloadable("e2e/src/quotas.c"));
const COUNTS: u32 = 0x10;
const ENFORCES: u32 = 0x20;
const PASSES_ON: u64 = 0x200;

/// The path and the text of a wish, as `docs/records.md` describes them.
pub fn wish_file(path: &str, inode: u64, limit: &Value) -> (String, String) {
    let digest = ring::digest::digest(&ring::digest::SHA256, path.as_bytes());
    let name: String = digest.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    let wish = json!({"version": 1, "pv": "pv", "path": path, "isCopy": false, "inode": inode, "limit": limit});
    (format!(".nfs-provisioner-quotas/wishes/{name}.json"), wish.to_string())
}

/// Its state lies beside the export, so any number of these can stand for one filesystem.
pub struct SimulatedQuotas {
    export: Export,
    state: PathBuf,
}

impl SimulatedQuotas {
    /// XFS with `prjquota`, unless it has been changed.
    pub fn on(export: &Export) -> Self {
        let quotas = Self { export: export.clone(), state: export.dir.with_file_name("quotas") };
        if fs::create_dir(&quotas.state).is_ok() {
            quotas.mount("xfs", true);
        }
        quotas
    }

    pub fn mount(&self, filesystem: &str, enforces: bool) {
        self.put("mountinfo", &format!("1 0 8:1 / / rw - {filesystem} /dev/sdb1 rw\n"));
        self.put("flags", &format!("{} 0", COUNTS | if enforces { ENFORCES } else { 0 }));
    }

    /// Gives this owner to each file by which the provisioner asks whom the server takes it for. With 0, root is not
    /// squashed.
    pub fn map_to(&self, uid: u32) {
        self.put("owner", &format!("{uid} 1"));
    }

    /// The same for a probe that is made as any other user.
    pub fn map_all_to(&self, uid: u32) {
        self.put("owner", &format!("{uid} 2"));
    }

    fn put(&self, name: &str, text: &str) {
        fs::write(self.state.join(name), text).expect("a scratch file");
    }

    fn numbers(&self, name: &str) -> Option<(u64, u64)> {
        let text = fs::read_to_string(self.state.join(name)).ok()?;
        let (first, second) = text.split_once(' ')?;
        first.parse().ok().zip(second.parse().ok())
    }

    fn inode_file(path: &Path) -> Option<String> {
        let metadata = path.symlink_metadata().ok()?;
        let born = metadata.created().expect("a time of birth").duration_since(UNIX_EPOCH).ok()?;
        Some(format!("inode-{}-{}.{}", metadata.ino(), born.as_secs(), born.subsec_nanos()))
    }

    /// The project that a file was given, and whether it passes that on. What it has inherited is not shown.
    pub fn project(&self, path: &str) -> Option<(u64, bool)> {
        self.numbers(&Self::inode_file(&self.export.path(path))?).map(|(id, flags)| (id, flags == PASSES_ON))
    }

    /// A directory's limit, in MiB.
    pub fn limit(&self, path: &str) -> Option<u64> {
        let (bytes, _) = self.numbers(&format!("limit-{}", self.project(path)?.0))?;
        (bytes > 0).then_some(bytes >> 20)
    }

    #[track_caller]
    pub fn limit_becomes(&self, path: &str, limit: Option<u64>) {
        until(&format!("the limit of {path} to be {limit:?} MiB"), || self.limit(path) == limit);
    }

    /// The number of projects that have limits.
    pub fn ids_in_use(&self) -> usize {
        let files = fs::read_dir(&self.state).expect("the state's folder").flatten();
        files.filter(|file| file.file_name().to_string_lossy().starts_with("limit-")).count()
    }

    /// Makes a directory in a project of the administrator's, with a limit of 100 MiB.
    pub fn make_project(&self, path: &str, id: u32) {
        fs::create_dir_all(self.export.path(path)).expect("a directory");
        self.put(&Self::inode_file(&self.export.path(path)).expect("it exists"), &format!("{id} {PASSES_ON}"));
        self.put(&format!("limit-{id}"), &format!("{} 0", 100 << 20));
    }

    pub fn agent<'a>(&self, env: &'a TestEnv) -> Launch<'a> {
        let path = self.export.dir.to_str().expect("a scratch path");
        env.controller().with_quotas(self).env("QUOTA_AGENT", "1").as_owner_of_all().args(&[
            "quota-agent",
            "--path",
            path,
        ])
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.export.read(".nfs-provisioner-quotas/status.json").unwrap_or_default())
            .unwrap_or_default()
    }

    /// Starts the agent, and waits for its status.
    #[track_caller]
    pub fn start_agent(&self, env: &TestEnv) -> Controller {
        let before = self.status();
        let agent = self.agent(env).spawn();
        until("the agent's status", || self.status() != before);
        agent
    }
}

impl Launch<'_> {
    pub fn with_quotas(self, quotas: &SimulatedQuotas) -> Self {
        self.env("LD_PRELOAD", &*LIBRARY).env("QUOTA_STATE", &quotas.state).env("QUOTA_ROOT", &quotas.export.dir)
    }
}
