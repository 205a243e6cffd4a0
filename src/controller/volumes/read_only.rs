//! Looks after a PV that only reads a snapshot. Its reclaim renames and erases nothing.

use std::time::Duration;

use crate::{
    controller::{
        copy_source::CopySource,
        leadership::Leadership,
        mounts::MountedExport,
        pins::pin_for_mounting,
        queue::{ReconcileResult, Requeue},
    },
    model::{kubernetes::objects::Volume, paths::export_path::ExportPath, snapshots::read_only::mount_options},
};

/// Nothing reports that somebody has removed a snapshot on the server.
const LOOK_AGAIN: Duration = Duration::from_mins(30);

/// `tree` is absent if its export is not mounted.
pub async fn reconcile(
    Leadership { api, events, .. }: Leadership<'_>,
    export: &MountedExport,
    volume: &Volume,
    tree: Option<&ExportPath>,
) -> ReconcileResult {
    if volume.is_due() {
        return api.delete(volume).await.map(|()| Requeue::Never);
    }
    let options = mount_options(&volume.spec.mount_options);
    if options[..] != *volume.spec.mount_options {
        api.set_mount_options(volume, &options).await?;
    }
    // A backup of the cluster may have brought the PV back, or a tool may have given it to another claim.
    let (store, claim) = (export.store(), volume.bound_claim().filter(|_| volume.has_claim()));
    let Some((claim, tree)) = claim.zip(tree) else { return Ok(Requeue::Never) };
    store.pins.refresh().await?;
    match store.snapshots.at(tree).await? {
        None => {
            let note = format!("the snapshot that this claim reads, {}, is gone", store.server_path(tree));
            events.warn(claim, "VolumeDirectoryMissing", &note).await;
        }
        Some(snapshot) if store.pins.select(|pin| pin.claim == *claim).is_empty() => {
            pin_for_mounting(&CopySource::of_snapshot((export, snapshot))?, claim).await?;
        }
        Some(_) => {}
    }
    Ok(Requeue::After(LOOK_AGAIN))
}
