//! Starts the copy for a claim with a data source, and follows it until it is whole.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::data_source::{check_source_lasted, export_read_by, is_erased_by_others, snapshot_source, source_to_clone};
use crate::{
    cluster::events::Events,
    controller::{
        copy_source::CopySource,
        mounts::{MountedExport, Mounts},
        pins::pin,
        queue::{ReconcileResult, Requeue},
        view::ClusterView,
    },
    export::{CopyRequest, Export, FsError, Owners},
    model::{
        error::{Explain, ReconcileError, Retry},
        kubernetes::objects::{ClaimRef, Class, Request},
        paths::names::{copy_path, volume_name},
        provision::{
            error::CloneError,
            plan::{InitialData, ProvisionPlan},
            step::{Attempt, ProvisionStep},
        },
        quota::amount::Amount,
        records::{
            proof::Proof,
            record::{DataSource, Record},
        },
        settings::{permissions::Permissions, values::bytes},
        snapshots::{error::check_owners, snapshot::Snapshot},
    },
    store::{clone, disks, handle::Store, holders::overlap, jobs::FIRST_REPORT, locks::PathGuard},
};

const LONGEST_FETCH_PAUSE: Duration = Duration::from_hours(1);
const STARTS_AGAIN: &str = "The copy starts again when that entry, the claim or its class changes";

/// A copy that would fail again as things stand.
pub struct FailedCopy {
    claim: ClaimRef,
    request: Request,
    class: Arc<Class>,
    error: FsError,
    /// Nothing shows that a backup can be read again, and each attempt may download all of it.
    not_before: Option<Instant>,
}

pub struct Cloner<'a> {
    pub mounts: &'a Mounts,
    pub export: &'a MountedExport,
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub events: &'a Events,
    /// By the name of the PV that each is for.
    pub failed: Mutex<HashMap<String, FailedCopy>>,
    /// The PVs whose running copy reads a volume that another provisioner may erase.
    pub at_risk: Mutex<HashSet<Arc<str>>>,
    /// When the copy of a backup began, for each PV that is getting one.
    pub fetching: Mutex<HashMap<Arc<str>, Instant>>,
}

impl Cloner<'_> {
    /// Says when to look again while the claim's copy runs. Fails if its copy has failed, and goes on failing until
    /// the claim, its class or the entry that stopped the copy has changed.
    pub async fn follow(
        &self,
        claim: &ClaimRef,
        request: &Request,
        class: &Arc<Class>,
    ) -> Result<Option<Duration>, ReconcileError> {
        let pv = volume_name(&claim.uid);
        if let Some(running) = self.store.copies.running(&pv) {
            if let Some(report) = running.report {
                self.events.note(claim, "Provisioning", &format!("copying the data source: {report}")).await;
            }
            return Ok(Some(running.look_again));
        }
        if let Some(mut error) = self.store.copies.collect_failure(&pv) {
            let mut failed = self.failed.lock();
            failed.retain(|_, copy| self.view.cache.living_claim(&copy.claim).is_some());
            let began = self.fetching.lock().remove(&*pv).filter(|_| !error.is_gate_closed());
            let not_before = began.map(|began| Instant::now() + (began.elapsed() * 4).min(LONGEST_FETCH_PAUSE));
            if error.retry() == Retry::AfterChange || not_before.is_some() {
                if not_before.is_none() {
                    error.fix =
                        Some(error.fix.map_or_else(|| STARTS_AGAIN.into(), |fix| format!("{fix}. {STARTS_AGAIN}")));
                }
                let copy = FailedCopy {
                    claim: claim.clone(),
                    request: request.clone(),
                    class: class.clone(),
                    error: error.clone(),
                    not_before,
                };
                failed.insert(pv, copy);
            }
            return Err(error.into());
        }
        let is_asked_alike = |copy: &&FailedCopy| copy.request == *request && copy.class == *class;
        let error =
            self.failed.lock().get(&pv).filter(is_asked_alike).map(|copy| (copy.error.clone(), copy.not_before));
        if let Some((error, _)) = error.clone().filter(|(_, not_before)| *not_before > Some(Instant::now())) {
            return Err(ReconcileError::Refused(error.explain()));
        }
        if let Some((error, None)) = error {
            let record = self.store.records.of_volume(&pv.as_str().into());
            let read =
                record.and_then(|record| export_read_by(self.mounts, self.export, &record)).unwrap_or(self.export);
            let look = move |export: &Export| if export.is_unchanged(&error) { Err(error) } else { Ok(()) };
            read.unless_hung(read.store().mount.run(look)).await?;
        }
        self.failed.lock().remove(&pv);
        Ok(None)
    }

    pub async fn source(
        &self,
        plan: &ProvisionPlan,
        earlier: Option<&Record>,
    ) -> Result<CopySource<'_>, ReconcileError> {
        match &plan.content {
            InitialData::Clone(name) => source_to_clone(self.mounts, self.export, plan, name, earlier).await,
            InitialData::Snapshot(id) => snapshot_source(self.mounts, self.export, plan, id).await,
            _ => Err(ReconcileError::Outdated),
        }
    }

    pub async fn choose_step(&self, guard: &PathGuard<'_>, attempt: &Attempt) -> Result<ProvisionStep, ReconcileError> {
        let Attempt { plan, draft, earlier, .. } = attempt;
        let ended = self.store.copies.collect(&draft.pv).transpose()?;
        if ended.is_some() {
            let was_at_risk = self.at_risk.lock().remove(&draft.pv);
            check_source_lasted(self.view, plan, earlier.as_deref(), was_at_risk)?;
        }
        let copied = clone::record_finished(self.store, guard, earlier.as_deref(), ended.as_ref()).await?;
        for warning in ended.iter().flat_map(|ended| ended.summary.warnings_for(plan.disk.is_some())) {
            self.events.warn(&plan.claim, "ProvisioningWarning", warning).await;
        }
        // What is wrong with the source is told before what is wrong with the path.
        if let (None, InitialData::Clone(name)) = (&copied, &plan.content) {
            let CopySource { export, directory: source, .. } = self.source(plan, earlier.as_deref()).await?;
            if export.shares_store_with(self.export) && overlap(self.store, &plan.path, &source).await? {
                let [from, to] = [&source, &plan.path].map(|path| self.store.server_path(path));
                return Err(CloneError::Overlap { claim: name.clone(), from, to }.into());
            }
        }
        let staged = self.store.mount.find(&copy_path(&plan.path, &draft.pv)).await?;
        Ok(attempt.clone_step(copied, staged)?)
    }

    pub async fn warn_of_caveats(&self, claim: &ClaimRef, source: &CopySource<'_>) {
        for (id, caveat) in source.snapshot.iter().flat_map(|it| it.caveats().map(|caveat| (&it.id, caveat))) {
            self.events
                .warn(claim, "ProvisioningWarning", &format!("when the snapshot {id} was taken, {caveat}"))
                .await;
        }
    }

    /// `gid` is the group that the class gives the new volume, if it gives one.
    pub async fn start(&self, guard: &PathGuard<'_>, attempt: &Attempt, gid: Option<u32>) -> ReconcileResult {
        let Attempt { plan, draft, earlier, .. } = attempt;
        let source = self.source(plan, earlier.as_deref()).await?;
        // The source's lock keeps a reclaim from passing between this look at it and the record that protects it.
        let from = source.other_than(self.export);
        if from.is_none() && !guard.covers(&source.directory) {
            return Err(ReconcileError::Outdated);
        }
        draft.spec.shape().check_source(source.shape, plan.grant.is_some_and(|grant| grant.may_change_mode))?;
        if let Some(disk) = plan.disk.filter(|_| earlier.is_none()) {
            // A copy that has begun would keep `restore` from mending the source.
            if source.backup.is_none() {
                source.export.unless_hung(disks::check_image(source.export.store(), &source.directory)).await?;
            }
            disks::check_room(self.store, &plan.path, disk, &draft.spec.size).await?;
        }
        // The owners inside a disk stay as they are.
        let gid = gid.filter(|_| plan.disk.is_none());
        let asked = if plan.disk.is_some() { Permissions::default() } else { plan.asked };
        let may_lose_owners = plan.ignores_owners || plan.disk.is_some();
        let snapshot = &source.snapshot;
        snapshot.iter().try_for_each(|snapshot| check_owners(snapshot, may_lose_owners))?;
        if from.is_some() {
            pin(&source, &plan.claim).await?;
        }
        self.warn_of_caveats(&plan.claim, &source).await;
        let origin = source.origin(self.export);
        let request = CopyRequest {
            from,
            source: source.directory.clone(),
            staging: copy_path(&plan.path, &draft.pv),
            permissions: asked.or(Permissions::private_to(gid)).to_apply(),
            regroup: source.gid.zip(gid),
            least: snapshot.as_deref().map(Snapshot::least_contents),
            owners: Owners::of(snapshot.as_deref(), may_lose_owners),
            check_room: earlier.is_some(),
            needs_lock: plan.disk.is_some() && matches!(plan.content, InitialData::Clone(_)),
            limit: (plan.parameters.enforce_size == Some(true)).then(|| Amount::limit_for(bytes(&draft.spec.size))),
        };
        let is_at_risk = self.view.cache.volume(&origin.pv).is_some_and(|it| is_erased_by_others(self.view, &it));
        self.at_risk.lock().retain(|pv| *pv != draft.pv && self.store.copies.has(pv));
        self.at_risk.lock().extend(is_at_risk.then(|| draft.pv.clone()));
        let record = Record {
            proof: Proof::Sole,
            source: Some(Box::new(DataSource::Copying)),
            copy_of: Some(Box::new(origin)),
            ..draft.clone()
        };
        // The files keep the source's group unless the class gives another, and a pod needs that group to use them.
        let backup = source.fetch_for(self.mounts, plan.claim.key());
        self.fetching.lock().retain(|pv, _| *pv != draft.pv && self.store.copies.has(pv));
        self.fetching.lock().extend(backup.is_some().then(|| (draft.pv.clone(), Instant::now())));
        clone::start(self.store, guard, record.with_gid(gid.or(source.gid)), request, backup).await?;
        Ok(Requeue::After(FIRST_REPORT))
    }
}
