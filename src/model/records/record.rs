//! What is stored on the export about each volume and archive. `docs/records.md` describes the format.

use std::{fmt, num::NonZero, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{proof::Proof, uid::Uid};
use crate::model::{
    kubernetes::{
        claim_metadata::ClaimMetadata,
        objects::{ClaimRef, Phase, Volume, VolumeSpec},
    },
    paths::{export_path::ExportPath, names},
    quota::amount::Amount,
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
    /// Another volume held its path when its PV went, so the directory was left in place.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyOf {
    pub pv: Arc<str>,
    pub path: ExportPath,
    /// The name of the source's export, if that is another. A pin protects it there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export: Option<Arc<str>>,
}

impl CopyOf {
    /// A record cannot have a snapshot's path, which is reserved. The root holds nothing, and so stands in for it.
    pub fn snapshot(id: &str) -> Self {
        Self { pv: id.into(), path: ExportPath::default(), export: None }
    }

    pub fn snapshot_id(&self) -> Option<&str> {
        Some(&*self.pv).filter(|id| self.path.is_root() && names::is_id(id))
    }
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

impl Usage {
    /// What the server's quota has counted, which needs no scan.
    pub fn counted(Amount { bytes, inodes }: Amount, measured_at: Timestamp) -> Self {
        Self { bytes, inodes, measured_at, ..Self::default() }
    }
}

impl From<Usage> for Amount {
    fn from(Usage { bytes, inodes, .. }: Usage) -> Self {
        Self { bytes, inodes }
    }
}

/// Where a volume comes from. Many records have the same, so it is kept once for all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Origin {
    /// Tells its claim's namespace from a later one of the same name.
    #[serde(skip_serializing_if = "Uid::is_empty")]
    pub namespace_uid: Uid,
    /// The PV of which, or of whose snapshot, it began as a copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied_from: Option<Arc<str>>,
    /// The PV that has moved to another export, and has left this archive behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_by: Option<Arc<str>>,
    /// It is what a restore has replaced, or the undelete of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parted_from: Option<Parting>,
    /// It began with the data of an earlier volume of its claim's name, and continues the backups of this PV.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Arc<str>>,
}

/// Until a restore at this time, the data was that PV's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Parting {
    pub pv: Arc<str>,
    #[serde(rename = "partedAt")]
    pub at: Timestamp,
}

impl Origin {
    pub fn unless_empty(self) -> Option<Arc<Self>> {
        (self != Self::default()).then(|| self.into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub provisioner: Arc<str>,
    pub cluster: Arc<str>,
    pub pv: Arc<str>,
    #[serde(default)]
    pub pv_uid: Uid,
    pub claim: Option<Arc<ClaimRef>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Arc<Origin>>,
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
    /// The archive's path. An erase that has it needs no PV to go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<ExportPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention_seconds: Option<NonZero<u64>>,
    #[serde(rename = "filling", skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<DataSource>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Rule 15: the volume that is being copied, until the copy is whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<Box<CopyOf>>,
    /// For `recover`. It is dropped when the directory leaves its path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_metadata: Option<Arc<ClaimMetadata>>,
    /// `move` has brought the data to another export. Rule 21: that says nothing of where it is now.
    #[serde(rename = "stale", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_moved_away: bool,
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
    /// Anyone who can write to the export can forge a record, so its names must be ones that we would give.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.pv.is_empty() || self.pv.contains(['/', '\0']) {
            return Err("its PV name is not valid");
        }
        if self.path.is_root() && !matches!(self.state, State::Creating | State::Live | State::Retained | State::Left) {
            return Err("it says that the export's root was moved");
        }
        let named_as_archive = |at: &ExportPath| names::archive_paths(&self.path, &self.pv).any(|name| name == *at);
        if self.state == State::Archived && !self.location.as_ref().is_some_and(named_as_archive) {
            return Err("its location is not named as an archive of its PV");
        }
        match self.source.as_deref() {
            Some(DataSource::Restoring { archive, .. }) if archive.state != State::Archived => {
                Err("it restores something that is not an archive")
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
        match (self.state, self.source.as_deref(), &self.location) {
            (State::Creating, Some(DataSource::Copying), _) => names::copy_path(&self.path, &self.pv),
            (State::Erasing | State::Leftover, ..) => names::erase_path(&self.path, &self.pv),
            (State::Archived, _, Some(location)) => location.clone(),
            _ => self.path.clone(),
        }
    }

    /// The paths that work on it may change. An archive's old path is not among them, since that is free for others.
    pub fn paths_to_lock(&self) -> impl Iterator<Item = ExportPath> + use<> {
        let own_path = (!self.has_left_its_path()).then(|| self.path.clone());
        [self.directory()].into_iter().chain(own_path).chain(self.undeleting().map(Self::directory))
    }

    pub fn namespace(&self) -> Option<&str> {
        self.claim.as_ref().map(|claim| &*claim.namespace)
    }

    /// Whether its claim's namespace had another UID than `uid`. Only this `cluster` has UIDs that can be compared.
    pub fn is_of_earlier_namespace(&self, cluster: &str, uid: Option<&Uid>) -> bool {
        let noted = self.origin.as_ref().map(|origin| &origin.namespace_uid).filter(|noted| !noted.is_empty());
        *self.cluster == *cluster && noted.is_some_and(|noted| Some(noted) != uid)
    }

    pub fn copied_from(&self) -> Option<&Arc<str>> {
        self.origin.as_ref()?.copied_from.as_ref()
    }

    pub fn noted_lineage(&self) -> Option<&Arc<str>> {
        self.origin.as_ref()?.lineage.as_ref()
    }

    /// The lineage that a claim continues if it gets this data.
    pub fn lineage_for(&self, claim: &ClaimRef) -> Option<Arc<str>> {
        let pv = self.parting().map(|parting| parting.pv).or(self.left_by().cloned()).unwrap_or(self.pv.clone());
        (self.claim.as_ref()?.key() == claim.key()).then(|| self.noted_lineage().cloned().unwrap_or(pv))
    }

    pub fn left_by(&self) -> Option<&Arc<str>> {
        self.origin.as_ref()?.left_by.as_ref()
    }

    /// Rule 23: a move has left it behind or set it aside, or a restore has replaced it. Such an archive was never a
    /// PV's own: it has a PV name that no volume had.
    pub fn is_stale_copy(&self) -> bool {
        let is_of_another_pv = |claim: &Arc<ClaimRef>| *names::volume_name(&claim.uid) != *self.pv;
        self.is_moved_away
            || (self.state == State::Archived
                && self.pv_uid.is_empty()
                && self.claim.as_ref().is_some_and(|claim| !claim.uid.is_empty() && is_of_another_pv(claim)))
    }

    /// If it is what a restore has replaced, or the undelete of that.
    pub fn parting(&self) -> Option<Parting> {
        // An earlier release did not note it. What a move has set aside looks alike, but was no volume of any size.
        let is_replaced = self.is_stale_copy() && !self.is_moved_away && !self.spec.size.is_empty();
        let replaced = self.claim.as_ref().zip(self.released_at).filter(|_| is_replaced);
        let derived = || replaced.map(|(claim, at)| Parting { pv: names::volume_name(&claim.uid).into(), at });
        self.origin.as_ref().and_then(|origin| origin.parted_from.clone()).or_else(derived)
    }

    pub fn claim_name(&self) -> Option<&str> {
        self.claim.as_ref().map(|claim| &*claim.name)
    }

    /// It stays the same while the data is erased, and if some is left over.
    pub fn id(&self) -> String {
        names::id(&self.pv, self.location.as_ref().unwrap_or(&self.path))
    }

    /// Whether this is its ID, or the name of its claim or of its PV.
    pub fn is_named(&self, name: &str) -> bool {
        *self.pv == *name || self.claim_name() == Some(name) || (names::is_id(name) && self.id() == name)
    }

    /// Rule 5, for a directory that has no PV. Only a unique PV name ties it to the record that claims it.
    pub fn has_proof(&self) -> bool {
        self.proof == Proof::Sole && names::is_unique(&self.pv)
    }

    /// The volume that it is being copied from.
    pub fn copying(&self) -> Option<&CopyOf> {
        self.copy_of
            .as_deref()
            .filter(|_| self.state == State::Creating && self.source.as_deref() == Some(&DataSource::Copying))
    }

    /// The ID of the snapshot that it is being created from.
    pub fn snapshot(&self) -> Option<&str> {
        self.copy_of.as_deref().filter(|_| self.is_clone())?.snapshot_id()
    }

    /// The archive that it is being created from.
    pub fn undeleting(&self) -> Option<&Self> {
        match self.source.as_deref() {
            Some(DataSource::Restoring { archive, .. }) => Some(archive),
            _ => None,
        }
    }

    pub fn with_gid(self, gid: Option<u32>) -> Self {
        Self { spec: Arc::new(VolumeSpec { gid, ..VolumeSpec::clone(&self.spec) }), ..self }
    }

    pub fn in_state(&self, state: State) -> Self {
        Self { state, ..self.clone() }
    }

    /// Whether it is being created as a copy of another volume.
    pub fn is_clone(&self) -> bool {
        matches!(self.source.as_deref(), Some(DataSource::Copying | DataSource::Copied { .. }))
    }

    /// Whether its directory has been renamed away from its path.
    pub fn has_left_its_path(&self) -> bool {
        matches!(self.state, State::Archived | State::Erasing | State::Leftover)
    }

    /// Whether it is of an earlier PV of that name, as when a saved PV has been applied again.
    pub fn predates(&self, volume: &Volume) -> bool {
        !self.pv_uid.is_empty() && !self.pv_uid.is(&volume.uid)
    }

    /// Whether this record is the outcome of reclaiming that very PV, after that very claim.
    pub fn has_reclaimed(&self, volume: &Volume) -> bool {
        self.pv_uid.is(&volume.uid)
            && self.claim == volume.claim
            && volume.phase == Phase::Released
            && !matches!(self.state, State::Creating | State::Live)
    }
}
