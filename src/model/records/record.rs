//! What is stored on the export about each volume and archive. `docs/records.md` describes the format.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::proof::Proof;
use crate::model::{
    kubernetes::objects::{ClaimRef, Phase, Volume, VolumeSpec},
    paths::{export_path::ExportPath, names},
};

pub const VERSION: u32 = 1;
pub const MAX_RECORD_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// Its PV has not been seen yet.
    Creating,
    #[default]
    Live,
    Retained,
    /// It was in use when its PV went.
    Left,
    Archived,
    Erasing,
    /// An erase ended before the directory was gone.
    Leftover,
}

/// How a volume that is being created gets its data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DataSource {
    Copying,
    /// The copy is whole. The inode tells its directory from any other that may have come to the path.
    Copied {
        inode: u64,
    },
    Restoring {
        inode: u64,
        archive: Box<Record>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
    pub partial: bool,
    pub over_request: bool,
    pub measured_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub provisioner: Box<str>,
    pub cluster: Arc<str>,
    pub pv: Arc<str>,
    #[serde(default)]
    pub pv_uid: Arc<str>,
    pub claim: Option<Arc<ClaimRef>>,
    #[serde(flatten)]
    pub spec: Arc<VolumeSpec>,
    pub path: ExportPath,
    pub state: State,
    #[serde(default)]
    pub proof: Proof,
    #[serde(default)]
    pub created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_at: Option<Timestamp>,
    /// The archive's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<ExportPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention_seconds: Option<u64>,
    #[serde(rename = "filling", skip_serializing_if = "Option::is_none")]
    pub source: Option<DataSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// A record's place: its cluster's folder, and its PV.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordKey {
    pub cluster: Arc<str>,
    /// The file's name, without `.json`.
    pub tag: Arc<str>,
}

impl RecordKey {
    pub fn new(cluster: &Arc<str>, pv: &Arc<str>) -> Self {
        let tag = names::tag(pv);
        Self { cluster: cluster.clone(), tag: if *tag == **pv { pv.clone() } else { tag.into() } }
    }
}

impl fmt::Display for RecordKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.cluster, self.tag)
    }
}

impl Record {
    /// Records are untrusted: one is accepted only in its own place, and only if its names are ones that we would give.
    pub fn decode(key: &RecordKey, bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(format!("it is larger than {MAX_RECORD_BYTES} bytes"));
        }
        let record: Self = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        if record.key() != *key {
            return Err("it names another cluster or PV than its file does".into());
        }
        record.check()?;
        Ok(Self { cluster: key.cluster.clone(), ..record })
    }

    fn check(&self) -> Result<(), String> {
        if self.version != VERSION {
            return Err(format!("its version is {}, and this release reads {VERSION}", self.version));
        }
        if self.pv.is_empty() || self.pv.contains(['/', '\0']) {
            return Err("its PV name is not valid".into());
        }
        if self.path.is_root() && !matches!(self.state, State::Creating | State::Live | State::Retained | State::Left) {
            return Err("it says that the export's root was moved".into());
        }
        let named_as_archive = |at: &ExportPath| names::archive_paths(&self.path, &self.pv).any(|name| name == *at);
        if self.state == State::Archived && !self.location.as_ref().is_some_and(named_as_archive) {
            return Err("its location is not named as an archive of its PV".into());
        }
        match &self.source {
            Some(DataSource::Restoring { archive, .. }) if archive.state != State::Archived => {
                Err("it restores something that is not an archive".into())
            }
            Some(DataSource::Restoring { archive, .. }) => archive.check(),
            _ => Ok(()),
        }
    }

    pub fn key(&self) -> RecordKey {
        RecordKey::new(&self.cluster, &self.pv)
    }

    /// Where its data is now.
    pub fn directory(&self) -> ExportPath {
        match (self.state, &self.source, &self.location) {
            (State::Creating, Some(DataSource::Copying), _) => names::copy_path(&self.path, &self.pv),
            (State::Erasing | State::Leftover, ..) => names::erase_path(&self.path, &self.pv),
            (State::Archived, _, Some(location)) => location.clone(),
            _ => self.path.clone(),
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.claim.as_ref().map(|claim| &*claim.namespace)
    }

    pub fn with_gid(self, gid: Option<u32>) -> Self {
        Self { spec: Arc::new(VolumeSpec { gid, ..VolumeSpec::clone(&self.spec) }), ..self }
    }

    pub fn in_state(&self, state: State) -> Self {
        Self { state, ..self.clone() }
    }

    /// Whether it is being created as a copy of another volume.
    pub fn is_clone(&self) -> bool {
        matches!(self.source, Some(DataSource::Copying | DataSource::Copied { .. }))
    }

    /// Whether its directory has been renamed away from its path.
    pub fn is_moved(&self) -> bool {
        matches!(self.state, State::Archived | State::Erasing | State::Leftover)
    }

    /// Whether it is of an earlier PV of that name, as when a saved PV has been applied again.
    pub fn predates(&self, volume: &Volume) -> bool {
        !self.pv_uid.is_empty() && self.pv_uid != volume.uid
    }

    /// Whether this record is the outcome of reclaiming that very PV, after that very claim.
    pub fn has_reclaimed(&self, volume: &Volume) -> bool {
        self.pv_uid == volume.uid
            && self.claim == volume.claim
            && volume.phase == Phase::Released
            && !matches!(self.state, State::Creating | State::Live)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{CLUSTER, PV, archive, path, record};

    fn reread(record: &Record) -> Result<Record, String> {
        Record::decode(&record.key(), &serde_json::to_vec(record).unwrap())
    }

    #[test]
    fn format_version_1_stays_readable() {
        let stored = format!(
            r#"{{"version":1,"provisioner":"example.com/nfs","cluster":"{CLUSTER}","pv":"{PV}","pvUid":"u",
            "claim":{{"namespace":"app","name":"data","uid":"c"}},"class":"nfs","size":"1Gi","accessModes":["ReadWriteMany"],
            "mountOptions":[],"reclaimPolicy":"Delete","onDelete":"archive","gid":4000,"path":"app/data","state":"archived",
            "proof":"sole","createdAt":"2026-01-01T00:00:00Z","releasedAt":"2026-02-01T00:00:00Z",
            "location":"app/archived-data-{PV}","retentionSeconds":60,"usage":{{"bytes":7,"inodes":2}},"later":true}}"#
        );
        let read = Record::decode(&record("x").key(), stored.as_bytes()).unwrap();
        assert_eq!(read.directory().to_string(), format!("app/archived-data-{PV}"));
        assert_eq!((read.spec.gid, read.proof, read.retention_seconds), (Some(4000), Proof::Sole, Some(60)));
        assert_eq!(reread(&read), Ok(read));
    }

    #[test]
    fn a_record_cannot_call_any_directory_its_archive() {
        assert!(reread(&archive("app/data")).is_ok());
        assert!(reread(&Record { location: Some(path("photos")), ..archive("app/data") }).is_err());
        assert!(reread(&Record { state: State::Erasing, ..record("") }).is_err());
        assert!(reread(&Record { version: 2, ..record("a") }).is_err());
    }
}
