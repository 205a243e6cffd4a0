//! `restore`: gives a bound claim a copy of a snapshot or an archive. What it held becomes an archive.

use std::{collections::BTreeSet, ops::Deref, slice};

use bytesize::ByteSize;
use jiff::Timestamp;
use serde_json::Value;

use super::{
    disk_locks::DiskLocks,
    drive::LastChanges,
    request::{CutOver, CutOverRequest},
    restoring::{Restoring, Source},
};
use crate::{
    controller::{
        disks::UNRESERVED,
        limits::limiter::{LimitedDirectory, Limiter},
        snapshots::following::pass_on,
        task::{Task, check_agreed, step_row},
    },
    export::{CopyRequest, Export, Fitting, Owners},
    model::{
        commands::{
            protocol::{Downtime, Outcome, PlanRow},
            rows::Step,
        },
        cut_over::{
            check::{User, to_evict},
            error::{CutOverError, RestoreInPlaceError},
            intent::{Intent, Kind, Swap},
        },
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::records::of_volume,
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{copy_path, fresh_volume_name},
        },
        quota::{amount::Amount, error::QuotaError},
        reclaim::step::replaced_data,
        records::blocking::{Purpose, blocker},
        settings::permissions::Permissions,
        snapshots::snapshot::Snapshot,
        space::Space,
    },
    store::{disks, intents},
    telemetry::metrics::Operation,
};

pub struct RestoreInPlace<'a>(pub Restoring<'a>);

impl<'a> Deref for RestoreInPlace<'a> {
    type Target = Restoring<'a>;

    fn deref(&self) -> &Restoring<'a> {
        &self.0
    }
}

fn unchanged(_: &Volume, old: &Value) -> Value {
    old.clone()
}

impl Task for RestoreInPlace<'_> {
    fn subject(&self) -> String {
        self.claim.key().to_string()
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        Ok(step_row(self.facts(), vec![self.subject()], self.step().await))
    }

    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError> {
        check_agreed(&self.facts(), agreed)?;
        self.talk.counted(Operation::Restore, self.restore()).await
    }
}

impl RestoreInPlace<'_> {
    fn request(&self) -> CutOverRequest<'_> {
        let volumes = vec![self.volume.clone()];
        CutOverRequest {
            volumes,
            remake: &unchanged,
            // A pod that has started since the plan must not come back on a mixture.
            downtime: Downtime {
                may_restart: self.order.downtime.may_restart && self.order.claims.len() == 1,
                ..self.order.downtime
            },
            is_server_dead: false,
            replies: self.talk.replies,
        }
    }

    fn limiter(&self) -> Limiter<'_> {
        Limiter { view: &self.export.view, store: self.export.store(), events: self.talk.leadership.events }
    }

    /// A claim's pods start again as soon as it has its data, whatever their other claims have.
    async fn check_pods(&self) -> Result<Vec<User>, ReconcileError> {
        if self.order.claims.len() > 1 {
            let (users, _) = self.talk.leadership.api.users_of(slice::from_ref(&self.claim), false).await?;
            to_evict(&users).try_for_each(|user| Err(RestoreInPlaceError::InUseAmongSeveral(user.pod.key())))?;
        }
        Ok(CutOver::on(self.talk.leadership, self.export).check(&self.request()).await?.1)
    }

    fn other_claims_of(&self, users: &[User]) -> Option<String> {
        let others = users.iter().flat_map(|user| &user.claims).filter(|name| **name != self.claim.name);
        let others = Vec::from_iter(BTreeSet::from_iter(others.map(String::as_str))).join(", ");
        (!others.is_empty()).then(|| {
            format!(
                "Warning: its pods also use {others}, which will not go back in time. If the data belongs together, stop \
                 the pods, and restore all claims in one command with --at."
            )
        })
    }

    /// Rule 4. Returns the inode of the volume's directory, unless that is missing.
    async fn check_alone(&self, path: &ExportPath) -> Result<Option<u64>, ReconcileError> {
        let (view, store) = (&self.export.view, self.export.store());
        view.await_all_volumes().await?;
        let holders = view.holders(store, path, &self.volume.name).await?;
        if let Some(holder) = blocker(Purpose::Replace, path, &holders) {
            return Err(RestoreInPlaceError::Shared { path: store.server_path(path), holder: holder.describe() }.into());
        }
        match store.mount.find(path).await? {
            Found::Directory { inode } => Ok(Some(inode)),
            Found::Nothing => Ok(None),
            Found::Other => Err(RestoreInPlaceError::Obstructed(store.server_path(path)).into()),
        }
    }

    /// The limit that the restored data must have. A volume that is left unlimited stays so until it fits.
    async fn limit(&self, path: &ExportPath) -> Result<Option<Amount>, ReconcileError> {
        let subject = LimitedDirectory::of_volume(&self.export.view, &self.volume, path.clone());
        let standing = self.export.store().limits.look(&subject.pv, path, subject.enforces).await?;
        match standing.check() {
            _ if subject.enforces == Some(false) => Ok(None),
            Ok(None) => Ok(None),
            Err(error) if error.is_of_directory() => Ok(None),
            _ => self.limiter().check_agent().await.map(|()| Some(Amount::limit_for(subject.size))),
        }
    }

    async fn step(&self) -> Result<Step, ReconcileError> {
        let store = self.export.store();
        let path = self.path()?;
        let found = self.source().await?;
        let source = &found.data;
        let has_data = self.check_alone(&path).await?.is_some();
        let users = self.check_pods().await?;
        let mut lack = None;
        if let Some(snapshot) = source.snapshot.as_ref().filter(|_| source.backup.is_none()) {
            let from = source.export;
            let count = async |progress: &_| from.unless_hung(from.store().check_complete(snapshot, progress)).await;
            lack = match self.talk.run_with_progress("Counting", count).await {
                Err(ReconcileError::Failed(lack)) if self.order.accepts_incomplete => {
                    Some(format!("Warning: {}.", lack.cause))
                }
                counted => counted.map(|()| None)?,
            };
        }
        let used = match &source.snapshot {
            Some(snapshot) => Amount { bytes: snapshot.bytes, inodes: snapshot.files },
            None => {
                let from = source.export;
                let measure =
                    async |progress: &_| from.unless_hung(from.store().size_of(&source.directory, progress)).await;
                self.talk.run_with_progress("Measuring", measure).await?
            }
        };
        if let Some(limit) = self.limit(&path).await?.filter(|limit| !used.fits(*limit)) {
            return Err(QuotaError::SourceTooLarge { used, limit }.into());
        }
        let bytes = used.bytes;
        let status = store.mount.run(Export::inspect).await?;
        let takes_space = source.other_than(self.export).is_some()
            || source.backup.is_some()
            || !source.snapshot.as_ref().is_some_and(|snapshot| snapshot.has_reflinks);
        Space::reported(status.size, status.free)
            .filter(|_| takes_space)
            .map(|space| space.after(bytes))
            .transpose()?;

        let mut notes = Vec::from_iter(has_data.then(|| "What it holds now becomes an archive.".to_owned()));
        notes.extend(DiskLocks::of(store, [(&*self.volume, &path)]).warning().await?);
        notes.extend(self.notes_on(&found).into_iter().chain(lack).chain(self.other_claims_of(&users)));
        Ok(Step {
            action: Some(format!("give it a copy of {} ({})", found.dated_name(), ByteSize(bytes))),
            notes,
            pods: to_evict(&users).map(|user| user.pod.clone()).collect(),
            ..Step::default()
        })
    }

    /// Returns what to tell the administrator.
    async fn restore(&self) -> Result<String, ReconcileError> {
        let Restoring { talk, export, volume, .. } = &self.0;
        let (view, store, cut_over) = (&export.view, export.store(), CutOver::on(talk.leadership, export));
        let _reserved = talk.leadership.cut_overs.reserve([volume.name.clone()])?;
        let path = self.path()?;
        let Source { data: source, name, .. } = self.source().await?;
        let reading = source.keep_for(self.claim.key()).await;
        let backup = source.fetch_for(talk.leadership.mounts, self.claim.key());
        let request = self.request();
        let volumes = cut_over.await_check(&request, || Ok(())).await?;

        let known = store.records.of_volume(&volume.name);
        let class = view.own_class(&volume.spec.class);
        let replaced_now = |name| {
            replaced_data(volume, &path, known.as_deref(), class.as_deref(), name, &view.identity, Timestamp::now())
        };
        let archive = replaced_now(fresh_volume_name().into());
        let limited = self.limit(&path).await?.map(|limit| LimitedDirectory {
            pv: archive.pv.clone(),
            path: path.clone(),
            is_copy: true,
            size: limit.bytes,
            enforces: Some(true),
        });
        // The owners inside a disk stay as they are.
        let gid = volume.spec.gid.filter(|_| volume.spec.disk.is_none());
        let staging = copy_path(&path, &archive.pv);
        let copy = CopyRequest {
            from: source.other_than(export),
            source: source.directory.clone(),
            staging: staging.clone(),
            permissions: Permissions::private_to(gid.filter(|gid| Some(*gid) != source.gid)),
            regroup: source.gid.zip(gid),
            owners: Owners::of(source.snapshot.as_deref(), self.may_lose_owners()),
            least: source.snapshot.as_deref().filter(|_| !self.order.accepts_incomplete).map(Snapshot::least_contents),
            check_room: false,
            limit: None,
            needs_lock: volume.spec.disk.is_some() && source.snapshot.is_none(),
        };
        let mut swap = Swap { path: path.clone(), incoming: 0, outgoing: None, archive: Some(archive.clone()) };
        let mut intent = Intent::new(&view.identity, Kind::Restore, format!("the restore from {name}"), volumes);
        intent.swaps = vec![swap.clone()];
        // A backup has brought the PV back, and its record is still that of its archive.
        let is_unrecorded = known.as_ref().is_some_and(|known| known.has_left_its_path());
        intent.records.extend(is_unrecorded.then(|| of_volume(volume, &path, None, false, &view.identity)));
        let prepared = async {
            // The next leader erases a copy that this one leaves unfinished.
            intents::save(store, &intent).await?;
            let copying = async |progress: &_| source.export.unless_hung(store.copy(copy, backup, progress)).await;
            let copied = talk.run_with_progress("Copying", copying).await?;
            for warning in copied.summary.warnings_for(volume.spec.disk.is_some()) {
                talk.replies.advise(format!("Warning: {warning}.")).await;
            }
            if let Some(disk) = volume.spec.disk {
                let guard = store.lock([staging.clone()]).await;
                let fitted = disks::fit(store, &guard, &staging, disk, &volume.spec.size, Fitting::Maintain).await?;
                if fitted.unreserved_bytes > 0 && !disk.thin {
                    talk.replies.advise(format!("Warning: {UNRESERVED}.")).await;
                }
            }
            if let Some(copy) = &limited {
                talk.run_with_progress("Setting the limit", async |_| self.limiter().await_limit(copy).await).await?;
            }
            let volumes = cut_over.await_check(&request, || Ok(store.check_not_being_copied(&path)?)).await?;
            Ok((volumes, copied.inode, self.check_alone(&path).await?))
        };
        (intent.volumes, swap.incoming, swap.outgoing) = match prepared.await {
            Ok(prepared) => prepared,
            Err(failure) => return Err(cut_over.give_up(intent, failure, talk.replies).await),
        };
        drop(reading);
        let outgoing = swap.outgoing;
        // A backup may have been taken during the copy, and the archive must count as newer than that.
        swap.archive = Some(replaced_now(archive.pv.clone()));
        intent.swaps = vec![swap];
        let last_check = async {
            let is_same = self.check_alone(&path).await? == outgoing;
            if is_same { Ok(()) } else { Err(CutOverError::DirectoryChanged(store.server_path(&path)).into()) }
        };
        let locks = DiskLocks::of(store, [(&**volume, &path)]);
        let last = LastChanges { pass: Box::pin(locks.await_all(talk.replies)), check: Box::pin(last_check) };
        cut_over.switch(intent, &request, last).await?;
        talk.leadership.mounts.repository.iter().for_each(|repository| repository.upkeep_due.notify_one());
        // As after an undelete, so that the snapshots of this claim's data do not go with its archive.
        let earlier = store.records.of_volume(&source.pv).filter(|_| source.snapshot.is_none());
        if let Some(earlier) = earlier.filter(|it| it.claim.as_ref().is_some_and(|it| it.key() == self.claim.key()))
            && let Err(error) = pass_on(view, store, &earlier, volume).await
        {
            talk.replies.advise(format!("Warning: the archive's snapshots stay with it: {error}.")).await;
        }
        let kept = outgoing.map(|_| format!(". What it held is the archive {}", archive.id()));
        Ok(format!("restored from {name}{}", kept.unwrap_or_default()))
    }
}
