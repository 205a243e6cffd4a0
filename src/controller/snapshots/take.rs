//! Takes one snapshot of a bound volume.

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use jiff::Timestamp;

use crate::{
    cluster::{events::Events, writes::Writer},
    controller::{
        leadership::Leadership,
        mounts::MountedExport,
        operations::{count_success, counting_failure},
        view::ClusterView,
    },
    export::{Progress, Summary},
    model::{
        error::ReconcileError,
        kubernetes::objects::{Claim, ClaimRef, Volume},
        paths::export_path::ExportPath,
        snapshots::{
            error::SnapshotError,
            snapshot::{SOURCE_CHANGED, Snapshot, VERSION, folder_of, next_number},
            tiers::Tiers,
        },
    },
    store::{
        handle::Store,
        registry::{Registered, Registry},
        snapshots::{SnapshotCopyOptions, take},
    },
    telemetry::metrics::{Metrics, Operation},
};

/// The part of the export, in percent, that no snapshot takes.
const SCHEDULED_RESERVE: u64 = 10;
pub const RESERVE: u64 = 1;
/// A snapshot that waits longer for its turn gets a date of its own.
const TOGETHER: Duration = Duration::from_secs(10);

/// Why a snapshot is taken.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// All that one command takes have its date, so that `restore --at` finds them together.
    Command(Timestamp),
    Schedule {
        kept: Tiers,
    },
    /// The VolumeSnapshotContent of this name.
    Content(&'a str),
    Backup,
}

impl Occasion<'_> {
    fn date(self, began: Timestamp) -> Timestamp {
        match self {
            Self::Command(date) if began < date + TOGETHER => date,
            _ => began,
        }
    }
}

pub struct Snapshotter<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub api: &'a Writer,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    /// The PVs that are being restored or moved.
    pub reserved: &'a Registry<Arc<str>>,
}

/// `previous` is the snapshot that the copy could link to.
pub fn with_copy(snapshot: Snapshot, copy: &Summary, previous: Option<&Snapshot>) -> Snapshot {
    Snapshot {
        bytes: copy.bytes,
        linked_to: previous.filter(|_| copy.reused_bytes > 0).map(|previous| previous.id.clone()),
        linked_bytes: copy.reused_bytes,
        has_reflinks: copy.has_reflinks || (copy.reused_bytes > 0 && previous.is_some_and(|it| it.has_reflinks)),
        has_owner_list: copy.lost_owners.is_some(),
        warnings: [&snapshot.warnings[..], &copy.warnings].concat(),
        ..snapshot
    }
}

impl<'a> Snapshotter<'a> {
    pub fn on(leadership: Leadership<'a>, export: &'a MountedExport) -> Self {
        let Leadership { api, events, metrics, cut_overs, .. } = leadership;
        Self { view: &export.view, store: export.store(), api, events, metrics, reserved: &cut_overs.reserved }
    }

    pub fn source(&self, volume: &Volume) -> Result<ExportPath, SnapshotError> {
        match self.view.locate_serving(volume).map_err(SnapshotError::Unserved)? {
            path if path.is_root() => Err(SnapshotError::Root),
            _ if self.reserved.has(&volume.name) => Err(SnapshotError::Busy),
            path => Ok(path),
        }
    }

    /// The volume's directory, which is neither renamed nor erased until the result is dropped.
    pub async fn keep_source(
        &self,
        claim: &ClaimRef,
        volume: &Volume,
        occasion: Occasion<'_>,
    ) -> Result<(ExportPath, Registered<(ExportPath, Arc<str>)>), ReconcileError> {
        let Self { view, store, .. } = *self;
        let directory = self.source(volume)?;
        // Rule 15. The lock keeps a reclaim from passing between this look at the claim and the entry that protects it.
        let _guard = store.lock([directory.clone()]).await;
        // The snapshot-controller keeps a deleted claim until its VolumeSnapshot is ready.
        let counts = |it: &Arc<Claim>| it.id == *claim && (!it.terminating || matches!(occasion, Occasion::Content(_)));
        view.cache.claim(&claim.key()).filter(counts).ok_or(ReconcileError::Outdated)?;
        Ok((directory.clone(), store.sources.add((directory, claim.key()))))
    }

    /// What is known of a snapshot before its copy.
    pub async fn draft(
        &self,
        claim: &ClaimRef,
        volume: &Volume,
        id: &str,
        occasion: Occasion<'_>,
    ) -> Result<Snapshot, ReconcileError> {
        let (view, taken_at) = (self.view, occasion.date(Timestamp::now()));
        let (kept, content) = match occasion {
            Occasion::Command(_) | Occasion::Backup => (None, None),
            Occasion::Schedule { kept } => (Some(kept), None),
            Occasion::Content(name) => (None, Some(name.into())),
        };
        Ok(Snapshot {
            version: VERSION,
            id: id.into(),
            provisioner: view.identity.provisioner.as_str().into(),
            cluster: view.identity.cluster.clone(),
            pv: volume.name.clone(),
            claim: claim.name.as_str().into(),
            namespace_uid: self.api.namespace_uid(claim).await?.unwrap_or_default(),
            gid: volume.spec.gid,
            disk: volume.spec.disk,
            capacity: volume.spec.shape().bytes,
            content,
            taken_at,
            kept,
            is_for_backup: matches!(occasion, Occasion::Backup),
            folder: folder_of(&claim.namespace, &claim.name),
            ..Snapshot::default()
        })
    }

    pub async fn take(
        &self,
        claim: &ClaimRef,
        volume: &Volume,
        id: &str,
        occasion: Occasion<'_>,
        progress: &Arc<Progress>,
    ) -> Result<Arc<Snapshot>, ReconcileError> {
        let Self { store, events, metrics, .. } = *self;
        let (directory, _kept) = self.keep_source(claim, volume, occasion).await?;
        let started = Timestamp::now();
        let draft = self.draft(claim, volume, id, occasion).await?;
        let complete = |copy: Summary, previous: Option<&Snapshot>, began| Snapshot {
            taken_at: occasion.date(began),
            number: next_number(previous, occasion.date(began)),
            source_changed: copy.source_changed,
            files: copy.made.entries,
            // A file that was being written may have shrunk before it was read.
            apparent_bytes: Some(if copy.source_changed { 0 } else { copy.made.apparent_bytes }),
            ..with_copy(draft.clone(), &copy, previous)
        };
        let source = SnapshotCopyOptions {
            export: None,
            directory,
            needs_lock: volume.spec.disk.is_some(),
            reserve_percent: if draft.kept.is_some() || draft.is_for_backup { SCHEDULED_RESERVE } else { RESERVE },
        };
        let snapshot =
            counting_failure(metrics, Operation::Snapshot, take(store, &draft, source, progress, complete)).await?;
        count_success(metrics, Operation::Snapshot, started);

        let caveat = if snapshot.source_changed { format!(", but {SOURCE_CHANGED}") } else { String::new() };
        let note =
            format!("took the snapshot {id}, of {} files and {}{caveat}", snapshot.files, ByteSize(snapshot.bytes));
        if !snapshot.is_for_backup {
            events.note(claim, "SnapshotTaken", &note).await;
        }
        if snapshot.lacks_owners() {
            let fix = store.mount.export.acting().fix();
            let warning = format!(
                "the server refused the snapshot {id} the owners of some files, so they are stored beside it. To restore it with them, {fix}"
            );
            events.warn(claim, "SnapshotWarning", &warning).await;
        }
        for warning in &snapshot.warnings {
            events.warn(claim, "SnapshotWarning", warning).await;
        }
        Ok(snapshot)
    }
}
