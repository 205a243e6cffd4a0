//! Finds the volume that a claim is to copy, or the archive that it is to get.

use std::sync::Arc;

use super::view::ClusterView;
use crate::{
    model::{
        kubernetes::objects::Volume,
        paths::export_path::ExportPath,
        provision::{
            error::{CloneError, RestoreError},
            plan::{Content, ProvisionPlan},
        },
        records::{
            archive::{newest_named, nothing_to_restore},
            record::{DataSource, Record, State},
        },
    },
    store::handle::Store,
};

/// The volume of the claim `name`, and its directory.
pub fn source_to_clone(
    view: &ClusterView,
    plan: &ProvisionPlan,
    name: &str,
) -> Result<(Arc<Volume>, ExportPath), CloneError> {
    let address = &view.identity.address;
    let claim = view.cache.claim(&format!("{}/{name}", plan.claim.namespace));
    let claim = claim.filter(|claim| !claim.terminating && claim.volume.is_some());
    let claim = claim.ok_or_else(|| CloneError::SourceUnbound(name.into()))?;
    let volume = view.volume_bound_to(&claim);
    let volume = volume.ok_or_else(|| CloneError::OtherStorage { claim: name.into(), export: address.to_string() })?;
    let path = volume.locate(address).map_err(|cause| CloneError::Unserved { claim: name.into(), cause })?;
    if path.relation(&plan.path).is_some() {
        let [from, to] = [&path, &plan.path].map(|path| address.server_path(path));
        return Err(CloneError::Overlap { claim: name.into(), from, to });
    }
    Ok((volume, path))
}

/// `earlier` is the record of an earlier attempt for the same claim.
pub fn archive_to_restore(
    view: &ClusterView,
    store: &Store,
    plan: &ProvisionPlan,
    earlier: Option<&Record>,
) -> Result<Option<Arc<Record>>, RestoreError> {
    let name = match &plan.content {
        Content::Restore(name) => name,
        Content::RestoreIfArchived => &*plan.claim.name,
        Content::Empty | Content::Clone(_) => return Ok(None),
    };
    if let Some(DataSource::Restoring { archive, .. }) = earlier.and_then(|earlier| earlier.source.as_ref())
        && let Some(archive) = newest_named(&[archive], name)
    {
        return Ok(Some(Arc::new(archive.clone())));
    }
    let namespace = Some(&*plan.claim.namespace);
    let is_named =
        |volume: &Volume| *volume.name == *name || volume.claim.as_ref().is_some_and(|claim| *claim.name == *name);
    let named = view.cache.volumes(|volume| volume.namespace() == namespace && is_named(volume));
    let is_going = |volume: &&Arc<Volume>| {
        view.identity.owns_volume(volume) && volume.is_reclaimable() && !view.has_living_claim(volume)
    };
    if let Some(going) = named.iter().find(is_going) {
        return Err(RestoreError::AwaitsArchive(going.name.clone()));
    }
    let is_archive = |record: &Record| record.state == State::Archived && view.identity.owns_record(record);
    let archives = store.records.select(|record| record.namespace() == namespace && is_archive(record));
    let archives: Vec<_> = archives.iter().map(|archive| &**archive).collect();
    match newest_named(&archives, name) {
        None if plan.content != Content::RestoreIfArchived => Err(nothing_to_restore(&archives, name)),
        newest => Ok(newest.cloned().map(Arc::new)),
    }
}
