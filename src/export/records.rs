//! Reads and writes the files in `.nfs-provisioner/<cluster id>/`.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{Read, Write},
    sync::Arc,
};

use nix::{errno::Errno, sys::stat::SFlag};
use parking_lot::Mutex;

use super::{
    dir::{Dir, Stat, errno, is_obstructed},
    error::FsError,
    root::Export,
    walk_pool::WalkPool,
};
use crate::model::{
    paths::export_path::{ExportPath, RESERVED},
    records::record::{MAX_RECORD_BYTES, Record, RecordKey},
};

static WALK_POOL: WalkPool = WalkPool::new(8);

/// Differs when a file or folder has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangeStamp(u64);

impl From<&Stat> for ChangeStamp {
    fn from(stat: &Stat) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one((stat.inode, stat.size, stat.modified)))
    }
}

fn top() -> ExportPath {
    ExportPath::default().child(RESERVED)
}

fn file(key: &RecordKey) -> ExportPath {
    top().child(&key.cluster).child(&format!("{}.json", key.tag))
}

fn is_absent(errno: Errno) -> bool {
    errno == Errno::ENOENT || is_obstructed(errno)
}

impl Export {
    /// A damaged record counts as none. One that cannot be read is an error, since it may hold a directory.
    fn read_in(&self, folder: &Dir, key: &RecordKey) -> Result<Option<Record>, FsError> {
        let path = file(key);
        let mut bytes = Vec::with_capacity(1024);
        let read = |file: Dir| file.file().take(MAX_RECORD_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(errno);
        match folder.open_file(path.name().as_ref()).and_then(read) {
            Err(errno) if is_absent(errno) || matches!(errno, Errno::EISDIR | Errno::ENXIO | Errno::EAGAIN) => {
                return Ok(None);
            }
            read => read.map_err(self.cannot("read", &path))?,
        };
        let damaged =
            |cause: &String| tracing::warn!(file = ?self.server_path(&path), ?cause, "ignoring a damaged record");
        Ok(Record::decode(key, &bytes).inspect_err(damaged).ok())
    }

    fn folder(&self, path: &ExportPath) -> Result<Option<Dir>, FsError> {
        match self.descend(path)? {
            Err(errno) if is_absent(errno) => Ok(None),
            opened => opened.map(Some).map_err(self.cannot("read", path)),
        }
    }

    pub fn read_record(&self, key: &RecordKey) -> Result<Option<Record>, FsError> {
        self.folder(&file(key).parent())?.map_or(Ok(None), |folder| self.read_in(&folder, key))
    }

    /// The clusters that have a folder of records.
    pub fn record_folders(&self) -> Result<Vec<(Arc<str>, ChangeStamp)>, FsError> {
        let Some(dir) = self.folder(&top())? else { return Ok(Vec::new()) };
        let entries =
            dir.entries().and_then(Iterator::collect::<nix::Result<Vec<_>>>).map_err(self.cannot("list", &top()))?;
        let mut folders = Vec::new();
        for name in entries.iter().filter_map(|entry| entry.name.to_str()) {
            match dir.open_dir(name.as_ref()).and_then(|folder| folder.stat()) {
                Err(errno) if is_absent(errno) => {}
                stat => folders
                    .push((name.into(), ChangeStamp::from(&stat.map_err(self.cannot("read", &top().child(name)))?))),
            }
        }
        Ok(folders)
    }

    /// Offers each file of a cluster to `is_known`, first by name alone and then with its stamp. Those that it does
    /// not know are read and given to `take`.
    pub fn scan_records(
        &self,
        cluster: &Arc<str>,
        is_known: impl Fn(&RecordKey, Option<ChangeStamp>) -> bool + Sync,
        take: impl Fn(RecordKey, ChangeStamp, Option<Record>) + Sync,
    ) -> Result<(), FsError> {
        let path = top().child(cluster);
        let Some(folder) = self.folder(&path)? else { return Ok(()) };
        let key_of = |name: &std::ffi::OsStr| {
            Some(RecordKey { cluster: cluster.clone(), tag: name.to_str()?.strip_suffix(".json")?.into() })
        };
        let unknown = folder.entries().map_err(self.cannot("list", &path))?.filter(|entry| {
            !entry.as_ref().is_ok_and(|entry| key_of(&entry.name).is_none_or(|key| is_known(&key, None)))
        });
        let visited = WALK_POOL.visit_these(unknown, |entry| {
            let Some(key) = key_of(&entry.name) else { return Ok(()) };
            match folder.stat_entry(&entry.name) {
                Ok(stat) if stat.kind == SFlag::S_IFREG && !is_known(&key, Some(ChangeStamp::from(&stat))) => {
                    self.read_in(&folder, &key).map(|record| take(key, ChangeStamp::from(&stat), record))
                }
                Ok(_) | Err(Errno::ENOENT) => Ok(()),
                Err(errno) => Err(self.cannot("read", &file(&key))(errno)),
            }
        });
        visited.map_err(self.cannot("list", &path))?
    }

    /// Of every cluster.
    pub fn all_records(&self) -> Result<Vec<Record>, FsError> {
        let records = Mutex::new(Vec::new());
        for (cluster, _) in self.record_folders()? {
            self.scan_records(&cluster, |_, _| false, |_, _, record| records.lock().extend(record))?;
        }
        Ok(records.into_inner())
    }

    /// Readers see the old record or the new one, never a part.
    pub fn write_record(&self, record: &Record) -> Result<(), FsError> {
        let path = file(&record.key());
        let cannot = self.cannot("write the record", &path);
        let bytes =
            serde_json::to_vec(record).ok().filter(|bytes| bytes.len() <= MAX_RECORD_BYTES).ok_or_else(|| {
                FsError::new(
                    Errno::EFBIG,
                    format!("the record {} would be larger than {MAX_RECORD_BYTES} bytes", self.server_path(&path)),
                )
            })?;
        // Sticky and open to all, since other clusters may come as other users.
        let top = self.root()?.open_or_make(RESERVED, 0o1777).map_err(&cannot)?;
        let folder = top.open_or_make(&record.cluster, 0o755).map_err(&cannot)?;
        let draft = format!("{}.new", path.name());
        let create = || folder.create(draft.as_ref(), 0o644);
        let file = match create() {
            Err(Errno::EEXIST) => folder.unlink(draft.as_ref()).and_then(|()| create()),
            created => created,
        };
        let written = file.and_then(|file| file.write(|mut file| file.write_all(&bytes)).and(file.close()));
        let replaced = written.and_then(|()| folder.rename(draft.as_ref(), &folder, path.name().as_ref()));
        replaced.inspect_err(|_| _ = folder.unlink(draft.as_ref())).map_err(&cannot)
    }

    pub fn remove_record(&self, key: &RecordKey) -> Result<(), FsError> {
        let path = file(key);
        let Some(folder) = self.folder(&path.parent())? else { return Ok(()) };
        let draft = format!("{}.new", path.name());
        for name in [&*draft, path.name()]
            .into_iter()
            .filter(|name| folder.stat_entry(name.as_ref()).err() != Some(Errno::ENOENT))
        {
            folder.unlink(name.as_ref()).map_err(self.cannot("remove the record", &path))?;
        }
        Ok(())
    }
}
