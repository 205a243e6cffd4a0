//! One step of `move`: the snapshots of a claim follow their volume.

use std::{collections::HashSet, sync::Arc};

use bytesize::ByteSize;
use jiff::Timestamp;

use super::mover::Mover;
use crate::{
    controller::{
        mounts::MountedExport,
        snapshots::take::{RESERVE, with_copy},
        task::{Task, check_agreed, step_row},
    },
    export::Summary,
    model::{
        commands::{
            protocol::{Outcome, PlanRow},
            rows::Step,
        },
        error::ReconcileError,
        kubernetes::objects::ClaimRef,
        moving::{
            destination::{SnapshotArrival, snapshot_arrival},
            error::MoveError,
            receipt::Receipt,
            records::set_aside,
        },
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{digest, fresh_volume_name},
        },
        records::record::Record,
        snapshots::snapshot::Snapshot,
        text::counted,
    },
    store::{
        lifecycle,
        snapshots::{self, SnapshotCopyOptions},
    },
    telemetry::metrics::Operation,
};

pub struct MoveSnapshots<'a> {
    pub mover: Mover<'a>,
    pub source: &'a MountedExport,
    /// Those of one claim's folder, from the oldest.
    pub snapshots: Vec<Arc<Snapshot>>,
}

impl Task for MoveSnapshots<'_> {
    fn subject(&self) -> String {
        let folder = self.snapshots.first().map(|first| &first.folder);
        digest(&format!("{} {folder:?} {}", self.source.named(), self.mover.to.named()))
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        Ok(step_row(self.subject(), Vec::from_iter(self.name()), self.mover.to.unless_hung(self.step()).await))
    }

    /// A snapshot never changes, and one that was taken since the plan must follow its volume too.
    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError> {
        check_agreed(&self.subject(), agreed)?;
        self.mover.talk.counted(Operation::Move, self.carry_out()).await
    }
}

impl MoveSnapshots<'_> {
    pub fn name(&self) -> Option<String> {
        self.snapshots.first().map(|it| format!("snapshots of {}/{}", it.namespace(), it.claim))
    }

    async fn arrival(&self, snapshot: &Snapshot) -> Result<SnapshotArrival, ReconcileError> {
        let (store, tree) = (self.mover.to.store(), snapshot.tree());
        let found = store.mount.find(&tree).await?;
        let from = &self.source.store().mount.export;
        let compare = async |progress: &_| self.source.unless_hung(store.compare(&tree, from, &tree, progress)).await;
        let is_equal = matches!(found, Found::Directory { .. })
            && self.mover.talk.run_with_progress(&format!("Comparing the snapshot {}", snapshot.id), compare).await?.is_equal
            // Its list of owners would have to be compared too.
            && !snapshot.has_owner_list;
        Ok(snapshot_arrival(found, is_equal))
    }

    async fn step(&self) -> Result<Step, ReconcileError> {
        let (mut size, mut needed, mut there, mut differing) = (0_u64, 0_u64, 0, 0);
        let ids: HashSet<_> = self.snapshots.iter().map(|snapshot| &snapshot.id).collect();
        for snapshot in &self.snapshots {
            let is_linked = snapshot.linked_to.as_ref().is_some_and(|other| ids.contains(other));
            let bytes = snapshot.bytes.saturating_sub(if is_linked { snapshot.linked_bytes } else { 0 });
            let arrival = self.arrival(snapshot).await?;
            size = size.saturating_add(bytes);
            needed = needed.saturating_add(if arrival == SnapshotArrival::Accept { 0 } else { bytes });
            there += usize::from(arrival == SnapshotArrival::Accept);
            differing += usize::from(matches!(arrival, SnapshotArrival::SetAsideFirst { .. }));
        }
        let notes = [
            (there > 0).then(|| format!("{} there already.", counted(there, "is", "are"))),
            (differing > 0).then(|| {
                format!(
                    "{} there already and not equal, and first set aside as archives.",
                    counted(differing, "is", "are")
                )
            }),
        ];
        Ok(Step {
            action: Some(format!(
                "copy {} ({})",
                counted(self.snapshots.len(), "snapshot", "snapshots"),
                ByteSize(size)
            )),
            notes: notes.into_iter().flatten().collect(),
            copy: Some(self.mover.transfer("snapshot", size, needed).await?),
            ..Step::default()
        })
    }

    async fn carry_out(&self) -> Result<String, ReconcileError> {
        let mover = &self.mover;
        let _reserved = mover.talk.leadership.cut_overs.reserve([self.subject().into()])?;
        let volumes = self.snapshots.iter().filter_map(|snapshot| mover.from.cache.volume(&snapshot.pv));
        if volumes.into_iter().any(|volume| !volume.is_due() && mover.from.locate(&volume).is_ok()) {
            return Err(MoveError::VolumeStays.into());
        }
        mover.to.store().snapshots.load().await?;
        let mut said = format!("copied {}", counted(self.snapshots.len(), "snapshot", "snapshots"));
        for snapshot in &self.snapshots {
            if let Some(archive) = Box::pin(self.bring(snapshot)).await? {
                said += &format!(". What had the ID {} there before is the archive {}", snapshot.id, archive.id());
            }
        }
        Ok(said)
    }

    /// Rule 22. A snapshot's path is reserved, so the archive lies at the export's top.
    async fn set_aside(&self, snapshot: &Snapshot, inode: u64) -> Result<Record, ReconcileError> {
        let store = self.mover.to.store();
        let claim =
            ClaimRef { namespace: snapshot.namespace().into(), name: (*snapshot.claim).into(), uid: "none".into() };
        let path = ExportPath::default().child(&format!("snapshot-{}", snapshot.id));
        let archive =
            set_aside(&path, fresh_volume_name().into(), Some(&claim), &self.mover.from.identity, Timestamp::now());
        let guard = store.lock([snapshot.tree(), archive.directory()]).await;
        lifecycle::set_aside(store, &guard, &snapshot.tree(), inode, &archive).await?;
        store.snapshots.afresh(snapshot).await?;
        Ok(archive)
    }

    /// Returns the archive of what was in its way.
    async fn bring(&self, snapshot: &Arc<Snapshot>) -> Result<Option<Record>, ReconcileError> {
        let Self { mover, source, .. } = self;
        let (from, store) = (source.store(), mover.to.store());
        let guard = from.lock([snapshot.tree()]).await;
        let _reading =
            from.sources.add((snapshot.tree(), format!("{}/{}", snapshot.namespace(), snapshot.claim).into()));
        drop(guard);
        let arrived = Snapshot { is_moved_away: false, ..Snapshot::clone(snapshot) };
        snapshots::erase_remainder(store, &snapshot.erase_path(), &snapshot.id).await?;
        let arrival = self.arrival(snapshot).await?;
        let archive = match arrival {
            SnapshotArrival::Obstructed => {
                return Err(MoveError::Obstructed(store.server_path(&snapshot.tree())).into());
            }
            SnapshotArrival::SetAsideFirst { inode } => Some(self.set_aside(snapshot, inode).await?),
            SnapshotArrival::Accept | SnapshotArrival::Copy => None,
        };
        if arrival == SnapshotArrival::Accept {
            snapshots::accept(store, arrived).await?;
        } else {
            let export = Some(from.mount.export.clone());
            let options =
                SnapshotCopyOptions { export, directory: snapshot.tree(), reserve_percent: RESERVE, needs_lock: false };
            // One that has lost files must still show that afterwards, so only what this copy leaves out is taken off.
            let complete = |copy: Summary, previous: Option<&Snapshot>, _| Snapshot {
                files: arrived.files.saturating_sub(copy.entries - copy.made.entries),
                ..with_copy(arrived.clone(), &copy, previous)
            };
            let take = async |progress: &_| {
                source.unless_hung(snapshots::take(store, &arrived, options, progress, complete)).await
            };
            mover.talk.run_with_progress(&format!("Copying the snapshot {}", snapshot.id), take).await?;
        }
        // It comes before the mark, after which no move looks at this snapshot again.
        store.arrivals.note(vec![Receipt::of_snapshot(snapshot)]).await;
        let marked = Snapshot { is_moved_away: true, ..Snapshot::clone(snapshot) };
        let mark = async || source.unless_hung(snapshots::change(from, snapshot, marked.clone())).await.is_ok();
        let is_marked = async || {
            source.unless_hung(from.snapshots.afresh(snapshot)).await.is_ok_and(|it| it.as_deref() == Some(&marked))
        };
        if !(mark().await || source.check().is_ok() && (is_marked().await || mark().await)) {
            store.arrivals.note(vec![Receipt::of_unmarked(snapshot, &source.named().address.to_string())]).await;
        }
        Ok(archive)
    }
}
