//! Copies another claim's volume under a reserved name, and moves it to its path when it is whole.

use std::sync::Arc;

use super::{provision::Site, term::Term};
use crate::{
    export::{Copied, CopyRequest},
    model::{
        error::ReconcileError,
        kubernetes::objects::Volume,
        paths::{export_path::ExportPath, found::Found, names::copy_path},
        provision::error::CloneError,
        records::{
            proof::Proof,
            record::{DataSource, Record},
        },
        settings::permissions::Permissions,
    },
};

impl Term {
    /// Returns the record once the copy is at its path, and nothing if it has only begun.
    pub(super) async fn clone_volume(&self, site: &Site, source: &str) -> Result<Option<Record>, ReconcileError> {
        let (path, pv) = (&site.order.path, &site.draft.pv);
        let staging = copy_path(path, pv);
        let (earlier, ended) = (site.earlier.as_deref(), self.copies.collect(pv).transpose()?);
        let copied = earlier.and_then(|earlier| match (&earlier.source, ended) {
            (Some(DataSource::Copying), Some(inode)) | (&Some(DataSource::Copied { inode }), _) => {
                Some((earlier, inode))
            }
            _ => None,
        });
        if let Some((earlier, inode)) = copied {
            let record = Record { source: Some(DataSource::Copied { inode }), ..earlier.clone() };
            self.keep(record.clone()).await?;
            if self.find(&staging).await? == (Found::Directory { inode }) {
                if !self.is_vacant(site).await? {
                    return self.occupied(site);
                }
                self.confirm_claim(site).await?;
                self.move_in(site, &staging, inode).await?;
                return Ok(Some(record));
            }
            if self.find(path).await? == (Found::Directory { inode }) {
                return self.confirm_claim(site).await.map(|()| Some(record));
            }
        }
        self.start_copy(site, source, staging).await.map(|()| None)
    }

    fn source(&self, site: &Site, name: &str) -> Result<(Arc<Volume>, ExportPath), ReconcileError> {
        let claim =
            self.cache.claim(&format!("{}/{name}", site.order.claim.namespace)).filter(|claim| !claim.terminating);
        let Some(claim) = claim.filter(|claim| claim.volume.is_some()) else {
            return Err(CloneError::SourceUnbound(name.into()).into());
        };
        let cause = match self.volume_bound_to(&claim).map(|volume| (volume.locate(&self.identity.address), volume)) {
            Some((Ok(path), volume)) if path.relation(&site.order.path).is_none() => return Ok((volume, path)),
            Some((Ok(path), _)) => {
                CloneError::Overlap { claim: name.into(), from: self.shown(&path), to: self.shown(&site.order.path) }
            }
            Some((Err(cause), _)) => CloneError::Unserved { claim: name.into(), cause },
            None => CloneError::OtherStorage { claim: name.into(), export: self.identity.address.to_string() },
        };
        Err(cause.into())
    }

    async fn start_copy(&self, site: &Site, source: &str, staging: ExportPath) -> Result<(), ReconcileError> {
        let (volume, source) = self.source(site, source)?;
        if !self.is_vacant(site).await? {
            return self.occupied(site);
        }
        // The files keep the source's group unless the class gives another, and a pod needs that group to use them.
        let (gid, source_gid) = (self.gid_for(site)?, volume.spec.gid);
        let record = Record { proof: Proof::Sole, source: Some(DataSource::Copying), ..site.draft.clone() };
        self.confirm_claim(site).await?;
        self.keep(record.with_gid(gid.or(source_gid))).await?;
        self.forget_vanished(site).await?;
        let order = CopyRequest {
            source,
            staging,
            permissions: site.order.asked.or(Permissions::private_to(gid)),
            regroup: source_gid.zip(gid),
            check_room: site.earlier.is_some(),
        };
        let (claims, claim) = (self.claims.clone(), site.order.claim.key());
        let (records, key) = (self.records.clone(), site.draft.key());
        let when_ended = move || {
            claims.add(claim);
            records.add(key);
        };
        self.copies.start(
            &site.draft.pv,
            move |export, progress| export.copy(&order, progress).map(|Copied { inode, .. }| inode),
            when_ended,
        );
        Ok(())
    }
}
