//! Gathers the facts about a released volume, carries out its fate, and lets its PV go.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    queue::{Next, Step},
    term::Term,
};
use crate::{
    export::{Export, FsError},
    model::{
        error::ReconcileError,
        kubernetes::objects::{Class, Volume},
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{self, archive_paths, erase_path},
        },
        reclaim::{
            error::ReclaimError,
            fate::{self, Fate, ReclaimFacts, Stay},
        },
        records::{
            live::live_record,
            proof::Proof,
            record::{Record, RecordKey, State},
        },
        settings::parameters,
    },
    telemetry::metrics::Operation,
};

struct Sight {
    found: Found,
    /// Where the directory is, if an attempt that left no record has renamed it.
    moved: Option<(Fate, ExportPath)>,
    stored: Option<Record>,
}

fn look(export: &Export, path: &ExportPath, key: &RecordKey, pv: &str, may_have_moved: bool) -> Result<Sight, FsError> {
    let (found, stored, mut moved) = (export.find(path)?, export.read_record(key)?, None);
    if may_have_moved && matches!(export.find(&erase_path(path, pv))?, Found::Directory { .. }) {
        moved = Some((Fate::Erase, erase_path(path, pv)));
    } else if may_have_moved && found == Found::Nothing && names::is_unique(pv) {
        for name in archive_paths(path, pv) {
            match export.find(&name)? {
                Found::Directory { .. } => moved = Some((Fate::Archive, name)),
                Found::Other => {}
                Found::Nothing => break,
            }
        }
    }
    Ok(Sight { found, moved, stored })
}

fn staying<T>(cause: Stay) -> Result<T, ReconcileError> {
    Err(ReclaimError::Stays(cause).into())
}

impl Term {
    pub(super) async fn reclaim(&self, volume: &Arc<Volume>) -> Step {
        let (started, class) = (Timestamp::now(), self.cache.class(&volume.spec.class));
        let path = match fate::plan(&self.identity, volume, class.as_deref()) {
            Ok((path, _)) => path,
            Err(cause) => {
                self.stop_erasing(volume).await;
                self.stamp(volume, false).await?;
                return staying(cause);
            }
        };
        self.load_records().await?;
        let _held = self.paths.lock([path.clone()]).await;
        let done = || self.record_of(&volume.name).filter(|record| record.has_reclaimed(volume));
        let class = match done() {
            None => self.decide_and_act(volume, &path).await?,
            Some(record) if record.state == State::Erasing && !self.erasures.has(&volume.name) => {
                self.reread(volume).await?
            }
            Some(_) => class.as_deref().cloned(),
        };
        let record = done();
        if let Some(record) = record.as_ref().filter(|record| record.state == State::Erasing)
            && let Next::After(pause) = self.erase_volume(volume, record, class.as_ref()).await?
        {
            return Ok(Next::After(pause));
        }
        self.writer.delete(volume).await?;
        self.count_success(
            Operation::Reclaim,
            record.and_then(|record| record.released_at).unwrap_or(started).min(started),
        );
        if done().is_some_and(|record| record.state == State::Erasing) {
            self.forget(&self.key_of(&volume.name)).await?;
        }
        Ok(Next::Rest)
    }

    /// Rule 3. Returns the PV's class, whoever's it is. One that may be in the middle of being replaced still counts.
    async fn reread(&self, volume: &Volume) -> Result<Option<Class>, ReconcileError> {
        let name = &volume.spec.class;
        let ((), class) = tokio::try_join!(self.writer.confirm(volume), self.writer.read_class(name))?;
        Ok(class.or_else(|| self.cache.recent_class(name).as_deref().cloned()))
    }

    /// Renames a directory to the first archive name that is free, and returns that.
    pub(super) async fn archive(&self, path: &ExportPath, inode: u64, pv: &str) -> Result<ExportPath, ReconcileError> {
        for name in archive_paths(path, pv) {
            if self.find(&name).await? == Found::Nothing {
                return Ok(self.rename(path, inode, &name).await.map(|()| name)?);
            }
        }
        Err(ReclaimError::NoArchiveName(self.shown(path)).into())
    }

    /// Otherwise the old record, with its date and retention, would pass for that of the next archive of that name.
    async fn revive_if_moved_back(&self, volume: &Volume, path: &ExportPath) -> Result<(), FsError> {
        if let Some(record) = self.record_of(&volume.name).filter(|record| record.is_moved())
            && self.find(&record.directory()).await? == Found::Nothing
            && self.find(path).await? != Found::Nothing
        {
            let live = live_record(volume, path, None, &self.identity);
            self.keep(Record { proof: live.proof.max(Proof::None), ..live }).await?;
        }
        Ok(())
    }

    /// Returns the class as it was read for the decision.
    async fn decide_and_act(&self, volume: &Volume, path: &ExportPath) -> Result<Option<Class>, ReconcileError> {
        self.refresh_records().await?;
        self.revive_if_moved_back(volume, path).await?;
        let (identity, known) = (&*self.identity, self.record_of(&volume.name));
        let key = known.as_ref().map_or_else(|| self.key_of(&volume.name), |record| record.key());
        let (at, pv, may_have_moved) =
            (path.clone(), volume.name.clone(), !path.is_root() && identity.other_cluster(volume).is_none());
        let Sight { found, moved, stored } =
            self.on_export(move |export| look(export, &at, &key, &pv, may_have_moved)).await?;
        self.await_all_volumes().await?;
        let class = self.reread(volume).await?;
        let (holders, record) =
            (self.holders(path, &volume.name).await?, fate::witness(volume, stored.as_ref(), known.as_deref()));
        let fate =
            fate::fate(&ReclaimFacts { identity, volume, class: class.as_ref(), record, holders: &holders, found });

        let (fate, location) = match (fate, moved, found) {
            (Fate::Stay(cause), ..) => return staying(cause),
            (_, Some((fate, location)), _) => (fate, Some(location)),
            (Fate::Erase, None, Found::Directory { inode }) => {
                self.rename(path, inode, &erase_path(path, &volume.name)).await?;
                (Fate::Erase, None)
            }
            (fate @ (Fate::Archive | Fate::ArchiveInstead(_)), None, Found::Directory { inode }) => {
                (fate, Some(self.archive(path, inode, &volume.name).await?))
            }
            (fate, ..) => (fate, None),
        };
        self.announce(volume, path, &fate, location.as_ref()).await;

        let proof = fate::proof(volume, path, record, &holders);
        let ended = |state| Record {
            state,
            proof,
            released_at: Some(Timestamp::now()),
            ..live_record(volume, path, known.as_deref(), identity)
        };
        let retention =
            class.as_ref().filter(|it| identity.owns_class(it)).and_then(|it| parameters::retention(it).ok()?);
        // A PV that came back from a backup must not take the record of its own archive.
        let is_recorded = |known: &Arc<Record>| known.is_moved() && (location.is_none() || location == known.location);
        let outcome = match fate {
            Fate::Erase => ended(State::Erasing),
            _ if known.as_ref().is_some_and(is_recorded) => return Ok(class),
            Fate::Archive | Fate::ArchiveInstead(_) => {
                Record { location, retention_seconds: retention.map(|time| time.as_secs()), ..ended(State::Archived) }
            }
            Fate::Retain => ended(State::Retained),
            Fate::Leave(_) => Record { proof: Proof::Shared, ..ended(State::Left) },
            Fate::Missing | Fate::Stay(_) => return Ok(class),
        };
        self.keep_eventually(outcome).await;
        self.wake_claims();
        Ok(class)
    }

    async fn announce(&self, volume: &Volume, path: &ExportPath, fate: &Fate, archive: Option<&ExportPath>) {
        let now_at = archive.map(|archive| format!(". It is now {}", self.shown(archive))).unwrap_or_default();
        let note = format!("{} was {fate}{now_at}", self.shown(path));
        match fate {
            Fate::Archive => self.events.succeeded(volume, "VolumeArchived", &note).await,
            Fate::Retain => self.events.succeeded(volume, "VolumeRetained", &note).await,
            Fate::ArchiveInstead(_) => self.events.warn(volume, "VolumeArchivedInstead", &note).await,
            Fate::Leave(_) => self.events.warn(volume, "VolumeLeft", &note).await,
            Fate::Missing => self.events.warn(volume, "VolumeDirectoryMissing", &note).await,
            Fate::Erase | Fate::Stay(_) => {}
        }
    }
}
