//! The copy of one group on the new export: its first passes, its last one, and what it finds in its way.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;

use super::mover::Mover;
use crate::{
    controller::{cut_over::disk_locks::DiskLocks, mounts::MountedExport},
    export::{Copied, Progress, Summary},
    model::{
        cut_over::{error::CutOverError, intent::Swap},
        error::ReconcileError,
        kubernetes::objects::ClaimRef,
        moving::{
            destination::{Arrival, Destination, arrival},
            error::MoveError,
            group::Group,
            records::set_aside,
        },
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{derived_volume_name, fresh_volume_name, move_paths},
        },
        records::{holder::Holder, record::Record},
    },
    store::{lifecycle, locks::PathGuard, mirror, registry::Registered},
};

/// A last pass that has seen a change is repeated, since a pod's last write may be dated like its start.
const LAST_PASSES: usize = 3;
const LAST_PASS_PAUSE: Duration = Duration::from_secs(1);

pub struct GroupCopy<'a> {
    mover: &'a Mover<'a>,
    source: &'a MountedExport,
    pub group: &'a Group,
    /// The archives of what was at the path: the whole directory, and the single files that differed.
    whole: Record,
    aside: Record,
    inode: u64,
    pub has_changed: bool,
    locks: DiskLocks<'a>,
    _reading: Vec<Registered<(ExportPath, Arc<str>)>>,
}

/// Fails if the copy of a source that held still lacks something.
fn check_complete(summary: &Summary) -> Result<(), MoveError> {
    summary.omission.clone().map_or(Ok(()), |omission| Err(MoveError::Incomplete(omission)))
}

impl Mover<'_> {
    pub(super) fn may_lose_owners(&self, group: &Group) -> bool {
        let cache = &self.from.cache;
        let ignores =
            |claim: &ClaimRef| cache.claim(&claim.key()).is_some_and(|it| it.id == *claim && it.ignores_owners);
        let all_ignore = group.volumes().all(|(volume, _)| volume.claim.as_deref().is_some_and(ignores));
        self.order.ignores_owners || (group.has_volume() && all_ignore)
    }

    pub(super) fn archive_at(&self, path: &ExportPath, group: &Group, pv: String) -> Record {
        set_aside(path, pv.into(), group.first_claim(), &self.from.identity, Timestamp::now())
    }

    /// The records of what has been set aside would otherwise hold the new data's path.
    pub(super) async fn drop_records_in(&self, guard: &PathGuard<'_>, top: &ExportPath) -> Result<(), ReconcileError> {
        let (view, store) = (&self.to.view, self.to.store());
        for record in store.records.near(top) {
            if top.contains(&record.directory())
                && view.identity.owns_record(&record)
                && view.cache.volume(&record.pv).is_none()
            {
                lifecycle::drop_if_vanished(store, guard, &record).await?;
            }
        }
        Ok(())
    }

    /// Comes before the new export takes this record of data that has no PV. Returns what it has set aside.
    pub async fn make_way_for(
        &self,
        source: &MountedExport,
        group: &Group,
        record: &Record,
    ) -> Result<Option<Record>, ReconcileError> {
        let (view, store) = (&self.to.view, self.to.store());
        let known = store.records.get(&record.key());
        let path = match (arrival(record, known.as_deref()), &known) {
            (Arrival::SetAsideFirst(path), _) => path,
            (Arrival::Refuse, Some(known)) => {
                let holder = Holder::of_record(known, &view.identity).describe();
                return Err(MoveError::Occupied { path: store.server_path(&record.path), holder }.into());
            }
            _ => return Ok(None),
        };
        let archive = self.archive_at(&path, group, fresh_volume_name());
        let guard = store.lock([path.clone(), archive.directory()]).await;
        let Found::Directory { inode } = store.mount.find(&path).await? else { return Ok(None) };
        // Otherwise it is another volume's, or the copy of one that has yet to move.
        let is_left_over = view.holders(store, &path, &record.pv).await?.is_empty()
            && source.unless_hung(source.store().mount.find(&path)).await? == Found::Nothing;
        if !is_left_over {
            return Ok(None);
        }
        lifecycle::set_aside(store, &guard, &path, inode, &archive).await.map(|()| Some(archive))
    }
}

impl<'a> GroupCopy<'a> {
    /// Frees the path, and makes the passes that can be made while the pods run.
    pub async fn prepare(
        mover: &'a Mover<'a>,
        source: &'a MountedExport,
        group: &'a Group,
    ) -> Result<Self, ReconcileError> {
        let (from, store, top) = (source.store(), mover.to.store(), &group.top);
        let subject: Arc<str> = group.first_claim().map_or_else(|| top.to_string().into(), ClaimRef::key);
        let guard = from.lock([top.clone()]).await;
        let _reading = group.items.iter().map(|item| from.sources.add((item.directory(), subject.clone()))).collect();
        drop(guard);
        source.unless_hung(mover.check_source(from, group)).await?;
        mover.check_not_source(source, top).await?;

        store.records.refresh().await?;
        let whole = mover.archive_at(top, group, fresh_volume_name());
        let guard = store.lock([top.clone(), whole.directory()]).await;
        let destination = mover.decide(group, top, |facts| facts.for_copying()).await?;
        source.unless_hung(mirror::begin(store, &guard, from, top, destination, &whole)).await?;
        if let Destination::Archive { .. } = destination {
            mover.drop_records_in(&guard, top).await?;
        }
        drop(guard);
        let [staging, _] = move_paths(top);
        if let Destination::Adopt { .. } = destination {
            let [path, staging] = [top, &staging].map(|path| store.server_path(path));
            let note =
                format!("Until this move has ended, what was at {path} is at {staging}, or in an archive beside it.");
            mover.talk.replies.advise(note).await;
        }
        // A resumed move sets aside in the same archive, and a later one of the same path in another.
        let staged = store.mount.find(&staging).await?;
        let aside = mover.archive_at(top, group, derived_volume_name(&format!("{top} {staged:?}")));
        let locks = DiskLocks::of(from, group.volumes().map(|(volume, path)| (&**volume, path)));
        let mut copy = Self { mover, source, group, whole, aside, inode: 0, has_changed: true, locks, _reading };
        let Copied { inode, summary } = Box::pin(copy.first_passes()).await?;
        copy.locks.release();
        (copy.inode, copy.has_changed) = (inode, summary.source_changed);
        Ok(copy)
    }

    async fn pass(&self, progress: &Arc<Progress>) -> Result<Copied, ReconcileError> {
        let from = &self.source.store().mount.export;
        let pass = mirror::pass(
            self.mover.to.store(),
            from,
            &self.aside,
            self.group,
            self.mover.may_lose_owners(self.group),
            progress,
        );
        self.source.unless_hung(pass).await
    }

    fn shown(&self) -> String {
        self.source.store().server_path(&self.group.top)
    }

    async fn first_passes(&self) -> Result<Copied, ReconcileError> {
        let talk = &self.mover.talk;
        if !self.source.unless_hung(self.locks.try_all()).await? {
            // A copy of a disk that is in use would be worth nothing.
            return Ok(Copied {
                inode: mirror::postpone(self.mover.to.store(), &self.group.top).await?,
                summary: Summary::default(),
            });
        }
        let pass = async |progress: &Arc<Progress>| self.pass(progress).await;
        let first = talk.run_with_progress(&format!("Copying {}", self.shown()), &pass).await?;
        let second = talk.run_with_progress(&format!("Syncing {}", self.shown()), &pass).await?;
        check_complete(&second.summary)?;
        // The second pass does not look at the attributes of what the first has copied.
        for warning in first.summary.warnings_for(self.group.is_only_a_disk()) {
            talk.replies.advise(format!("Warning: {warning}.")).await;
        }
        Ok(second)
    }

    pub async fn last_pass(&self) -> Result<(), ReconcileError> {
        let replies = self.mover.talk.replies;
        self.source.unless_hung(self.locks.await_all(replies)).await?;
        for _ in 0..LAST_PASSES {
            replies.report(format!("Making the last pass over {}", self.shown()));
            let last = self.pass(&Arc::default()).await?;
            check_complete(&last.summary)?;
            if last.inode != self.inode {
                return Err(
                    CutOverError::DirectoryChanged(self.mover.to.store().server_path(&self.swap().staging())).into()
                );
            }
            if !last.summary.source_changed {
                return Ok(());
            }
            sleep(LAST_PASS_PAUSE).await;
        }
        Err(MoveError::StillWritten(self.shown()).into())
    }

    pub fn swap(&self) -> Swap {
        Swap { path: self.group.top.clone(), incoming: self.inode, outgoing: None, archive: None }
    }

    /// Nobody has come to the path on the new export while the copy was made.
    pub async fn check_vacant(&self) -> Result<(), ReconcileError> {
        let Self { mover, group, .. } = self;
        mover.from.await_all_volumes().await?;
        match mover.decide(group, &group.top, |facts| facts.for_copying()).await? {
            Destination::Resume => Ok(()),
            _ => Err(CutOverError::DirectoryChanged(mover.to.store().server_path(&group.top)).into()),
        }
    }

    /// The archives that have what was at the path before.
    pub async fn set_aside(&self) -> Vec<Record> {
        let mut archives = Vec::new();
        for archive in [&self.whole, &self.aside] {
            let exists =
                self.mover.to.store().mount.find(&archive.directory()).await.is_ok_and(|found| found != Found::Nothing);
            archives.extend(exists.then(|| archive.clone()));
        }
        archives
    }
}
