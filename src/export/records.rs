//! Reads and writes the files in `.nfs-provisioner/<cluster id>/`.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::Read,
    sync::Arc,
};

use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    dir::{Dir, Entry, Stat, errno, is_obstructed},
    error::FsError,
    root::Export,
};
use crate::model::{
    paths::export_path::{ExportPath, RESERVED},
    records::{
        file::{MAX_FILE_BYTES, encode},
        record::{MAX_RECORD_BYTES, Record, RecordKey},
    },
};

/// Differs when a file or folder has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChangeStamp {
    /// A listing shows this without a call for each file. A record that is rewritten usually gets a new one.
    pub inode: u64,
    digest: u64,
}

impl From<&Stat> for ChangeStamp {
    fn from(stat: &Stat) -> Self {
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one((stat.size, stat.modified, stat.changed));
        Self { inode: stat.inode, digest }
    }
}

pub struct RawRecord {
    pub bytes: Vec<u8>,
    pub stamp: ChangeStamp,
}

/// One cluster's folder of records, opened anew for each use so that NFS asks the server about it.
pub struct RecordFolder<'a> {
    export: &'a Export,
    cluster: Arc<str>,
    dir: Dir,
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
    fn open_if_present(&self, path: &ExportPath) -> Result<Option<Dir>, FsError> {
        match self.descend(path)? {
            Err(errno) if is_absent(errno) => Ok(None),
            opened => opened.map(Some).map_err(self.cannot("read", path)),
        }
    }

    pub fn record_folder(&self, cluster: &Arc<str>) -> Result<Option<RecordFolder<'_>>, FsError> {
        let dir = self.open_if_present(&top().child(cluster))?;
        Ok(dir.map(|dir| RecordFolder { export: self, cluster: cluster.clone(), dir }))
    }

    /// The folder for this record, which is made if it is missing.
    pub fn make_record_folder(&self, key: &RecordKey) -> Result<RecordFolder<'_>, FsError> {
        // The top is sticky and open to all, since other clusters may come as other users.
        let dir = self.root()?.open_or_make(RESERVED, 0o1777).and_then(|top| top.open_or_make(&*key.cluster, 0o755));
        let dir = dir.map_err(self.cannot("write the record", &file(key)))?;
        Ok(RecordFolder { export: self, cluster: key.cluster.clone(), dir })
    }

    /// The folder of each cluster that has one.
    pub fn record_folders(&self) -> Result<impl Iterator<Item = Result<RecordFolder<'_>, FsError>>, FsError> {
        let parent = self.open_if_present(&top())?;
        let listed = parent.as_ref().map(|dir| dir.entries().and_then(Iterator::collect::<nix::Result<Vec<_>>>));
        let entries = listed.transpose().map_err(self.cannot("list", &top()))?.unwrap_or_default();
        Ok(entries.into_iter().filter_map(move |entry| {
            let cluster = entry.name.to_str()?;
            match parent.as_ref()?.open_dir(&entry.name) {
                Ok(dir) => Some(Ok(RecordFolder { export: self, cluster: cluster.into(), dir })),
                Err(errno) if is_absent(errno) => None,
                Err(errno) => Some(Err(self.cannot("read", &top().child(cluster))(errno))),
            }
        }))
    }

    pub fn record_path(&self, key: &RecordKey) -> String {
        self.server_path(&file(key))
    }
}

impl RecordFolder<'_> {
    pub fn cluster(&self) -> &Arc<str> {
        &self.cluster
    }

    pub fn stamp(&self) -> Result<ChangeStamp, FsError> {
        let stat = self.dir.stat().map_err(self.export.cannot("read", &top().child(&self.cluster)))?;
        Ok(ChangeStamp::from(&stat))
    }

    /// Lists the folder, and offers each file to `is_wanted` with its inode. Those wanted are visited in parallel.
    pub fn visit(
        &self,
        is_wanted: impl Fn(&RecordKey, u64) -> bool,
        visit: impl Fn(&RecordKey) -> Result<(), FsError> + Sync,
    ) -> Result<(), FsError> {
        let path = top().child(&self.cluster);
        let key_of = |entry: &Entry| {
            Some(RecordKey { cluster: self.cluster.clone(), tag: entry.name.to_str()?.strip_suffix(".json")?.into() })
        };
        let entries = self.dir.entries().map_err(self.export.cannot("list", &path))?;
        let wanted = entries.filter(|entry| match entry {
            Ok(entry) => key_of(entry).is_some_and(|key| is_wanted(&key, entry.inode)),
            Err(_) => true,
        });
        let pool = &self.export.walkers().records;
        let visited = pool.visit_these(wanted, |entry| key_of(entry).map_or(Ok(()), |key| visit(&key)));
        visited.map_err(self.export.cannot("list", &path))?
    }

    pub fn stamp_of(&self, key: &RecordKey) -> Option<ChangeStamp> {
        self.dir.stat_entry(file(key).name().as_ref()).ok().map(|stat| ChangeStamp::from(&stat))
    }

    /// Anything but a regular file counts as absent. One that cannot be read is an error, since it may hold a path.
    pub fn read(&self, key: &RecordKey) -> Result<Option<RawRecord>, FsError> {
        let path = file(key);
        let read = |file: Dir| {
            let stat = file.stat()?;
            if stat.kind != SFlag::S_IFREG {
                return Ok(None);
            }
            let mut bytes = Vec::with_capacity(1024);
            file.file().take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes).map_err(errno)?;
            Ok(Some(RawRecord { bytes, stamp: ChangeStamp::from(&stat) }))
        };
        match self.dir.read_newest(path.name(), read) {
            Err(errno) if is_absent(errno) || matches!(errno, Errno::ENXIO | Errno::EAGAIN) => Ok(None),
            read => read.map_err(self.export.cannot("read", &path)),
        }
    }

    /// Replaces the file `old`. Readers see the old record or the new one, never a part.
    pub fn write(&self, record: &Record, old: Option<&RawRecord>) -> Result<ChangeStamp, FsError> {
        let path = file(&record.key());
        let bytes = encode(record, old.map(|old| &*old.bytes)).ok().filter(|bytes| bytes.len() <= MAX_RECORD_BYTES);
        let bytes = bytes.ok_or_else(|| {
            let path = self.export.server_path(&path);
            FsError::new(Errno::EFBIG, format!("the record {path} would be larger than {MAX_RECORD_BYTES} bytes"))
        })?;
        let inode =
            self.dir.replace_file(path.name(), &bytes).map_err(self.export.cannot("write the record", &path))?;
        // The rename has changed the file's ctime, so only its inode is known.
        Ok(ChangeStamp { inode, digest: 0 })
    }

    pub fn remove(&self, key: &RecordKey) -> Result<(), FsError> {
        let path = file(key);
        self.dir.remove_file(path.name()).map_err(self.export.cannot("remove the record", &path))
    }
}
