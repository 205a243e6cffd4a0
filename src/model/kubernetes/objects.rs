//! The fields of claims, PVs and classes that decisions need.

use super::{claim_metadata::ClaimMetadata, purpose::Purpose, uid_text::UidText};
use std::{collections::BTreeMap, sync::Arc};

use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    csi::{
        attributes::made_for,
        disk::{Disk, Shape},
    },
    error::{Explain, Explanation},
    paths::{
        address::Unserved,
        export_path::ExportPath,
        exports::{ExportId, Exports, Holds, Location},
        names::{is_unique, volume_name},
    },
    records::proof::Proof,
    settings::values::bytes,
    text::counted,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClaimRef {
    // Most names are short enough to need no allocation, which matters with 100,000 records.
    pub namespace: CompactString,
    pub name: CompactString,
    /// Empty when a PV is only reserved for the claim.
    pub uid: UidText,
}

impl ClaimRef {
    pub fn key(&self) -> Arc<str> {
        format!("{}/{}", self.namespace, self.name).into()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub id: ClaimRef,
    pub terminating: bool,
    /// Its phase is Lost: the PV that it was bound to is gone.
    pub lost: bool,
    pub volume: Option<Box<str>>,
    /// The annotation `nfs-provisioner/restore-from`, cleaned and in lower case.
    pub restore_from: Option<Box<str>>,
    /// Present while Kubernetes waits for a provisioner, or the claim for an archive.
    pub request: Option<Box<Request>>,
    /// The size asked for, while a bound claim asks for more than it has.
    pub growth: Option<Box<str>>,
    pub metadata: Option<Arc<ClaimMetadata>>,
    /// It has the annotation `nfs-provisioner/onDelete`, which counts only on a PV or a class.
    pub has_policy: bool,
    /// We saw it get its `restore_from` when it had a volume already.
    pub restores_too_late: bool,
    pub snapshots: ScheduleOverride,
    pub backups: ScheduleOverride,
    /// Rule 25: by `nfs-provisioner/ignore-owners` it accepts data whose owners cannot be kept.
    pub ignores_owners: bool,
}

/// What a claim's annotation `nfs-provisioner/snapshotEvery` or `nfs-provisioner/backupEvery` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ScheduleOverride {
    #[default]
    AsItsClass,
    Never,
    /// A schedule of its own, which only a class can have.
    Ignored,
}

impl Claim {
    pub fn is_waiting(&self) -> bool {
        self.volume.is_none() && !self.terminating
    }

    pub fn has_ignored_annotation(&self) -> bool {
        self.volume.is_some()
            && (self.has_policy
                || self.restores_too_late
                || [self.snapshots, self.backups].contains(&ScheduleOverride::Ignored))
    }

    /// This claim, with what only a comparison with its `earlier` state can tell.
    pub fn after(self, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.id == self.id && earlier.volume.is_some());
        let is_late = earlier.is_some_and(|it| it.restores_too_late || it.restore_from != self.restore_from);
        Self { restores_too_late: is_late && self.restore_from.is_some(), ..self }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub provisioner: String,
    pub class: String,
    pub size: String,
    pub access_modes: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The claim's resourceVersion, if it has so many labels and annotations that only ours are kept here.
    pub abridged_at: Option<Box<str>>,
    pub node_selected: bool,
    pub block: bool,
    pub has_selector: bool,
    pub has_attributes_class: bool,
    pub source: Option<DataSourceRef>,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataSourceRef {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Unbound,
    Bound,
    Released,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReclaimPolicy {
    Delete,
    #[default]
    Retain,
    Recycle,
}

/// What a PV offers. Its record repeats this, so that the PV can be made again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeSpec {
    pub class: Box<str>,
    pub size: Box<str>,
    pub access_modes: Box<[String]>,
    pub mount_options: Box<[String]>,
    pub reclaim_policy: ReclaimPolicy,
    /// The annotation as written, readable or not.
    pub on_delete: Option<Box<str>>,
    pub gid: Option<u32>,
    /// The CSI driver of a volume that the node plugin mounts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Disk>,
    /// Its archive expires even if its class has no retention.
    #[serde(rename = "scratch", skip_serializing_if = "std::ops::Not::not")]
    pub is_scratch: bool,
    /// Somebody else made its directory, and may expect it at its path, so a move leaves it there.
    #[serde(rename = "adopted", skip_serializing_if = "std::ops::Not::not")]
    pub is_adopted: bool,
}

impl VolumeSpec {
    pub fn shape(&self) -> Shape {
        Shape::new(self.disk, bytes(&self.size))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    pub name: Arc<str>,
    pub uid: Arc<str>,
    /// Its resourceVersion. The cache keeps it only for our own PVs.
    pub version: Box<str>,
    pub created_at: Timestamp,
    /// Our driver, if it has that. Otherwise the one that its annotation names, or the driver of another install.
    pub provisioner: Option<Arc<str>>,
    pub cluster: Option<Arc<str>>,
    pub proof: Option<Proof>,
    pub phase: Phase,
    pub terminating: bool,
    pub has_finalizer: bool,
    pub label: Option<Arc<str>>,
    pub claim: Option<Arc<ClaimRef>>,
    pub spec: Arc<VolumeSpec>,
    /// Server and path of an in-tree `nfs` volume, or of one for the node plugin.
    pub nfs: Option<(Arc<str>, Box<str>)>,
    /// Server and path of a volume of csi-driver-nfs or its like.
    pub csi: Option<Box<(Arc<str>, Box<str>)>>,
    /// The `volumeHandle` of one for the node plugin.
    pub handle: Option<Box<str>>,
    /// The directories of our exports that it may be using, whoever made it.
    pub holds: Holds,
    /// Set if it only reads a snapshot. It then has no directory of its own, and no record.
    pub snapshot_tree: Option<Box<Location>>,
}

impl Volume {
    /// The one directory of it that we may act on.
    pub fn locate(&self, exports: &Exports) -> Result<Location, Unserved> {
        let (server, path) = self.nfs.as_ref().ok_or(Unserved::NotNfs)?;
        exports.locate(server, path)
    }

    /// As `locate`, for what only reads, and so may be given another driver's PV.
    pub fn locate_of_any_driver(&self, exports: &Exports) -> Result<Location, Unserved> {
        self.csi.as_deref().map_or_else(|| self.locate(exports), |(server, path)| exports.locate(server, path))
    }

    /// Its directory, if that is on this export.
    pub fn locate_on(&self, exports: &Exports, export: ExportId) -> Result<ExportPath, Unserved> {
        let location = self.locate(exports)?;
        if location.export == export {
            return Ok(location.path);
        }
        let other = exports.get(location.export);
        other.check_mounted().and(Err(Unserved::OtherExport(other.to_string())))
    }

    /// As `locate`, unless its export is draining or not mounted.
    pub fn locate_serving(&self, exports: &Exports) -> Result<Location, Unserved> {
        self.export(exports).map_or(Ok(()), |export| exports.get(export).check_serving())?;
        self.locate(exports)
    }

    /// The export that has its directory, or the snapshot that it reads.
    pub fn export(&self, exports: &Exports) -> Option<ExportId> {
        self.snapshot_tree.as_ref().map(|tree| tree.export).or_else(|| Some(self.locate(exports).ok()?.export))
    }

    /// The export whose workers look after it. Those of `default` say why none can.
    pub fn attended_by(&self, exports: &Exports) -> ExportId {
        let export = self.export(exports).unwrap_or(ExportId::DEFAULT);
        exports.get(export).mount_path.as_ref().map_or(ExportId::DEFAULT, |_| export)
    }

    pub fn held_on(&self, export: ExportId) -> Option<&ExportPath> {
        self.holds.iter().find(|held| held.export == export).map(|held| &held.path)
    }

    /// Whether it is bound to a claim that has not been deleted.
    pub fn has_claim(&self) -> bool {
        self.bound_claim().is_some() && !matches!(self.phase, Phase::Released | Phase::Failed)
    }

    /// What people call it: its claim as `namespace/name`, or else its own name.
    pub fn subject(&self) -> String {
        self.claim
            .as_ref()
            .filter(|_| self.has_claim())
            .map_or_else(|| self.name.clone(), |claim| claim.key())
            .to_string()
    }

    /// The PV that this one is under a new name, as its handle shows.
    pub fn earlier_name(&self) -> Option<&str> {
        made_for(self.handle.as_deref()?).filter(|name| **name != *self.name)
    }

    /// The claim that it is or was bound to.
    pub fn bound_claim(&self) -> Option<&ClaimRef> {
        self.claim.as_deref().filter(|claim| !claim.uid.is_empty())
    }

    /// Whether it was made for one claim, and is bound to another.
    pub fn has_passed_on(&self) -> bool {
        is_unique(&self.name) && self.bound_claim().is_some_and(|claim| *volume_name(&claim.uid) != *self.name)
    }

    pub fn namespace(&self) -> Option<&str> {
        self.claim.as_ref().map(|claim| &*claim.namespace)
    }

    /// Whether the end of its claim sets off a reclaim.
    pub fn is_reclaimable(&self) -> bool {
        self.spec.reclaim_policy == ReclaimPolicy::Delete
            && self.bound_claim().is_some()
            && self.phase != Phase::Failed
            && (self.has_finalizer || !self.terminating)
    }

    /// Whether it is being deleted, and our finalizer no longer holds it.
    pub fn is_finished(&self) -> bool {
        self.terminating && !self.has_finalizer && self.phase == Phase::Released
    }

    /// Whether its claim is gone, so that it must be reclaimed now.
    pub fn is_due(&self) -> bool {
        self.is_reclaimable() && self.phase == Phase::Released
    }
}

/// Counts the volumes that are on no export which serves.
pub fn volumes_elsewhere<'a>(volumes: impl Iterator<Item = &'a Volume>, exports: &Exports) -> Option<Explanation> {
    let is_elsewhere =
        |cause: &Unserved| !matches!(cause, Unserved::NotNfs | Unserved::Refused { .. } | Unserved::Snapshot(_));
    let mut elsewhere = volumes.filter_map(|it| Some((it, it.locate_serving(exports).err().filter(is_elsewhere)?)));
    let (first, cause) = elsewhere.next()?;
    let serving = exports.iter().filter(|export| export.check_serving().is_ok());
    let address = Vec::from_iter(serving.map(|export| export.address.to_string())).join(" or ");
    let counted = counted(1 + elsewhere.count(), "volume is", "volumes are");
    let (server, path) = first.nfs.as_ref()?;
    let effect = if matches!(cause, Unserved::Draining(_)) {
        "they get no snapshots"
    } else {
        "their data is neither archived nor erased"
    };
    Some(Explanation {
        cause: format!(
            "{counted} not on {address}, such as PV {} on {server}:{path}. Their pods go on writing there, and {effect}",
            first.name
        ),
        fix: cause.fix(),
    })
}

/// Alternatives, each a list of a node label and the values that it may have.
pub type Topologies = Vec<Vec<(String, Vec<String>)>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Class {
    pub name: String,
    pub uid: String,
    pub provisioner: String,
    pub parameters: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub reclaim_policy: ReclaimPolicy,
    pub mount_options: Vec<String>,
    pub waits_for_consumer: bool,
    pub topologies: Topologies,
}
