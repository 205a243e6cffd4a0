//! Gives a claim its directory and then its PV.

use std::{borrow::Cow, collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    auto_restore::start_of,
    clone::Cloner,
    data_source::snapshot_to_copy,
    other_exports::home,
    own_data::lock_own_data,
    read_only::in_place,
    undelete::{archive_to_restore, other_archives},
};
use crate::{
    cluster::{events::Events, manifests, writes::Writer},
    controller::{
        classes::MountChecks,
        copy_source::CopySource,
        disks,
        leadership::Provisioning,
        limits::limiter::{LimitedDirectory, Limiter},
        mounts::{MountedExport, Mounts},
        operations::count_success,
        queue::{ReconcileResult, Requeue},
        snapshots::grant::granted_snapshot,
        view::ClusterView,
    },
    doctor::check_server_can_fence,
    export::Fitting,
    model::{
        csi::disk::Shape,
        error::ReconcileError,
        kubernetes::{
            objects::{ClaimRef, Class, Request},
            purpose::stands_in_for,
        },
        moving::receipt::Receipt,
        paths::{
            address::Address,
            export_path::ExportPath,
            found::Found,
            names::{PROVISIONER_LABEL, is_snapshot_tree, volume_name},
        },
        provision::{
            error::PlanError,
            placement,
            plan::{InitialData, ProvisionPlan, check_path, on_behalf_of},
            step::{ArchiveFacts, Attempt, ProvisionStep, Target, with_own_data},
            warnings,
        },
        records::record::{Record, State},
        settings::{permissions::Permissions, values::bytes},
        snapshots::read_only,
        text::shell_word,
    },
    store::{
        create,
        disks::check_room,
        handle::Store,
        lifecycle::{self, data_missing},
        locks::PathGuard,
    },
    telemetry::metrics::{Metrics, Operation},
};

/// How soon a claim is looked at again that the workers of another export have in hand.
const TURN_PAUSE: Duration = Duration::from_millis(100);

pub struct Provisioner<'a> {
    pub cloner: Cloner<'a>,
    pub limiter: &'a Limiter<'a>,
    pub mounts: &'a Mounts,
    pub export: &'a MountedExport,
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub api: &'a Writer,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub mount_checks: &'a MountChecks,
    pub provisioning: &'a Provisioning,
    /// For a directory whose claim and class ask for nothing.
    pub defaults: Permissions,
}

impl Provisioner<'_> {
    pub async fn provision(&self, claim: &ClaimRef, request: &Request) -> ReconcileResult {
        let Self { view, store, .. } = *self;
        let pv: Arc<str> = volume_name(&claim.uid).into();
        if view.cache.volume(&pv).is_some() {
            return Ok(Requeue::Never);
        }
        let no_class = || PlanError::NoClass { class: request.class.clone(), provisioner: request.provisioner.clone() };
        let class = view.own_class(&request.class).ok_or_else(no_class)?;
        let class = self.as_on_this_export(class);
        let request = &*self.whole_request(claim, request, &class).await?;
        let Some(mut plan) = ProvisionPlan::new(claim, request, &class, &view.identity)? else {
            return Ok(Requeue::Never);
        };
        self.export.queues.note_blocked(&plan);
        let Some(_alone) = self.provisioning.claims.add_alone(claim.key()) else {
            return Ok(Requeue::After(TURN_PAUSE));
        };
        plan.content = start_of(self.mounts, &plan).await?.unwrap_or(plan.content);
        if !self.is_home(&plan).await? {
            return Ok(Requeue::Never);
        }
        if let Some(pause) = self.cloner.follow(claim, request, &class).await? {
            return Ok(Requeue::After(pause));
        }

        let is_limited = plan.parameters.enforce_size == Some(true);
        let only_reads = read_only::is_asked_for(&request.access_modes) && plan.content != InitialData::Empty;
        if is_limited && !only_reads {
            self.limiter.check_export().await?;
        }
        if plan.disk.is_some() {
            check_server_can_fence(view.address().host(), &class.mount_options).await?;
        }
        plan.namespace_uid = self.api.namespace_uid(claim).await?;
        plan.warnings.extend(plan.namespace_uid.is_none().then(warnings::namespace_unread));
        let loaded = store.records.load().await;
        let key = store.records.key_of(&pv);
        let known = store.records.get(&key);
        // A first attempt at an empty volume of the default name can meet nobody's data, so it needs no reads.
        let is_routine = known.is_none() && plan.is_plain();
        if !is_routine {
            loaded?;
            store.records.refresh().await?;
        }
        if known.is_some() && self.api.volume_exists(&pv).await? {
            return Ok(Requeue::Never);
        }
        if known.as_ref().is_some_and(|known| known.state != State::Creating) {
            self.confirm_claim(claim).await?;
        }
        if let Some(own) = &known
            && let Some(guard) = lock_own_data(store, own).await?
        {
            let draft = Record { created_at: Timestamp::now(), ..plan.record(request, &class, &view.identity) };
            draft.spec.shape().check_source(Shape { bytes: 0, ..own.spec.shape() }, false)?;
            let record = with_own_data(draft, own);
            disks::prepare(store, &guard, &record, Fitting::Maintain).await?;
            self.limit(&guard, &plan, &record).await?;
            return self.publish(view.address(), &plan, &record, &class).await.map(|()| Requeue::Never);
        }
        let earlier = known.clone().filter(|record| record.state == State::Creating);
        if let Some(id) = snapshot_to_copy(self.mounts, self.export, &plan, &class, known.as_deref()).await? {
            plan.content = InitialData::Snapshot(id);
        }
        if let InitialData::VolumeSnapshot(name) = &plan.content {
            let (id, grant) =
                granted_snapshot(view, self.api, &claim.namespace, name, request, known.as_deref()).await?;
            plan.content = InitialData::Snapshot(id);
            plan.grant = Some(grant);
        }
        let may_read_in_place = only_reads && known.is_none() && matches!(plan.content, InitialData::Snapshot(_));
        if may_read_in_place && let Some((address, record)) = in_place(&self.cloner, &plan, request, &class).await? {
            return self.publish(&address, &plan, &record, &class).await.map(|()| Requeue::Never);
        }
        if is_limited && only_reads {
            self.limiter.check_export().await?;
        }
        let archive = archive_to_restore(self.mounts, view, store, &plan, known.as_ref()).await?;
        let source = self.cloner.source(&plan, earlier.as_deref()).await.ok();
        plan.copied_from = source.as_ref().map(|source| source.pv.clone());
        plan.lineage = self.lineage(&plan, source.as_ref(), archive.as_deref());
        let starts_in_place = source.is_none() && archive.is_none();
        let source = source.filter(|source| source.export.shares_store_with(self.export));
        let origin = archive.as_ref().map(|archive| archive.directory()).or(source.map(|source| source.directory));
        let guard = store.lock(paths_to_lock(&plan, earlier.as_deref(), origin)).await;
        if store.records.get(&key) != known {
            return Err(ReconcileError::Outdated);
        }
        if let Some(earlier) = earlier.as_ref().filter(|earlier| !plan.continues(earlier, archive.as_deref())) {
            return self.start_over(&guard, earlier).await;
        }
        // A record holds its path only while its directory exists, so the holders are looked for last.
        let target = if is_routine { Target::ABSENT } else { create::inspect(store, &plan.path).await? };
        plan.lineage.take_if(|_| starts_in_place && target.is_blank);
        let holders = view.holders(store, &plan.path, &pv).await?;
        if !plan.has_default_path {
            placement::admit(&plan, &holders, view.address())?;
        }
        if is_limited && let Some(obstacle) = self.limiter.obstacle(&plan.path, &holders) {
            return Err(obstacle.into());
        }
        let created_at = earlier.as_ref().map_or_else(Timestamp::now, |earlier| earlier.created_at);
        let mut attempt = Attempt {
            draft: Record { created_at, ..plan.record(request, &class, &view.identity) },
            address: view.address().clone(),
            target,
            plan,
            earlier,
            holders,
        };

        attempt.check_disk_is_alone()?;
        let step = self.choose_step(&guard, &attempt, archive.as_deref()).await?;
        let record = match step {
            ProvisionStep::MakeDirectory { warning } => {
                let inherited = warnings::earlier_namespaces_data(
                    &attempt,
                    &store.records.near(&attempt.plan.path),
                    &view.identity,
                );
                attempt.plan.warnings.extend(warning.into_iter().chain(inherited));
                attempt.plan.warnings.extend(self.incumbents_directory(&attempt.plan).await?);
                let new = attempt.new_directory(
                    || self.taken_gids(&pv),
                    self.defaults,
                    store.mount.export.disk_directory_mode(),
                )?;
                let _gid = new.record.spec.gid.map(|gid| self.provisioning.gids.add(gid));
                self.check_new_disk(&attempt).await?;
                self.prepare(&guard, &attempt, is_routine).await?;
                attempt.plan.warnings.extend(create::make_directory(store, &guard, &new).await?);
                new.record
            }
            ProvisionStep::StartCopy => {
                let gid = attempt.gid(|| self.taken_gids(&pv))?;
                let _gid = gid.map(|gid| self.provisioning.gids.add(gid));
                self.prepare(&guard, &attempt, false).await?;
                return self.cloner.start(&guard, &attempt, gid).await;
            }
            ProvisionStep::RenameIntoPlace { record, from, inode } => {
                if !record.is_clone() && record.spec.disk.is_none() {
                    let has = create::permissions_of(store, &from).await?;
                    attempt.plan.warnings.extend(attempt.kept_permissions(has, record.spec.gid));
                }
                self.prepare(&guard, &attempt, false).await?;
                create::rename_into_place(store, &guard, &record, &from, inode).await?;
                record
            }
            ProvisionStep::Publish(record) => self.confirm_claim(claim).await.map(|()| record)?,
            ProvisionStep::ChooseAgain => {
                let Some(archive) = archive else { return Err(ReconcileError::Outdated) };
                store.records.ask_for_a_look(archive.key());
                return match &attempt.earlier {
                    Some(earlier) => self.start_over(&guard, earlier).await,
                    None if store.records.get(&archive.key()) == Some(archive.clone()) => {
                        Err(data_missing(store, &archive).into())
                    }
                    None => Err(ReconcileError::Outdated),
                };
            }
        };
        if let Some(archive) = record.undeleting().filter(|archive| archive.key() != key) {
            // The data lives on under another name, so no later move must bring it again.
            store.arrivals.bury(vec![Receipt::of_volume(&archive.pv)]).await?;
            store.records.delete(&guard, &archive.key()).await?;
            attempt.plan.warnings.extend(other_archives(store, &attempt.plan, archive));
        }
        if record.is_clone() {
            let cache = store.records.cache();
            attempt.plan.warnings.extend(warnings::piling_up(
                &record,
                &class,
                cache.index().starting_at_claim(&claim.namespace, ""),
            ));
        }
        // Rule 20: data that comes from elsewhere and lacks its image is never replaced by a blank one.
        let fitting =
            if record.source.is_none() && attempt.target.is_blank { Fitting::Create } else { Fitting::Maintain };
        attempt.plan.warnings.extend(disks::prepare(store, &guard, &record, fitting).await?);
        if is_limited || !is_routine {
            self.limit(&guard, &attempt.plan, &record).await?;
        }
        self.publish(view.address(), &attempt.plan, &record, &class).await.map(|()| Requeue::Never)
    }

    /// A claim that gets its own name's data back continues that data's backups.
    fn lineage(&self, plan: &ProvisionPlan, source: Option<&CopySource>, archive: Option<&Record>) -> Option<Arc<str>> {
        let near = if plan.has_default_path { Vec::new() } else { self.store.records.near(&plan.path) };
        let retained =
            near.iter().filter(|it| it.path == plan.path && matches!(it.state, State::Live | State::Retained));
        match source {
            Some(source) => source.lineage_for(&plan.claim),
            None => archive.or(retained.max_by_key(|it| it.created_at).map(|it| &**it))?.lineage_for(&plan.claim),
        }
    }

    /// A claim gets its archive or its retained data where that is, which its class's mount options may not fit.
    fn as_on_this_export(&self, class: Arc<Class>) -> Arc<Class> {
        match self.view.serves_class(&class) {
            true => class,
            false => Arc::new(Class { mount_options: self.view.mount_options_for(&class), ..Class::clone(&class) }),
        }
    }

    /// With what the cache has left out, and what the real claim behind a stand-in asks for.
    async fn whole_request<'a>(
        &self,
        claim: &ClaimRef,
        request: &'a Request,
        class: &Class,
    ) -> Result<Cow<'a, Request>, ReconcileError> {
        let request = self.api.complete_request(claim, request, class).await?;
        let real = stands_in_for(&claim.name).and_then(|uid| self.view.cache.claims(|it| *it.id.uid == *uid).pop());
        Ok(real.map(|real| Cow::Owned(on_behalf_of(&real, &request))).unwrap_or(request))
    }

    /// If the claim is to get its volume on another export, this passes it to that one's workers.
    async fn is_home(&self, plan: &ProvisionPlan) -> Result<bool, ReconcileError> {
        let home = home(self.mounts, plan).await?;
        if home == self.export.id() {
            check_path(&self.view.identity.exports, home, &plan.path)?;
        } else {
            self.mounts.usable(home).await?.queues.claims.add(plan.claim.key());
        }
        Ok(home == self.export.id())
    }

    async fn check_new_disk(&self, attempt: &Attempt) -> Result<(), ReconcileError> {
        let Attempt { plan, draft, target, .. } = attempt;
        let Some(disk) = plan.disk else { return Ok(()) };
        attempt.check_disk_path(&self.store.records.near(&plan.path))?;
        if target.is_blank {
            check_room(self.store, &plan.path, disk, &draft.spec.size).await?;
        }
        Ok(())
    }

    /// The limit is in force before the PV exists. Data that comes with a limit gets that of its new size.
    async fn limit(&self, guard: &PathGuard<'_>, plan: &ProvisionPlan, record: &Record) -> Result<(), ReconcileError> {
        let subject = LimitedDirectory {
            pv: record.pv.clone(),
            path: record.path.clone(),
            is_copy: false,
            size: bytes(&record.spec.size),
            enforces: plan.parameters.enforce_size,
        };
        if let Some(in_force) = self.limiter.apply(guard, &subject, true).await?.check()? {
            self.limiter.warn_of_gaps(&plan.claim, in_force).await;
        }
        Ok(())
    }

    async fn choose_step(
        &self,
        guard: &PathGuard<'_>,
        attempt: &Attempt,
        archive: Option<&Record>,
    ) -> Result<ProvisionStep, ReconcileError> {
        let store = self.store;
        if let Some(record) = archive {
            store.records.verify(&record.key()).await?;
            let directory = record.directory();
            return attempt.undelete_step(&ArchiveFacts {
                record,
                is_current: store.records.get(&record.key()).as_deref() == Some(record),
                found: store.mount.find(&directory).await?,
                holders: &self.view.holders(store, &directory, &record.pv).await?,
            });
        }
        match attempt.plan.content {
            InitialData::Clone(_) | InitialData::Snapshot(_) => self.cloner.choose_step(guard, attempt).await,
            _ => Ok(ProvisionStep::MakeDirectory { warning: None }),
        }
    }

    /// A warning if the older provisioner would have given the claim another directory, which exists.
    async fn incumbents_directory(&self, plan: &ProvisionPlan) -> Result<Option<String>, ReconcileError> {
        let Some(old) = &plan.incumbents_path else { return Ok(None) };
        if !matches!(self.store.mount.find(old).await?, Found::Directory { .. }) {
            return Ok(None);
        }
        let old = self.store.server_path(old);
        Ok(Some(format!(
            "the claim does not get the directory {old}, which nfs-subdir-external-provisioner would have given \
             it, because that provisioner did not fill in all of pathPattern's variables. If that directory has \
             this claim's earlier data, move the data into {} on the server, or have an administrator open it \
             with `nfs-provisioner recover --archive {} --into {}`",
            self.store.server_path(&plan.path),
            shell_word(&old),
            plan.claim.namespace
        )))
    }

    /// Undoes an earlier attempt that was at something else.
    async fn start_over(&self, guard: &PathGuard<'_>, earlier: &Record) -> ReconcileResult {
        let is_shared = self.view.is_shared(self.store, &earlier.path, &earlier.pv).await?;
        lifecycle::undo(self.store, guard, earlier, is_shared).await?;
        Err(ReconcileError::Outdated)
    }

    /// The cache may still have a claim that is gone.
    async fn confirm_claim(&self, claim: &ClaimRef) -> Result<(), ReconcileError> {
        let is_waiting = self.api.read_claim(claim).await?.is_some_and(|claim| claim.is_waiting());
        if is_waiting { Ok(()) } else { Err(ReconcileError::Outdated) }
    }

    /// Comes before an attempt's first write. A record whose directory is gone would hold the new one, so it goes.
    async fn prepare(&self, guard: &PathGuard<'_>, attempt: &Attempt, is_routine: bool) -> Result<(), ReconcileError> {
        if !is_routine {
            self.confirm_claim(&attempt.plan.claim).await?;
        }
        self.store.records.flush_earlier_volumes(&attempt.plan.path).await?;
        let holding: HashSet<_> = attempt.holders.iter().map(|holder| &holder.pv).collect();
        for record in self.store.records.near(&attempt.plan.path) {
            let is_settled = matches!(record.state, State::Live | State::Retained | State::Left);
            let is_unused = !holding.contains(&record.pv) && self.view.cache.volume(&record.pv).is_none();
            if is_settled && is_unused && record.pv != attempt.draft.pv && self.view.identity.owns_record(&record) {
                lifecycle::drop_if_vanished(self.store, guard, &record).await?;
            }
        }
        Ok(())
    }

    /// The groups that volumes other than `pv` have on any export, archives and retained data included.
    fn taken_gids(&self, pv: &Arc<str>) -> HashSet<u32> {
        let volumes = self.view.cache.volumes(|volume| volume.spec.gid.is_some());
        let has_one = |record: &Record| record.spec.gid.is_some() && record.pv != *pv;
        let records: Vec<_> =
            self.mounts.distinct().flat_map(|export| export.store().records.select(has_one)).collect();
        let specs = volumes.iter().map(|volume| &volume.spec).chain(records.iter().map(|record| &record.spec));
        specs.filter_map(|spec| spec.gid).chain(self.provisioning.gids.all()).collect()
    }

    async fn publish(
        &self,
        address: &Address,
        plan: &ProvisionPlan,
        record: &Record,
        class: &Class,
    ) -> Result<(), ReconcileError> {
        let mut pv = manifests::volume(record, address, &class.topologies);
        // The label names the install, whichever of its names the class has.
        pv.metadata.labels.get_or_insert_default().insert(PROVISIONER_LABEL.into(), self.view.identity.label());
        self.api.create(&pv).await?;
        count_success(self.metrics, Operation::Provision, record.created_at);
        let origin = record.undeleting().map(|archive| address.server_path(&archive.directory()));
        let origin = origin.map(|archive| format!(", from the archive {archive}"));
        let is_backup = |id| {
            self.mounts.iter().all(|it| it.store().snapshots.with_id(id).is_none())
                && self.mounts.backups().is_some_and(|it| it.find(None, id).is_some())
        };
        let origin = origin.or(record
            .snapshot()
            .map(|id| format!(", from the {} {id}", if is_backup(id) { "backup" } else { "snapshot" })));
        let in_place = is_snapshot_tree(&record.path).then(|| ", which is the snapshot itself, read-only".into());
        let origin = origin.or(in_place).unwrap_or_default();
        let note = format!("made PV {} on {}:{}{origin}", record.pv, address.server, address.server_path(&record.path));
        self.events.succeeded(&plan.claim, "ProvisioningSucceeded", &note).await;
        let options = if address == self.view.address() { record.spec.mount_options.to_vec() } else { Vec::new() };
        if !plan.warnings.is_empty() || !options.is_empty() {
            self.warn_in_background(plan.claim.clone(), plan.warnings.clone(), options);
        }
        Ok(())
    }

    /// The server may be slow to say which NFS versions it serves.
    fn warn_in_background(&self, claim: ClaimRef, mut warnings: Vec<String>, mount_options: Vec<String>) {
        let events = self.events.clone();
        let mount_checks = self.mount_checks.clone();
        tokio::spawn(async move {
            warnings.extend(mount_checks.warning(&mount_options).await);
            for warning in warnings {
                events.warn(&claim, "ProvisioningWarning", &warning).await;
            }
        });
    }
}

/// `origin` is the archive or the volume from which the data comes.
fn paths_to_lock(plan: &ProvisionPlan, earlier: Option<&Record>, origin: Option<ExportPath>) -> Vec<ExportPath> {
    let mut paths = vec![plan.path.clone()];
    paths.extend(earlier.into_iter().flat_map(Record::paths_to_lock));
    paths.extend(origin);
    paths
}
