//! Carries out one task of `move`: it copies, syncs again, and cuts over.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::{
    former::{Former, Reach},
    plan::{Method, Mover, Task},
};
use crate::{
    controller::cut_over::disk_locks::DiskLocks,
    controller::snapshots::take::{RESERVE, with_copy},
    export::{Copied, Progress, Summary},
    model::{
        cut_over::{
            error::CutOverError,
            intent::{Intent, Swap},
        },
        error::ReconcileError,
        kubernetes::objects::ClaimRef,
        moving::{
            destination::Destination,
            error::MoveError,
            group::{Group, Item},
            records::{carried, of_unrecorded, of_volume, set_aside},
        },
        paths::{
            found::Found,
            names::{derived_volume_name, fresh_volume_name, move_paths},
        },
        records::{live::live_record, record::Record},
        snapshots::snapshot::Snapshot,
        text::counted,
    },
    store::{
        handle::Store,
        mirror,
        snapshots::{self, Source},
    },
};

/// A last pass that has seen a change is repeated, since a pod's last write may be dated like its start.
const LAST_PASSES: usize = 3;
const LAST_PASS_PAUSE: Duration = Duration::from_secs(1);
/// The former export gets its records later if it does not answer now.
const MARKING_DEADLINE: Duration = Duration::from_secs(5);

fn first_claim(group: &Group) -> Option<&ClaimRef> {
    let of_volumes = group.volumes().filter_map(|(volume, _)| volume.claim.as_deref());
    of_volumes.chain(group.records().filter_map(|record| record.claim.as_deref())).next()
}

/// Fails if the copy of a source that held still lacks something.
fn check_complete(summary: &Summary) -> Result<(), MoveError> {
    summary.omission.clone().map_or(Ok(()), |omission| Err(MoveError::Incomplete(omission)))
}

impl Mover<'_> {
    /// Returns what to tell the administrator.
    pub async fn run(&self, task: &Task) -> Result<String, ReconcileError> {
        let open = self.cut_over.open;
        match (task, self.method) {
            (Task::Group(group), _) => {
                let names = group.volumes().map(|(volume, _)| volume.name.clone());
                let _reserved = open.reserve(names.chain([format!("{}/", group.top).into()]))?;
                // A future that holds another is twice its size, so the large ones are kept off the stack.
                Box::pin(self.move_group(group)).await
            }
            (Task::Snapshots(all), Method::Copy(store)) => {
                let _reserved = open.reserve(all.iter().map(|snapshot| snapshot.id.clone()))?;
                for snapshot in all {
                    self.move_snapshot(store, snapshot).await?;
                }
                Ok(format!("copied {}", counted(all.len(), "snapshot", "snapshots")))
            }
            (Task::Snapshots(_), _) => Err(MoveError::Unmounted.into()),
        }
    }

    async fn move_group(&self, group: &Group) -> Result<String, ReconcileError> {
        let Former { view, new_view, .. } = self.former;
        self.check_group(group)?;
        self.check_fence(group).await?;
        let mut said = String::new();
        match self.method {
            Method::Same => {
                self.check_present(group).await?;
                self.rebind(group, None, Vec::new(), async { Ok(()) }).await?;
            }
            Method::NoCopy => {
                self.check_copies(group).await?;
                let check_again = async { self.check_copies(group).await.map(drop) };
                self.rebind(group, None, self.records(group, self.former.new_store, false), check_again).await?;
            }
            Method::Copy(store) => said = Box::pin(self.copy_group(store, group)).await?,
        }
        if let Some(Reach::Apart(store)) = self.former.last_reach() {
            let unrecorded = group.items.iter().filter_map(|item| match item {
                Item::Volume(volume, path) => Some(live_record(volume, path, None, &view.identity)),
                Item::Unrecorded(path) => Some(of_unrecorded(path, &view.identity)).filter(|_| path.is_recordable()),
                Item::Recorded(_) => None,
            });
            drop(timeout(MARKING_DEADLINE, self.former.mark_stale(store, &group.top, unrecorded.collect())).await);
        }
        let address = &new_view.identity.address;
        Ok(format!("moved to {}:{}{said}", address.server, address.server_path(&group.top)))
    }

    /// The group's records for the new export. `known` has those that the data comes with.
    fn records(&self, group: &Group, known: &Store, is_checked: bool) -> Vec<Record> {
        let identity = &self.former.new_view.identity;
        let of_volumes = group.volumes().map(|(volume, path)| {
            of_volume(volume, path, known.records.of_volume(&volume.name).as_deref(), is_checked, identity)
        });
        // What an erase has left comes along as a directory, and nothing goes on with that erase.
        let is_carried = |record: &&Arc<Record>| identity.owns_record(record) && record.directory().is_recordable();
        of_volumes.chain(group.records().filter(is_carried).map(|record| carried(record, Timestamp::now()))).collect()
    }

    async fn rebind(
        &self,
        group: &Group,
        swap: Option<Swap>,
        records: Vec<Record>,
        last_changes: impl Future<Output = Result<(), ReconcileError>>,
    ) -> Result<(), ReconcileError> {
        let identity = &self.former.new_view.identity;
        let remake = |volume: &_, old: &_| self.remake(volume, old);
        let order = self.order_for(group, &remake);
        let volumes = self.cut_over.await_check(&order, || self.check_group(group)).await?;
        let intent =
            Intent { records, ..Intent::new(identity, format!("the move to {}", identity.address), volumes, swap) };
        Box::pin(self.cut_over.switch(intent, &order, last_changes, Box::pin(self.check_vacant(group)))).await
    }

    /// Nobody has come to the path on the new export while the copy was made.
    async fn check_vacant(&self, group: &Group) -> Result<(), ReconcileError> {
        self.former.view.await_all_volumes().await?;
        match self.decide(group, &group.top, |facts| facts.for_copying()).await? {
            Destination::Resume => Ok(()),
            _ => Err(CutOverError::DirectoryChanged(self.former.new_store.server_path(&group.top)).into()),
        }
    }

    /// Returns what to add to the outcome.
    async fn copy_group(&self, from: &Store, group: &Group) -> Result<String, ReconcileError> {
        let Former { new_view, new_store: store, .. } = *self.former;
        let top = &group.top;
        let archive = |pv: String| set_aside(top, pv.into(), first_claim(group), &new_view.identity, Timestamp::now());
        let subject: Arc<str> = first_claim(group).map_or_else(|| top.to_string().into(), ClaimRef::key);
        let _sources: Vec<_> =
            group.items.iter().map(|item| from.sources.add((item.directory(), subject.clone()))).collect();
        self.former.unless_hung(self.check_source(from, group)).await?;

        self.check_not_former(from, top).await?;

        store.records.refresh().await?;
        let whole = archive(fresh_volume_name());
        let guard = store.lock([top.clone(), whole.directory()]).await;
        let destination = self.decide(group, top, |facts| facts.for_copying()).await?;
        mirror::begin(store, &guard, top, destination, &whole).await?;
        drop(guard);
        if let Destination::Adopt { .. } = destination {
            let [path, staging] = [top, &move_paths(top)[0]].map(|path| store.server_path(path));
            let note =
                format!("Until this move has ended, what was at {path} is at {staging}, or in an archive beside it.");
            self.replies.advise(note).await;
        }

        // A resumed move sets aside in the same archive, and a later one of the same path in another.
        let staged = store.mount.find(&move_paths(top)[0]).await?;
        let aside = archive(derived_volume_name(&format!("{top} {staged:?}")));
        let claim_ignores = |claim: &ClaimRef| {
            new_view.cache.claim(&claim.key()).is_some_and(|it| it.id == *claim && it.ignores_owners)
        };
        let mut asked =
            group.volumes().map(|(volume, _)| volume.claim.as_deref().is_some_and(claim_ignores)).peekable();
        let ignores_owners = self.order.ignores_owners || (asked.peek().is_some() && asked.all(|ignores| ignores));
        let pass = async |progress: &Arc<Progress>| {
            self.former
                .unless_hung(mirror::pass(store, &from.mount.export, &aside, group, ignores_owners, progress))
                .await
        };
        let shown = from.server_path(top);
        let locks = DiskLocks::of(from, group.volumes().map(|(volume, path)| (&**volume, path)));
        let Copied { inode, summary } = if self.former.unless_hung(locks.try_all()).await? {
            let first = self.cut_over.attend(self.replies, &format!("Copying {shown}"), &pass).await?;
            let second = self.cut_over.attend(self.replies, &format!("Syncing {shown}"), &pass).await?;
            check_complete(&second.summary)?;
            // The second pass does not look at the attributes of what the first has copied.
            for warning in first.summary.warnings_for(group.is_only_a_disk()) {
                self.replies.advise(format!("Warning: {warning}.")).await;
            }
            second
        } else {
            // A copy of a disk that is in use would be worth nothing.
            Copied { inode: mirror::postpone(store, top).await?, summary: Summary::default() }
        };
        locks.release();

        let last_pass = async {
            self.former.unless_hung(locks.await_all(self.replies)).await?;
            for _ in 0..LAST_PASSES {
                self.replies.report(format!("Making the last pass over {shown}"));
                let last = pass(&Arc::default()).await?;
                check_complete(&last.summary)?;
                if last.inode != inode {
                    return Err(CutOverError::DirectoryChanged(store.server_path(&move_paths(top)[0])).into());
                }
                if !last.summary.source_changed {
                    return Ok(());
                }
                sleep(LAST_PASS_PAUSE).await;
            }
            Err(ReconcileError::from(MoveError::StillWritten(shown.clone())))
        };
        let records = self.records(group, from, true);
        if group.volumes().next().is_some() {
            let swap = Swap { path: top.clone(), incoming: inode, outgoing: None, archive: None };
            self.rebind(group, Some(swap), records, Box::pin(last_pass)).await?;
        } else {
            if summary.source_changed {
                last_pass.await?;
            }
            self.check_vacant(group).await?;
            mirror::move_in(store, top, inode, &records).await?;
        }
        let mut said = String::new();
        for archive in [&whole, &aside] {
            if store.mount.find(&archive.directory()).await.is_ok_and(|found| found != Found::Nothing) {
                said += &format!(". What was there before, and differed, is the archive {}", archive.id());
            }
        }
        Ok(said)
    }

    async fn move_snapshot(&self, from: &Store, snapshot: &Arc<Snapshot>) -> Result<(), ReconcileError> {
        let store = self.former.new_store;
        store.snapshots.reread(&snapshot.folder).await?;
        snapshots::erase_remainder(store, &snapshot.erase_path(), &snapshot.id).await?;
        let source = Source {
            export: Some(from.mount.export.clone()),
            directory: snapshot.tree(),
            reserve_percent: RESERVE,
            needs_lock: false,
        };
        let complete =
            |copy: Summary, previous: Option<&Snapshot>| with_copy(Snapshot::clone(snapshot), &copy, previous);
        let take = async |progress: &_| {
            self.former.unless_hung(snapshots::take(store, snapshot, source, progress, complete)).await
        };
        self.cut_over.attend(self.replies, &format!("Copying the snapshot {}", snapshot.id), take).await?;
        self.former
            .unless_hung(snapshots::change(from, snapshot, Snapshot { is_stale: true, ..Snapshot::clone(snapshot) }))
            .await
    }
}
