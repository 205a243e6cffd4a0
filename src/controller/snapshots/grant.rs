//! Finds the snapshot behind the VolumeSnapshot that a claim has as its data source.

use crate::{
    cluster::writes::Writer,
    controller::view::ClusterView,
    model::{
        error::ReconcileError, kubernetes::objects::Request, provision::plan::SnapshotGrant, records::record::Record,
        settings::values::bytes, snapshots::content_error::ContentError,
    },
};

/// Returns the snapshot's ID. `known` is the claim's own record.
pub async fn granted_snapshot(
    view: &ClusterView,
    api: &Writer,
    namespace: &str,
    name: &str,
    request: &Request,
    known: Option<&Record>,
) -> Result<(String, SnapshotGrant), ReconcileError> {
    // A copy that has begun was checked then, and goes on although the VolumeSnapshot may be deleted.
    if let Some(id) = known.and_then(Record::snapshot) {
        return Ok((id.to_owned(), SnapshotGrant { may_change_mode: true }));
    }
    let snapshot = api.read_volume_snapshot(namespace, name).await?.ok_or_else(|| ContentError::Absent(name.into()))?;
    let content = api.read_content(&snapshot.content).await?.ok_or_else(|| ContentError::NotReady(name.into()))?;
    let id = content.grant(&snapshot, view.identity.driver.as_deref().unwrap_or_default(), bytes(&request.size))?;
    Ok((id.to_owned(), SnapshotGrant { may_change_mode: content.allows_mode_change }))
}
