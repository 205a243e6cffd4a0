//! What both kinds of `restore` share: the claim, and the snapshot or the archive that it is to get.

use std::sync::Arc;

use jiff::{Timestamp, tz::TimeZone};

use crate::{
    controller::{
        copy_source::{CopySource, find_source, reread_snapshots_of, snapshots_of},
        leadership::Leadership,
        mounts::MountedExport,
        task::Conversation,
    },
    model::{
        commands::{
            files::BrowseError,
            protocol::{RestoreFrom, RestoreOrder},
        },
        csi::{disk::VolumeMode, error::DiskError},
        cut_over::error::RestoreInPlaceError,
        error::{InvalidSetting, ReconcileError},
        kubernetes::objects::{ClaimRef, Volume},
        paths::{export_path::ExportPath, exports::ExportId, found::Found, names::digest},
        provision::error::PlanError,
        snapshots::{
            choice::{ByTime, choices, time_limit},
            error::check_owners,
            schedule::time_zone,
            snapshot::Snapshot,
        },
    },
};

pub struct Restoring<'a> {
    pub talk: Conversation<'a>,
    pub order: &'a RestoreOrder,
    /// The one that has the claim's volume.
    pub export: &'a MountedExport,
    pub claim: ClaimRef,
    pub volume: Arc<Volume>,
    pub id: String,
    /// That of the snapshot, if a time has chosen it.
    pub date: Option<Timestamp>,
    /// The namespace that has the ID.
    namespace: String,
    /// The export to take the ID from, if the command names one.
    from: Option<ExportId>,
}

pub struct Source<'a> {
    pub data: CopySource<'a>,
    /// Such as "the snapshot ID of the claim NAME".
    pub name: String,
    claim: String,
    date: Option<Timestamp>,
}

impl Source<'_> {
    pub fn dated_name(&self) -> String {
        self.date.map_or_else(|| self.name.clone(), |date| format!("{}, from {date:.0}", self.name))
    }
}

async fn snapshot_by_time(
    Leadership { mounts, api, .. }: Leadership<'_>,
    claim: &ClaimRef,
    choice: ByTime,
    time: &str,
) -> Result<Arc<Snapshot>, ReconcileError> {
    reread_snapshots_of(mounts, &claim.namespace).await?;
    let all = snapshots_of(mounts, &claim.namespace, api.namespace_uid(claim).await?.as_ref(), false);
    if let Some(chosen) = choice.among(&all) {
        return Ok(chosen.clone());
    }
    let snapshots = choices(all, &choice.claim);
    Err(RestoreInPlaceError::NoSnapshotThen { claim: choice.claim, time: time.into(), snapshots }.into())
}

impl<'a> Restoring<'a> {
    pub async fn new(
        talk: Conversation<'a>,
        order: &'a RestoreOrder,
        claim: ClaimRef,
        volume: Arc<Volume>,
    ) -> Result<Self, ReconcileError> {
        let mounts = talk.leadership.mounts;
        let from = order.export.as_deref().map(|name| mounts.identity.exports.named(name)).transpose()?.map(|it| it.id);
        let export = mounts.attending(&volume).await?;
        mounts.await_start().await;
        export.unless_hung(export.store().records.refresh()).await?;
        let own = claim.namespace.to_string();
        let (id, namespace, date) = match &order.from {
            RestoreFrom::Id { namespace, id } => (id.clone(), namespace.clone().unwrap_or(own), None),
            RestoreFrom::Time { claim: other, time } => {
                let class = export.view.own_class(&volume.spec.class);
                let zone = class.map_or(Ok(TimeZone::UTC), |class| time_zone(&class));
                let invalid = |expected| InvalidSetting { setting: "the time".into(), value: time.clone(), expected };
                let until = zone.and_then(|zone| time_limit(time, &zone).map_err(invalid)).map_err(PlanError::from)?;
                let choice = ByTime { claim: other.clone().unwrap_or_else(|| claim.name.to_string()), until };
                let chosen = snapshot_by_time(talk.leadership, &claim, choice, time).await?;
                (chosen.id.to_string(), own, Some(chosen.taken_at))
            }
        };
        Ok(Self { talk, order, export, claim, volume, id, date, namespace, from })
    }

    pub fn facts(&self) -> String {
        digest(&format!("restore {} {}", self.volume.uid, self.id))
    }

    pub fn path(&self) -> Result<ExportPath, RestoreInPlaceError> {
        let path = self.export.view.locate_serving(&self.volume).map_err(RestoreInPlaceError::Unserved)?;
        if path.is_root() { Err(RestoreInPlaceError::Root) } else { Ok(path) }
    }

    pub fn may_lose_owners(&self) -> bool {
        let is_annotated = self.export.view.cache.claim(&self.claim.key()).is_some_and(|claim| claim.ignores_owners);
        self.order.ignores_owners || is_annotated || self.volume.spec.disk.is_some()
    }

    pub async fn source(&self) -> Result<Source<'a>, ReconcileError> {
        let source = self.find().await?;
        let (spec, data) = (&self.volume.spec, &source.data);
        if self.order.only.is_some() && data.shape.disk.is_some() {
            return Err(BrowseError::Disk(self.id.clone()).into());
        }
        spec.shape().check_source(data.shape, false)?;
        if data.shape.disk == Some(VolumeMode::Filesystem) && spec.gid.is_some_and(|gid| Some(gid) != data.gid) {
            return Err(DiskError::OtherGroup.into());
        }
        data.snapshot.iter().try_for_each(|snapshot| check_owners(snapshot, self.may_lose_owners()))?;
        Ok(source)
    }

    async fn find(&self) -> Result<Source<'a>, ReconcileError> {
        let (mounts, Self { id, namespace, .. }) = (self.talk.leadership.mounts, self);
        let unknown = || RestoreInPlaceError::UnknownId { namespace: namespace.clone(), id: id.clone() };
        let source = |data, kind: &str, claim: &str, date| {
            let claim = if *namespace == self.claim.namespace { claim.into() } else { format!("{namespace}/{claim}") };
            Source { data, name: format!("the {kind} {id} of the claim {claim}"), claim, date }
        };
        let exports = mounts.distinct().filter(|export| self.from.is_none_or(|from| from == export.id()));
        let archives = exports.filter_map(|export| Some((export, export.store().records.archive(namespace, id)?)));
        let nearest = archives.min_by_key(|(export, archive)| (archive.is_moved_away, export.id() != self.export.id()));
        let Some((export, archive)) = nearest else {
            let data = find_source(mounts, self.from, self.export, namespace, id).await?.ok_or_else(unknown)?;
            let snapshot = data.snapshot.clone().unwrap_or_default();
            let kind = if data.backup.is_some() { "backup" } else { "snapshot" };
            return Ok(source(data, kind, &snapshot.claim, Some(snapshot.taken_at)));
        };
        if !matches!(
            export.unless_hung(export.store().mount.find(&archive.directory())).await?,
            Found::Directory { .. }
        ) {
            return Err(unknown().into());
        }
        let data = CopySource::of_directory(export, &archive.pv, archive.directory(), &archive.spec);
        Ok(source(data, "archive", archive.claim_name().unwrap_or_default(), archive.released_at))
    }

    /// What a plan must say of the source.
    pub fn notes_on(&self, source: &Source) -> Vec<String> {
        let mut notes = Vec::new();
        if source.claim != self.claim.name {
            notes.push(format!(
                "Warning: that data is of another claim, {}, and not of {}.",
                source.claim, self.claim.name
            ));
        }
        if let Some(snapshot) = &source.data.snapshot {
            if source.claim == self.claim.name && snapshot.pv != self.volume.name {
                notes.push("That snapshot is of an earlier claim of this name.".into());
            }
            notes.extend(snapshot.caveats().map(|caveat| format!("When the snapshot was taken, {caveat}.")));
            if snapshot.lacks_owners() && !self.may_lose_owners() {
                notes
                    .push("Unless its owners can be set now, the restore is refused before any pod is stopped.".into());
            }
        }
        notes
    }
}
