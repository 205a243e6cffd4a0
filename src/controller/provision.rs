//! Gives a claim its directory and then its PV.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;

use super::{
    jobs::FIRST_REPORT,
    queue::{Next, Step},
    term::Term,
};
use crate::{
    cluster::manifests,
    model::{
        error::{Explain, ReconcileError},
        kubernetes::objects::{ClaimRef, Class, Request},
        paths::{
            export_path::{ExportPath, RESERVED},
            found::Found,
            names::volume_name,
        },
        provision::{
            error::{PlacementError, PlanError},
            placement::{self, free_gid},
            plan::{Content, ProvisionPlan},
        },
        records::{
            holder::Holder,
            proof::Proof,
            record::{DataSource, Record, State},
        },
        settings::permissions::Permissions,
    },
    telemetry::metrics::Operation,
};

/// One attempt, under the lock on its path.
pub struct Site {
    pub order: ProvisionPlan,
    /// The volume's record, still without proof, group or filling.
    pub draft: Record,
    /// What an earlier attempt left.
    pub earlier: Option<Arc<Record>>,
    pub holders: Vec<Holder>,
    /// A first attempt at an empty volume of the default name, which can meet nobody's data and so needs no reads.
    is_routine: bool,
}

impl Site {
    pub fn is_shared(&self) -> bool {
        self.holders.iter().any(|holder| holder.is_at_or_inside(&self.order.path))
    }
}

impl Term {
    pub(super) async fn provision(&self, claim: &ClaimRef, request: &Request) -> Step {
        let pv: Arc<str> = volume_name(&claim.uid).into();
        if self.cache.volume(&pv).is_some() {
            return Ok(Next::Rest);
        }
        let Some(class) = self.own_class(&request.class) else {
            return Err(
                PlanError::NoClass { class: request.class.clone(), provisioner: request.provisioner.clone() }.into()
            );
        };
        let Some(order) = ProvisionPlan::new(claim, request, &class, &self.identity.address)? else {
            return Ok(Next::Rest);
        };
        if let Some(running) = self.copies.running(&pv) {
            if let Some(report) = running.report {
                self.events.note(claim, "Provisioning", &format!("copying the data source: {report}")).await;
            }
            return Ok(Next::After(running.look_again));
        }

        let (loaded, key) = (self.load_records().await, self.key_of(&pv));
        let known = self.ledger.get(&key);
        let is_routine = known.is_none() && order.is_plain();
        if !is_routine {
            loaded?;
            self.refresh_records().await?;
        }
        if known.is_some() && self.writer.volume_exists(&pv).await? {
            return Ok(Next::Rest);
        }
        let earlier = known.clone().filter(|record| record.state == State::Creating);
        let archive = self.archive_to_restore(&order, earlier.as_deref())?;
        let gids = order.parameters.gid_range.as_ref().map(|_| ExportPath::default().child(RESERVED));
        let others = [earlier.as_ref().map(|it| it.path.clone()), archive.as_ref().map(|it| it.directory()), gids];
        let _held = self.paths.lock(others.into_iter().flatten().chain([order.path.clone()])).await;
        if self.ledger.get(&key) != known {
            return Err(ReconcileError::Outdated);
        }
        if let Some(earlier) = earlier.as_ref().filter(|earlier| !order.continues(earlier, archive.as_deref())) {
            self.abandon(earlier).await?;
            return Err(ReconcileError::Outdated);
        }
        let holders = self.holders(&order.path, &pv).await?;
        if !order.has_default_path {
            placement::admit(&order, &holders, &self.identity.address)?;
        }
        let created_at = earlier.as_ref().map_or_else(Timestamp::now, |earlier| earlier.created_at);
        let draft = Record { created_at, ..order.record(request, &class, &self.identity) };
        let mut site = Site { order, draft, earlier, holders, is_routine };

        let record = match (site.order.content.clone(), archive) {
            (Content::Clone(source), _) => self.clone_volume(&site, &source).await?,
            (_, Some(archive)) => Some(self.restore(&mut site, &archive).await?),
            _ => Some(self.make_directory(&mut site).await?),
        };
        let Some(record) = record else { return Ok(Next::After(FIRST_REPORT)) };
        self.publish(&site.order, &record, &class).await.map(|()| Next::Rest)
    }

    async fn publish(&self, order: &ProvisionPlan, record: &Record, class: &Class) -> Result<(), ReconcileError> {
        self.writer.create(&manifests::volume(record, &self.identity.address, &class.topologies)).await?;
        self.count_success(Operation::Provision, record.created_at);
        let origin = match &record.source {
            Some(DataSource::Restoring { archive, .. }) => {
                format!(", from the archive {}", self.shown(&archive.directory()))
            }
            _ => String::new(),
        };
        let (server, path) = (&self.identity.address.server, self.shown(&record.path));
        let note = format!("made PV {} on {server}:{path}{origin}", record.pv);
        self.events.succeeded(&order.claim, "ProvisioningSucceeded", &note).await;
        if order.warnings.is_empty() && class.mount_options.is_empty() {
            return Ok(());
        }
        // Apart, since the server may be slow to say which versions it serves.
        let (events, checks, options) = (self.events.clone(), self.mount_checks.clone(), class.mount_options.clone());
        let (claim, mut warnings) = (order.claim.clone(), order.warnings.clone());
        tokio::spawn(async move {
            warnings.extend(checks.warning(&options).await);
            for warning in warnings {
                events.warn(&claim, "ProvisioningWarning", &warning).await;
            }
        });
        Ok(())
    }

    /// Before the first write for a claim that only the cache may still have.
    pub(super) async fn confirm_claim(&self, site: &Site) -> Result<(), ReconcileError> {
        if site.is_routine || self.writer.read_claim(&site.order.claim).await?.is_some_and(|claim| claim.is_waiting()) {
            return Ok(());
        }
        Err(ReconcileError::Outdated)
    }

    /// The group of an earlier attempt, or else the lowest that nothing has.
    pub(super) fn gid_for(&self, site: &Site) -> Result<Option<u32>, ReconcileError> {
        let Some(range) = &site.order.parameters.gid_range else { return Ok(None) };
        let of_volumes = self.cache.volumes(|volume| volume.spec.gid.is_some());
        let of_records = self.ledger.select(|record| record.spec.gid.is_some() && record.pv != site.draft.pv);
        let offers = of_volumes.iter().map(|volume| &volume.spec).chain(of_records.iter().map(|record| &record.spec));
        let taken: HashSet<_> = offers.filter_map(|spec| spec.gid).collect();
        let earlier = site.earlier.as_ref().and_then(|earlier| earlier.spec.gid);
        earlier
            .filter(|gid| range.contains(gid) && !taken.contains(gid))
            .map_or_else(|| free_gid(range, &taken), Ok)
            .map(Some)
            .map_err(Into::into)
    }

    /// Whether there is nothing at the path, or an empty directory.
    pub(super) async fn is_blank(&self, path: &ExportPath) -> Result<(Found, bool), ReconcileError> {
        let (found, listed) = (self.find(path).await?, path.clone());
        match found {
            Found::Nothing => Ok((found, true)),
            Found::Directory { .. } if path.is_root() => Ok((found, false)),
            Found::Directory { .. } => Ok((found, self.on_export(move |export| export.is_empty(&listed)).await?)),
            Found::Other => Err(PlacementError::Obstructed(self.shown(path)).into()),
        }
    }

    /// Whether a filled directory can be moved to the path.
    pub(super) async fn is_vacant(&self, site: &Site) -> Result<bool, ReconcileError> {
        Ok(self.is_blank(&site.order.path).await?.1 && !site.is_shared())
    }

    pub(super) fn occupied<T>(&self, site: &Site) -> Result<T, ReconcileError> {
        let path = self.shown(&site.order.path);
        Err(PlacementError::Occupied(path).into())
    }

    pub(super) async fn move_in(&self, site: &Site, from: &ExportPath, inode: u64) -> Result<(), ReconcileError> {
        self.forget_vanished(site).await?;
        if self.find(&site.order.path).await? != Found::Nothing && !self.remove_if_empty(&site.order.path).await? {
            return self.occupied(site);
        }
        Ok(self.rename(from, inode, &site.order.path).await?)
    }

    /// A record whose directory is gone would hold the new one.
    pub(super) async fn forget_vanished(&self, site: &Site) -> Result<(), ReconcileError> {
        let holding: HashSet<_> = site.holders.iter().map(|holder| &holder.pv).collect();
        for record in self.ledger.near(&site.order.path) {
            let is_settled = matches!(record.state, State::Live | State::Retained | State::Left);
            let is_unused = !holding.contains(&record.pv) && self.cache.volume(&record.pv).is_none();
            if is_settled && is_unused && record.pv != site.draft.pv && self.identity.owns_record(&record) {
                self.forget(&record.key()).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn make_directory(&self, site: &mut Site) -> Result<Record, ReconcileError> {
        let path = site.order.path.clone();
        let (found, is_blank) = if site.is_routine { (Found::Nothing, true) } else { self.is_blank(&path).await? };
        let proof = placement::proof(site.is_shared(), is_blank);
        let is_ours_to_own = found == Found::Nothing || proof == Proof::Sole;
        let sharer = site.holders.iter().find(|holder| holder.path == path && holder.gid.is_some());
        let inherited_gid = sharer.and_then(|holder| holder.gid).filter(|_| site.order.parameters.gid_range.is_some());
        let gid = if is_ours_to_own { self.gid_for(site)? } else { inherited_gid };
        let record = Record { proof, ..site.draft.clone() }.with_gid(gid);

        self.confirm_claim(site).await?;
        self.forget_vanished(site).await?;
        match self.keep(record.clone()).await {
            // Only the record keeps a group from being given twice.
            Err(fault) if gid.is_some() || fault.is_gate_closed() => return Err(fault.into()),
            Err(fault) => site
                .order
                .warnings
                .push(format!("until its record is written, the volume cannot be recovered: {}", fault.explain())),
            Ok(()) => {}
        }
        let of_class = Permissions::private_to(gid).or(site.order.parameters.permissions);
        let permissions = site.order.asked.or(of_class).or(self.replica.settings.defaults);
        if found == Found::Nothing {
            if !self.on_export(move |export| export.make_directory(&path, permissions)).await? {
                return Err(ReconcileError::Outdated);
            }
        } else if is_ours_to_own {
            self.on_export(move |export| export.set_permissions(&path, permissions)).await?;
        }
        Ok(record)
    }
}
