//! `adopt`: takes over a bound PV that somebody else has made. Only another driver's PV needs a cut-over.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{
    drive::LastChanges,
    request::{CutOver, CutOverRequest},
};
use crate::{
    cluster::convert,
    controller::{
        mounts::MountedExport,
        task::{Conversation, Task, check_agreed, step_row},
    },
    model::{
        adoption::{self, AdoptionError, Surroundings, Terms},
        commands::{
            protocol::{Downtime, Outcome, PlanRow},
            rows::Step,
        },
        csi::erasure::Erasure,
        cut_over::{
            check::to_evict,
            error::CutOverError,
            intent::{Intent, Kind},
            manifest::{self, text},
        },
        error::ReconcileError,
        kubernetes::objects::{Class, ReclaimPolicy, Volume},
        paths::{
            exports::Location,
            names::{PROVISIONED_BY, digest},
        },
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
    /// Those of all PVs.
    pub erasures: &'a [Erasure],
}

/// The PV as the API server has it now, and what is to become of it.
struct Candidate<'a> {
    pv: Value,
    volume: Volume,
    export: &'a MountedExport,
    location: Location,
    terms: Terms,
}

impl Candidate<'_> {
    fn own_class(&self) -> Option<Arc<Class>> {
        self.export.view.own_class(self.terms.class.as_deref().unwrap_or(adoption::written_class(&self.pv)))
    }

    fn new_provisioner(&self) -> &str {
        adoption::new_provisioner(&self.export.view.identity, self.own_class().as_deref())
    }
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
    let location = volume.locate_of_any_driver(&export.view.identity.exports).ok();
    let path = location.filter(|location| location.export == export.id())?.path;
    let is_it = |it: &Arc<Record>| {
        it.state == State::Archived && it.directory() == path && export.view.identity.owns_record(it)
    };
    export.store().records.near(&path).into_iter().find(is_it)
}

impl Adopt<'_> {
    fn facts(&self) -> String {
        digest(&format!("adopt {} {:?}", self.volume.uid, self.class))
    }

    async fn look(&self) -> Result<Candidate<'_>, ReconcileError> {
        let (mounts, api) = (self.talk.leadership.mounts, self.talk.leadership.api);
        let changed = || CutOverError::VolumeChanged(self.volume.name.clone());
        let pv = api.read_pv(&self.volume.name).await?.filter(|pv| *text(pv, "/metadata/uid") == *self.volume.uid);
        let pv = pv.ok_or_else(changed)?;
        let volume = convert::volume(&Deserialize::deserialize(&pv).map_err(|_| changed())?, &mounts.identity);
        let location = adoption::locate(&volume, &mounts.identity)?;
        let export = mounts.usable(location.export).await?;
        let is_own = |class: &str| export.view.own_class(class).is_some();
        if let Some(class) = self.class.filter(|class| !is_own(class)) {
            return Err(AdoptionError::NoClass(class.into()).into());
        }
        let terms =
            Terms::of(&pv, self.class, is_own, |class| Policy::of_class(&*mounts.cache.recent_class(class)?).ok());
        Ok(Candidate { pv, volume, export, location, terms })
    }

    fn erasures_of_others(&self, Candidate { export, location, .. }: &Candidate) -> Vec<&Erasure> {
        let exports = &export.view.identity.exports;
        self.erasures.iter().filter(|it| *it.pv != *self.volume.name && it.reaches(exports, location)).collect()
    }

    async fn check_directory(&self, candidate: &Candidate<'_>) -> Result<(), ReconcileError> {
        let Candidate { export, location, volume, .. } = candidate;
        let (view, store) = (&export.view, export.store());
        view.await_all_volumes().await?;
        let mut holders = view.holders(store, &location.path, &volume.name).await?;
        let opened = opened_archive(export, volume);
        holders.retain(|it| !opened.as_ref().is_some_and(|archive| archive.pv == it.pv && it.path == location.path));
        let found = store.mount.find(&location.path).await?;
        let around = Surroundings { found, holders: &holders, erasures: &self.erasures_of_others(candidate) };
        Ok(adoption::check_directory(&view.identity.exports, location, &around)?)
    }

    /// Calls `work` with the request for the cut-over of another driver's PV.
    async fn with_request<T>(
        &self,
        candidate: &Candidate<'_>,
        work: impl AsyncFnOnce(CutOver, &CutOverRequest) -> Result<T, ReconcileError>,
    ) -> Result<T, ReconcileError> {
        let Candidate { pv, export, location, terms, .. } = candidate;
        let identity = &export.view.identity;
        let mut disarmed = pv.clone();
        disarmed["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
        if !manifest::is_disarmed(&disarmed, identity) {
            return Err(AdoptionError::OtherDriver(text(pv, "/spec/csi/driver").into()).into());
        }
        let provisioner = candidate.new_provisioner();
        let remake = |_: &Volume, old: &Value| adoption::replacement(old, identity, provisioner, location, terms);
        let Self { talk, downtime, .. } = *self;
        let volumes = vec![self.volume.clone()];
        let request =
            CutOverRequest { volumes, remake: &remake, downtime, is_server_dead: false, replies: talk.replies };
        Box::pin(work(CutOver::on(talk.leadership, export), &request)).await
    }

    fn notes(&self, candidate: &Candidate) -> Vec<String> {
        let Candidate { pv, volume, export, terms, .. } = candidate;
        let fate = match (adoption::goes_with_claim(pv), terms.on_delete) {
            (false, _) => "its PV and its data stay",
            (true, Policy::Retain) => "its data stays in place",
            (true, _) => "its data is at most archived",
        };
        let class = match (candidate.own_class(), self.class) {
            (None, _) => "It has no class of this install, and so no schedule. --class gives it that of one.".into(),
            (Some(own), Some(asked)) if own.name != asked => {
                format!("It keeps its class {}, which is this install's, so --class is not for it.", own.name)
            }
            (Some(own), _) => format!("The settings of the class {} apply to it.", own.name),
        };
        let mut notes = vec![format!("When its claim is deleted, {fate}."), class];
        if volume.spec.reclaim_policy == ReclaimPolicy::Recycle {
            notes.push("Its reclaim policy changes from Recycle to Retain.".into());
        }
        if let Some(archive) = opened_archive(export, volume) {
            notes.push(format!("The archive {} becomes this volume, and is no longer listed.", archive.id()));
        }
        notes.extend(self.erasures_of_others(candidate).iter().map(|Erasure { pv, .. }| {
            format!(
                "Warning: keep the PV {pv} at Retain. By its volumeHandle, its driver would erase files of this volume."
            )
        }));
        notes
    }

    async fn step(&self) -> Result<Step, ReconcileError> {
        let candidate = self.look().await?;
        let Candidate { pv, volume, export, location, .. } = &candidate;
        export.unless_hung(self.check_directory(&candidate)).await?;
        let (place, mut notes) = (export.named().place(&location.path), self.notes(&candidate));
        if volume.csi.is_none() {
            return Ok(Step { action: Some(format!("adopt {place}, while its pods go on")), notes, ..Step::default() });
        }
        let (_, users) = self.with_request(&candidate, async |cut_over, request| cut_over.check(request).await).await?;
        let is_csi = export.view.identity.is_driver(candidate.new_provisioner());
        if !is_csi {
            notes.push("An in-tree PV does not apply a pod's fsGroup. Its files keep the group that they have.".into());
        }
        if pv["metadata"]["annotations"][PROVISIONED_BY].is_null() {
            notes.push(
                "If a manifest or a GitOps tool has its PV, stop applying that: it names the other driver.".into(),
            );
        }
        let kind = if is_csi { "a csi" } else { "an in-tree" };
        Ok(Step {
            action: Some(format!("adopt {place}, with {kind} PV in place of its own")),
            notes,
            pods: to_evict(&users).map(|user| user.pod.clone()).collect(),
            ..Step::default()
        })
    }

    async fn adopt(&self) -> Result<String, ReconcileError> {
        let leadership = self.talk.leadership;
        let _reserved = leadership.cut_overs.reserve([self.volume.name.clone()])?;
        let candidate = self.look().await?;
        let Candidate { pv, volume, export, location, terms } = &candidate;
        // It is held through a cut-over too, in which neither a PV nor a record keeps other claims from the directory.
        let guard = export.store().lock([location.path.clone()]).await;
        export.unless_hung(self.check_directory(&candidate)).await?;
        if volume.csi.is_some() {
            self.with_request(&candidate, async |cut_over, request| self.replace(cut_over, request).await).await?;
        } else {
            leadership.api.patch_pv(pv, adoption::patch(&export.view.identity, volume, terms)).await?;
        }
        if let Some(archive) = opened_archive(export, volume) {
            export.store().records.delete(&guard, &archive.key()).await?;
        }
        Ok("adopted".into())
    }

    async fn replace(&self, cut_over: CutOver<'_>, request: &CutOverRequest<'_>) -> Result<(), ReconcileError> {
        let Conversation { leadership, replies, .. } = self.talk;
        let identity = &leadership.mounts.identity;
        cut_over.await_check(request, || Ok(())).await?;
        let pv = self.look().await?.pv;
        leadership.api.patch_pv(&pv, adoption::disarming(&pv)).await?;
        let switch = async {
            let volumes = cut_over.await_check(request, || Ok(())).await?;
            // Somebody may have set the policy back, as a GitOps tool would.
            if !volumes.iter().all(|volume| manifest::is_disarmed(&volume.old, identity)) {
                return Err(AdoptionError::Rearmed.into());
            }
            let intent = Intent::new(identity, Kind::Adopt, "the adoption".into(), volumes);
            cut_over.switch(intent, request, LastChanges::default()).await
        };
        let switched = switch.await;
        if switched.is_err() && adoption::goes_with_claim(&pv) {
            let name = &self.volume.name;
            replies.advise(format!("The PV {name} was set to Retain. It gets Delete back when it is adopted.")).await;
        }
        switched
    }
}
