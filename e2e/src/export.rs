//! A local folder that stands for an NFS export.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::casefold::CasefoldMount;
use crate::{Process, scratch_dir};

const RECORDS: &str = ".nfs-provisioner";

#[derive(Clone, Debug)]
pub struct Export {
    /// `MOUNT_PATH`. Its parent belongs to the same test, and stands for what is outside the export.
    pub dir: PathBuf,
    /// `NFS_PATH`. No two exports have the same, since every PV on a path counts as its holder.
    pub server_path: String,
    casefold: Option<Arc<CasefoldMount>>,
}

impl Export {
    pub(crate) fn new(id: &str, name: &str) -> Self {
        let dir = scratch_dir(id).join("mount");
        fs::create_dir(&dir).expect("the export's folder");
        Self { dir, server_path: format!("/srv/{id}/{name}"), casefold: None }
    }

    /// Makes an export that is still empty ignore letter case and Unicode form. It keeps each name as first spelled.
    #[track_caller]
    pub fn ignore_case(&mut self) {
        self.casefold = Some(Arc::new(CasefoldMount::at(&self.dir)));
    }

    /// The folder as its server sees it. That is `dir`, unless the export ignores case.
    pub fn storage(&self) -> &Path {
        self.casefold.as_ref().map_or(&self.dir, |mount| &mount.storage)
    }

    /// The FUSE server of an export that ignores case. Pausing it hangs every call through `dir`.
    #[track_caller]
    pub fn server(&self) -> &Process {
        &self.casefold.as_ref().expect("the export is a FUSE mount").server
    }

    /// Its item of `EXTRA_EXPORTS`.
    pub fn as_extra(&self, name: &str) -> Value {
        json!({"name": name, "server": "127.0.0.1", "path": self.server_path, "mountPath": self.dir})
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.join(relative)
    }

    /// The reverse of `on_server`, for the `path` of a row that a command has listed.
    #[track_caller]
    pub fn place_of<'a>(&self, row: &'a Value) -> &'a str {
        let path = row["path"].as_str().and_then(|path| path.strip_prefix(&self.server_path));
        path.expect("a path on this export").trim_start_matches('/')
    }

    pub fn on_server(&self, relative: &str) -> String {
        format!("{}/{relative}", self.server_path)
    }

    /// Writes a file, and the folders above it.
    #[track_caller]
    pub fn write(&self, relative: &str, content: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().expect("a file has a parent")).expect("the folders above a file");
        fs::write(path, content).expect("a file on the export");
    }

    pub fn read(&self, relative: &str) -> Option<String> {
        fs::read_to_string(self.path(relative)).ok()
    }

    pub fn has(&self, relative: &str) -> bool {
        self.path(relative).symlink_metadata().is_ok()
    }

    /// The sorted names in a folder, without the folder of records.
    pub fn names(&self, relative: &str) -> Vec<String> {
        let mut names = names_in(&self.path(relative));
        names.retain(|name| name != RECORDS);
        names
    }

    /// Every path but the records, and whether it is a regular file. Symlinks are not followed.
    pub(crate) fn paths(&self) -> BTreeMap<String, bool> {
        let mut paths = BTreeMap::new();
        let mut pending = self.names("");
        while let Some(path) = pending.pop() {
            let Ok(metadata) = self.path(&path).symlink_metadata() else { continue };
            if metadata.is_dir() {
                pending.extend(names_in(&self.path(&path)).iter().map(|name| format!("{path}/{name}")));
            }
            paths.insert(path, metadata.is_file());
        }
        paths
    }

    /// Those paths, with the content of each regular file.
    pub fn tree(&self) -> BTreeMap<String, Option<String>> {
        let with_content = |(path, is_file): (String, bool)| {
            let content = is_file.then(|| self.read(&path)).flatten();
            (path, content)
        };
        self.paths().into_iter().map(with_content).collect()
    }

    /// The paths of the files that hold exactly `content`.
    pub fn find(&self, content: &str) -> Vec<String> {
        self.tree().into_iter().filter(|(_, held)| held.as_deref() == Some(content)).map(|(path, _)| path).collect()
    }

    pub fn record_path(&self, cluster: &str, pv: &str) -> String {
        format!("{RECORDS}/{cluster}/{pv}.json")
    }

    pub fn record(&self, cluster: &str, pv: &str) -> Option<Value> {
        serde_json::from_str(&self.read(&self.record_path(cluster, pv))?).ok()
    }

    /// The names of all files in a cluster's folder of records.
    pub fn record_files(&self, cluster: &str) -> Vec<String> {
        names_in(&self.path(RECORDS).join(cluster))
    }
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}
