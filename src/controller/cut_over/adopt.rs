//! `adopt`: takes over a bound PV that somebody else has made. Only another driver's PV needs a cut-over.

use std::sync::Arc;

use serde_json::Value;

use super::{
    drive::LastChanges,
    request::{CutOver, CutOverRequest},
};
use crate::{
    controller::{
        mounts::MountedExport,
        task::{Conversation, Task, check_agreed, step_row},
    },
    model::{
        adoption::{self, AdoptionError},
        commands::{
            protocol::{Downtime, Outcome, PlanRow},
            rows::Step,
        },
        cut_over::{
            check::to_evict,
            error::CutOverError,
            intent::{Intent, Kind},
            manifest::{self, text},
        },
        error::ReconcileError,
        kubernetes::objects::{ReclaimPolicy, Volume},
        paths::{exports::Location, names::digest},
        records::record::{Record, State},
        settings::policy::Policy,
    },
    telemetry::metrics::Operation,
};

pub struct Adopt<'a> {
    pub talk: Conversation<'a>,
    pub volume: Arc<Volume>,
    /// The class of ours that is to count for it.
    pub class: Option<&'a str>,
    pub downtime: Downtime,
}

impl Task for Adopt<'_> {
    fn subject(&self) -> String {
        self.volume.subject()
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        Ok(step_row(self.facts(), vec![self.subject()], self.step().await))
    }

    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError> {
        check_agreed(&self.facts(), agreed)?;
        self.talk.counted(Operation::Adopt, self.adopt()).await
    }
}

/// The record of the archive that `recover --archive` has opened with this PV, if it has.
pub fn opened_archive(export: &MountedExport, volume: &Volume) -> Option<Arc<Record>> {
    let path = export.view.locate(volume).ok()?;
    let is_it = |it: &Arc<Record>| {
        it.state == State::Archived && it.directory() == path && export.view.identity.owns_record(it)
    };
    export.store().records.near(&path).into_iter().find(is_it)
}

impl Adopt<'_> {
    fn facts(&self) -> String {
        digest(&format!("adopt {} {:?}", self.volume.uid, self.class))
    }

    async fn place(&self) -> Result<(&MountedExport, Location), ReconcileError> {
        let mounts = self.talk.leadership.mounts;
        let location = adoption::locate(&self.volume, &mounts.identity)?;
        let export = mounts.usable(location.export).await?;
        match self.class.filter(|class| export.view.own_class(class).is_none()) {
            Some(class) => Err(AdoptionError::NoClass(class.into()).into()),
            None => Ok((export, location)),
        }
    }

    async fn check_directory(
        &self,
        export: &MountedExport,
        Location { path, .. }: &Location,
    ) -> Result<(), ReconcileError> {
        let (view, store) = (&export.view, export.store());
        view.await_all_volumes().await?;
        let holders = view.holders(store, path, &self.volume.name).await?;
        Ok(adoption::check_directory(path, store.server_path(path), store.mount.find(path).await?, &holders)?)
    }

    /// Whether its present class, whoever's that is, would leave the data in place.
    fn keeps_data(&self) -> bool {
        let class = self.talk.leadership.mounts.cache.class(&self.volume.spec.class);
        class.is_some_and(|class| Policy::of_class(&class) == Ok(Policy::Retain))
    }

    /// That of its class, once that is ours. Until then our driver is the nearest to another, since it applies `fsGroup`.
    fn provisioner(&self, export: &MountedExport) -> String {
        let identity = &export.view.identity;
        let class = export.view.own_class(self.class.unwrap_or(&self.volume.spec.class));
        let nearest = || identity.driver.clone().unwrap_or_else(|| identity.provisioner.clone());
        class.map_or_else(nearest, |class| class.provisioner.clone())
    }

    /// The PV as the API server has it now, if it is still the one that was planned for, and Bound.
    async fn read_bound(&self) -> Result<Value, ReconcileError> {
        let is_same = |pv: &Value| *text(pv, "/metadata/uid") == *self.volume.uid;
        let pv = self.talk.leadership.api.read_pv(&self.volume.name).await?.filter(is_same);
        let pv = pv.ok_or_else(|| CutOverError::VolumeChanged(self.volume.name.clone()))?;
        let is_bound = text(&pv, "/status/phase") == "Bound" && pv["metadata"]["deletionTimestamp"].is_null();
        if is_bound { Ok(pv) } else { Err(AdoptionError::NotBound.into()) }
    }

    /// Calls `work` with the request for the cut-over of another driver's PV.
    async fn with_request<T>(
        &self,
        export: &MountedExport,
        location: &Location,
        work: impl AsyncFnOnce(CutOver, &CutOverRequest) -> Result<T, ReconcileError>,
    ) -> Result<T, ReconcileError> {
        let identity = &export.view.identity;
        let mut disarmed = self.read_bound().await?;
        disarmed["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
        if !manifest::is_disarmed(&disarmed, identity) {
            return Err(AdoptionError::OtherDriver(text(&disarmed, "/spec/csi/driver").into()).into());
        }
        let provisioner = self.provisioner(export);
        let remake = |_: &Volume, old: &Value| {
            adoption::replacement(old, identity, &provisioner, location, self.class, self.keeps_data())
        };
        let Self { talk, downtime, .. } = *self;
        let volumes = vec![self.volume.clone()];
        let request =
            CutOverRequest { volumes, remake: &remake, downtime, is_server_dead: false, replies: talk.replies };
        work(CutOver::on(talk.leadership, export), &request).await
    }

    async fn step(&self) -> Result<Step, ReconcileError> {
        let (export, location) = self.place().await?;
        export.unless_hung(self.check_directory(export, &location)).await?;
        let mut notes = vec![match self.volume.spec.reclaim_policy {
            ReclaimPolicy::Delete => "When its claim is deleted, its data is at most archived.".to_owned(),
            _ => "When its claim is deleted, its PV and its data stay.".to_owned(),
        }];
        if export.view.own_class(self.class.unwrap_or(&self.volume.spec.class)).is_none() {
            notes.push("It has no class of this install, and so no schedule. --class gives it that of one.".into());
        }
        let place = export.named().place(&location.path);
        if self.volume.csi.is_none() {
            return Ok(Step { action: Some(format!("adopt {place}, while its pods go on")), notes, ..Step::default() });
        }
        let (_, users) =
            self.with_request(export, &location, async |cut_over, request| cut_over.check(request).await).await?;
        let is_csi = export.view.identity.is_driver(&self.provisioner(export));
        notes.extend(
            (!is_csi).then(|| {
                "An in-tree PV does not apply a pod's fsGroup. Its files keep the group that they have.".into()
            }),
        );
        Ok(Step {
            action: Some(format!(
                "adopt {place}, with {} PV in place of its own",
                if is_csi { "a csi" } else { "an in-tree" }
            )),
            notes,
            pods: to_evict(&users).map(|user| user.pod.clone()).collect(),
            ..Step::default()
        })
    }

    async fn adopt(&self) -> Result<String, ReconcileError> {
        let Self { talk, volume, class, .. } = self;
        let (export, location) = self.place().await?;
        let (identity, store, api) = (&export.view.identity, export.store(), talk.leadership.api);
        let _reserved = talk.leadership.cut_overs.reserve([volume.name.clone()])?;
        let guard = store.lock([location.path.clone()]).await;
        self.check_directory(export, &location).await?;
        if volume.csi.is_none() {
            let pv = self.read_bound().await?;
            api.patch_pv(&pv, adoption::patch(identity, volume, &pv, *class, self.keeps_data())).await?;
            if let Some(archive) = opened_archive(export, volume) {
                store.records.delete(&guard, &archive.key()).await?;
            }
            return Ok("adopted".into());
        }
        drop(guard);
        let replace = async |cut_over: CutOver, request: &CutOverRequest| {
            cut_over.await_check(request, || Ok(())).await?;
            let pv = self.read_bound().await?;
            api.patch_pv(&pv, adoption::disarming(&pv)).await?;
            let volumes = cut_over.await_check(request, || Ok(())).await?;
            // Somebody may have set the policy back, as a GitOps tool would.
            if !volumes.iter().all(|volume| manifest::is_disarmed(&volume.old, identity)) {
                return Err(CutOverError::VolumeChanged(volume.name.clone()).into());
            }
            cut_over
                .switch(
                    Intent::new(identity, Kind::Adopt, "the adoption".into(), volumes),
                    request,
                    LastChanges::default(),
                )
                .await
        };
        self.with_request(export, &location, replace).await.map(|()| "adopted".into())
    }
}
