//! Brings an archive back as a new volume, by a rename.

use std::sync::Arc;

use super::{provision::Site, term::Term};
use crate::model::{
    error::ReconcileError,
    kubernetes::objects::Volume,
    paths::found::Found,
    provision::{
        error::RestoreError,
        plan::{Content, ProvisionPlan},
    },
    records::{
        archive::{newest_named, nothing_to_restore},
        holder::Hold,
        proof::Proof,
        record::{DataSource, Record, State},
    },
    settings::permissions::Permissions,
};

impl Term {
    pub(super) fn archive_to_restore(
        &self,
        order: &ProvisionPlan,
        earlier: Option<&Record>,
    ) -> Result<Option<Arc<Record>>, ReconcileError> {
        let name = match &order.content {
            Content::Restore(name) => name,
            Content::RestoreIfArchived => &*order.claim.name,
            Content::Empty | Content::Clone(_) => return Ok(None),
        };
        if let Some(DataSource::Restoring { archive, .. }) = earlier.and_then(|earlier| earlier.source.as_ref())
            && let Some(archive) = newest_named(&[archive], name)
        {
            return Ok(Some(Arc::new(archive.clone())));
        }
        let namespace = Some(&*order.claim.namespace);
        let is_named = |it: &Volume| *it.name == *name || it.claim.as_ref().is_some_and(|claim| *claim.name == *name);
        let named = self.cache.volumes(|volume| volume.namespace() == namespace && is_named(volume));
        let is_going =
            |it: &&Arc<Volume>| self.identity.owns_volume(it) && it.is_reclaimable() && !self.has_living_claim(it);
        if let Some(going) = named.iter().find(is_going) {
            let pv = &going.name;
            return Err(RestoreError::AwaitsArchive(pv.clone()).into());
        }
        let is_archive = |it: &Record| it.state == State::Archived && self.identity.owns_record(it);
        let archives = self.ledger.select(|record| record.namespace() == namespace && is_archive(record));
        let archives: Vec<_> = archives.iter().map(|archive| &**archive).collect();
        match newest_named(&archives, name) {
            None if order.content != Content::RestoreIfArchived => Err(nothing_to_restore(&archives, name).into()),
            newest => Ok(newest.cloned().map(Arc::new)),
        }
    }

    async fn warn_of_kept_permissions(
        &self,
        order: &mut ProvisionPlan,
        archive: &Record,
    ) -> Result<(), ReconcileError> {
        let directory = archive.directory();
        let stat = self.on_export(move |export| export.stat(&directory)).await?;
        let has = Permissions { mode: Some(stat.mode), uid: Some(stat.uid), gid: Some(stat.gid) };
        let lacks_group = order.parameters.gid_range.is_some() && archive.spec.gid.is_none();
        if lacks_group || order.asked.or(order.parameters.permissions).or(has) != has {
            order.warnings.push(format!(
                "restored data keeps {has}, whatever the claim or its class asks. To change that, do so on the server"
            ));
        }
        Ok(())
    }

    pub(super) async fn restore(&self, site: &mut Site, archive: &Record) -> Result<Record, ReconcileError> {
        let (from, path) = (archive.directory(), site.order.path.clone());
        if let Some(earlier) = &site.earlier
            && let Some(DataSource::Restoring { inode, .. }) = earlier.source
            && self.find(&path).await? == (Found::Directory { inode })
        {
            self.confirm_claim(site).await?;
            self.forget(&archive.key()).await?;
            return Ok(Record::clone(earlier));
        }
        self.take_edit(archive).await?;
        let (is_current, found) =
            (self.ledger.get(&archive.key()).as_deref() == Some(archive), self.find(&from).await?);
        if is_current && found == Found::Other {
            let from = self.shown(&from);
            return Err(RestoreError::Obstructed(from).into());
        }
        let (true, Found::Directory { inode }) = (is_current, found) else {
            // It was taken, changed or removed after we chose it.
            self.records.add(archive.key());
            if let Some(earlier) = &site.earlier {
                self.abandon(earlier).await?;
            }
            return Err(ReconcileError::Outdated);
        };
        let mut users = self.holders(&from, &archive.pv).await?;
        users.retain(|holder| holder.is_at_or_inside(&from));
        if let Some(user) = users.iter().find(|holder| holder.hold != Hold::Left) {
            let (from, user) = (self.shown(&from), user.describe());
            return Err(RestoreError::InUse { archive: from, holder: user }.into());
        }
        if !self.is_vacant(site).await? {
            if site.order.content != Content::RestoreIfArchived {
                return self.occupied(site);
            }
            let (from, path) = (self.shown(&from), self.shown(&path));
            site.order
                .warnings
                .push(format!("the archive {from} was not restored, since {path} is in use or holds data"));
            return self.make_directory(site).await;
        }
        self.warn_of_kept_permissions(&mut site.order, archive).await?;
        let record = Record {
            proof: if users.is_empty() { archive.proof } else { Proof::Shared },
            source: Some(DataSource::Restoring { inode, archive: Box::new(archive.clone()) }),
            ..site.draft.clone()
        };
        let record = record.with_gid(archive.spec.gid);
        self.confirm_claim(site).await?;
        self.keep(record.clone()).await?;
        self.move_in(site, &from, inode).await?;
        tracing::info!(from = ?self.shown(&from), to = ?self.shown(&path), "restored an archive");
        self.forget(&archive.key()).await?;
        Ok(record)
    }
}
