//! Everything that `doctor` has seen. What it could not see is absent, and the checks of it are skipped.

use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Pod, rbac::v1::RoleBinding};

use super::{
    install::{Install, Mounted, Plugin, Workload},
    user::{Squash, User},
};
use crate::{
    cluster::access::{Account, Missing},
    model::{
        acting::Acting,
        commands::protocol::Status,
        csi::node_files::Stop,
        error::Explanation,
        kubernetes::objects::{ClaimRef, Class, Phase, Request, ScheduleOverride, Volume},
        paths::{
            export_path::ExportPath,
            exports::{ExportId, NamedExport},
        },
        quota::root::RootWrites,
        records::record::Usage,
        settings::{parameters::enforces_size, permissions::Permissions},
        space::Space,
    },
    nfs_rpc::Versions,
};

#[derive(Default)]
pub struct Facts {
    pub now: Timestamp,
    /// The claim to follow, as `namespace/name`.
    pub focus: Option<String>,
    /// Who its pods run as, if the caller has said.
    pub user: Option<User>,
    pub installs: Vec<InstallFacts>,
    /// Every NFS provisioner in the cluster, examined or not.
    pub workloads: Vec<Workload>,
    /// Absent if they could not be listed, or were not needed.
    pub plugins: Option<Vec<Plugin>>,
    pub storage: Option<Storage>,
    pub pods: Option<Vec<Pod>>,
    /// The messages of warning events, from the oldest, by their object's UID and their reason.
    pub warnings: BTreeMap<(String, String), Vec<String>>,
}

#[derive(Default)]
pub struct Storage {
    pub classes: Vec<Class>,
    pub default_classes: Vec<String>,
    pub claims: Vec<ClaimFacts>,
    /// Sorted by name.
    pub volumes: Vec<Volume>,
}

#[derive(Default)]
pub struct ClaimFacts {
    pub id: ClaimRef,
    pub created_at: Timestamp,
    pub terminating: bool,
    /// Whether it has a `storageClassName`. An empty one counts, and asks for no provisioner.
    pub names_class: bool,
    pub volume: Option<String>,
    pub request: Request,
    pub is_lost: bool,
    /// It asks for more than it has.
    pub is_growing: bool,
    pub snapshots: ScheduleOverride,
}

pub struct InstallFacts {
    pub install: Install,
    pub denial: Option<Denial>,
    pub lease: Option<Leadership>,
    /// One for each of its exports, in their order.
    pub sites: Vec<Site>,
    /// What the replicas that were asked say of themselves, by their pods' names.
    pub statuses: BTreeMap<String, Status>,
}

/// One export of an install, with its server.
pub struct Site {
    pub named: Arc<NamedExport>,
    /// What the Deployment puts at its mount path.
    pub mounted: Option<Mounted>,
    pub server: ServerFacts,
    pub export: Option<ExportFacts>,
}

impl Site {
    pub fn object(&self) -> String {
        format!("export {}", self.named.address)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct ServerFacts {
    /// What the server said on each port that mount options lead to.
    pub versions: BTreeMap<u16, Result<Versions, String>>,
    pub exports: Option<Vec<String>>,
    /// Its name is unknown where the question was asked. The nodes may know it all the same.
    pub is_unresolved: bool,
}

pub struct Denial {
    pub missing: Missing,
    pub account: Option<Account>,
    /// The RoleBindings and ClusterRoleBindings that name a ServiceAccount of this name, in any namespace.
    pub bindings: Vec<RoleBinding>,
    /// The namespace and name of each Role.
    pub roles: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Leadership {
    Held,
    Vacant,
    Lapsed { holder: String },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ExportTrouble {
    NotNfs,
    Permissions,
    ReadOnly,
    Full,
    Stale,
    Hangs,
    Other,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ExportFacts {
    /// Why it cannot be used, in the controller's words.
    pub trouble: Option<(ExportTrouble, Explanation)>,
    /// `server:/path`, if it is an NFS mount that answers.
    pub source: Option<String>,
    pub space: Option<Space>,
    pub squash: Squash,
    /// Absent if the export was seen as another user than the provisioner's.
    pub owners: Option<OwnerFacts>,
    pub caching_options: Vec<String>,
    pub has_snapshots: bool,
    /// The owner and mode of each PV's directory, or nothing if it is gone.
    pub directories: BTreeMap<Arc<str>, Option<Permissions>>,
    /// By the PV of each disk whose image is gone.
    pub lost_images: BTreeMap<Arc<str>, Explanation>,
    /// By the PV of each disk.
    pub disk_stops: BTreeMap<Arc<str>, Vec<Stop>>,
    pub limits: Option<LimitFacts>,
    /// By each PV that has a snapshot of ours.
    pub histories: Option<BTreeMap<Arc<str>, History>>,
    pub upkeep: Option<Upkeep>,
}

#[derive(Serialize, Deserialize)]
pub struct OwnerFacts {
    /// Whom the server takes the provisioner for.
    pub own: User,
    pub acting: Acting,
    /// The PVs that have a file which the provisioner could not make again with its owner, and that owner.
    pub strangers: BTreeMap<Arc<str>, u32>,
}

impl ExportFacts {
    /// Whether the provisioner reaches and makes the files of every user but root.
    pub fn reaches_all(&self, owners: &OwnerFacts) -> bool {
        owners.own.uid == 0 || owners.acting == Acting::AsOwner && !matches!(self.squash, Squash::All(_))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// As `namespace/name`.
    pub claim: String,
    /// Its number and its date.
    pub last_scheduled: Option<(u64, Timestamp)>,
    /// The date of its oldest scheduled snapshot.
    pub first: Option<Timestamp>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Upkeep {
    /// By each live PV that has been measured.
    pub usage: BTreeMap<Arc<str>, Usage>,
    /// The archives that should have expired.
    pub overdue: Tally,
    pub leftovers: Tally,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub count: usize,
    /// The ID and the path of one.
    pub example: Option<(String, String)>,
}

/// Volumes are named by their PVs.
#[derive(Default, Serialize, Deserialize)]
pub struct LimitFacts {
    /// Why the quota agent can set no limit now.
    pub agent_trouble: Option<Explanation>,
    pub root: RootWrites,
    pub enforced: Vec<Arc<str>>,
    pub unenforced: Vec<(Arc<str>, Explanation)>,
    /// The agent is at work on these.
    pub awaited: Vec<(Arc<str>, Explanation)>,
    pub nearly_full: Vec<(Arc<str>, Explanation)>,
}

impl InstallFacts {
    /// With nothing examined yet.
    pub fn new(install: Install) -> Self {
        let site = |named: &Arc<NamedExport>| Site {
            named: named.clone(),
            mounted: None,
            server: ServerFacts::default(),
            export: None,
        };
        let sites = install.exports().iter().map(site).collect();
        Self { install, denial: None, lease: None, sites, statuses: BTreeMap::new() }
    }

    pub fn site(&self, export: ExportId) -> &Site {
        &self.sites[export.0]
    }
}

impl Facts {
    pub fn warnings_of(&self, uid: &str, reason: &str) -> &[String] {
        self.warnings.get(&(uid.to_owned(), reason.to_owned())).map_or(&[], Vec::as_slice)
    }

    pub fn serving(&self, provisioner: &str) -> Option<&InstallFacts> {
        self.installs.iter().find(|examined| examined.install.identity.answers_to(provisioner))
    }

    pub fn serving_volume(&self, volume: &Volume) -> Option<&InstallFacts> {
        self.installs.iter().find(|examined| examined.install.identity.owns_volume(volume))
    }

    /// Whether this install has served the PV, and none does since a name was dropped from its settings.
    pub fn has_abandoned(&self, install: &Install, volume: &Volume) -> bool {
        let Some(name) = volume.spec.driver.as_deref().or(volume.provisioner.as_deref()) else { return false };
        let Some(label) = volume.label.as_deref().or(volume.spec.driver.as_deref()) else { return false };
        // Without the Deployments, a PV with another label may well be another install's.
        let was_ours =
            label == install.identity.label() || !self.workloads.is_empty() && install.locate(volume).is_ok();
        was_ours && !install.identity.answers_to(name) && !self.workloads.iter().any(|other| other.may_answer_to(name))
    }

    /// The followed claims that are bound to a PV, with that.
    pub fn bound(&self) -> impl Iterator<Item = (&ClaimFacts, &Volume)> {
        self.storage.iter().flat_map(|storage| {
            let both = storage.followed(self.focus.as_deref()).filter_map(|it| Some((it, storage.volume_of(it)?)));
            both.filter(|(claim, volume)| volume.bound_claim() == Some(&claim.id))
        })
    }

    /// The live class of a PV, if it is this install's.
    pub fn class_of(&self, install: &Install, volume: &Volume) -> Option<&Class> {
        self.storage.as_ref()?.class(&volume.spec.class).filter(|class| install.identity.owns_class(class))
    }

    /// Whether a claim is followed, and is this install's.
    pub fn serves_focus(&self, install: &Install) -> bool {
        let (Some(storage), Some(key)) = (&self.storage, self.focus.as_deref()) else { return false };
        storage.followed(Some(key)).any(|claim| {
            storage.is_of(claim, install) || storage.volume_of(claim).is_some_and(|pv| self.has_abandoned(install, pv))
        })
    }

    /// Whether a claim is followed that this install has nothing to do with, so that its faults would only mislead.
    pub fn is_beside_the_point(&self, install: &Install) -> bool {
        self.focus.is_some() && self.storage.is_some() && !self.serves_focus(install)
    }

    /// Whether a claim is followed that is on another export, so that the faults of this one would only mislead.
    pub fn follows_another(&self, install: &Install, export: ExportId) -> bool {
        let (Some(storage), Some(key)) = (&self.storage, self.focus.as_deref()) else { return false };
        storage.followed(Some(key)).any(|claim| storage.export_of(claim, install).is_some_and(|it| it != export))
    }

    /// The PVs of the followed claims that an install serves on one export, with their directories.
    pub fn served<'a>(
        &'a self,
        install: &'a Install,
        export: ExportId,
    ) -> impl Iterator<Item = (&'a Volume, ExportPath)> {
        let followed =
            |storage: &'a Storage| storage.followed(self.focus.as_deref()).filter_map(|claim| storage.volume_of(claim));
        let ours = self.storage.iter().flat_map(followed).filter(|volume| install.identity.owns_volume(volume));
        ours.filter_map(move |volume| {
            Some((volume, install.locate(volume).ok().filter(|it| it.export == export)?.path))
        })
    }

    /// The classes of an install whose new volumes go to one export.
    pub fn classes_on<'a>(&'a self, install: &'a Install, export: ExportId) -> impl Iterator<Item = &'a Class> {
        let classes = self.storage.iter().flat_map(|storage| &storage.classes);
        classes.filter(move |class| install.export_of_class(class) == Some(export))
    }

    pub fn directories(&self, install: &Install, export: ExportId) -> Vec<(Arc<str>, ExportPath)> {
        let bound = self.served(install, export).filter(|(volume, _)| volume.phase == Phase::Bound);
        bound.map(|(volume, path)| (volume.name.clone(), path)).collect()
    }

    /// Those among them whose class enforces sizes.
    pub fn to_be_limited(&self, install: &Install, export: ExportId) -> BTreeSet<Arc<str>> {
        let class = |volume: &Volume| self.storage.as_ref()?.class(&volume.spec.class);
        let asks = |volume: &Volume| class(volume).is_some_and(|class| enforces_size(class) == Ok(Some(true)));
        self.served(install, export).filter(|(volume, _)| asks(volume)).map(|(volume, _)| volume.name.clone()).collect()
    }

    /// The mount options of the classes and volumes on one export.
    pub fn mount_options<'a>(&'a self, install: &'a Install, export: ExportId) -> impl Iterator<Item = &'a [String]> {
        let of_classes = self.classes_on(install, export).map(|class| &class.mount_options[..]);
        of_classes.chain(self.served(install, export).map(|(volume, _)| &volume.spec.mount_options[..]))
    }

    pub fn pods_of<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().flatten().filter(|pod| workload.owns(pod))
    }
}

impl Storage {
    pub fn class(&self, name: &str) -> Option<&Class> {
        self.classes.iter().find(|class| class.name == name)
    }

    pub fn volume_of(&self, claim: &ClaimFacts) -> Option<&Volume> {
        let name = claim.volume.as_deref()?;
        self.volumes.get(self.volumes.binary_search_by(|volume| (*volume.name).cmp(name)).ok()?)
    }

    /// Whether the claim's PV, or else its class, is this install's.
    pub fn is_of(&self, claim: &ClaimFacts, install: &Install) -> bool {
        match self.volume_of(claim) {
            Some(volume) => install.identity.owns_volume(volume),
            None => self.class(&claim.request.class).is_some_and(|class| install.identity.owns_class(class)),
        }
    }

    /// The export of the claim's PV, or else of its class.
    pub fn export_of(&self, claim: &ClaimFacts, install: &Install) -> Option<ExportId> {
        match self.volume_of(claim) {
            Some(volume) => install.export_of(volume),
            None => install.export_of_class(self.class(&claim.request.class)?),
        }
    }

    /// The claim in focus, or else all.
    pub fn followed<'a>(&'a self, focus: Option<&'a str>) -> impl Iterator<Item = &'a ClaimFacts> {
        self.claims.iter().filter(move |claim| focus.is_none_or(|key| *claim.id.key() == *key))
    }
}

impl ClaimFacts {
    pub fn object(&self) -> String {
        format!("PersistentVolumeClaim {}", self.id.key())
    }
}
