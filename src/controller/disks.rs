//! Keeps a disk's image as large as its PV says, with its space reserved, and warns when it cannot.

use crate::{
    cluster::events::Events,
    export::{Fitted, Fitting},
    model::{
        csi::disk::is_at_risk, error::ReconcileError, kubernetes::objects::Volume, paths::export_path::ExportPath,
        records::record::Record,
    },
    store::{disks, handle::Store, locks::PathGuard},
};

pub const UNRESERVED: &str = "the disk's space is not reserved, because the export has too little free, or because the \
     server cannot reserve any, as before NFS 4.2 or on ZFS. If the export fills, the disk's writes fail";
/// It has no figures, so that it is said once and not at each look.
const AT_RISK: &str = "less than a fifth of the export is free, and this disk does not have all its space reserved. If the \
     export fills, the disk's writes fail, and its filesystem stops. Free space with `nfs-provisioner archives delete` or \
     `snapshots delete`, or enlarge the export";

/// Comes before the PV of a new volume. Returns a warning for its claim, if there is one.
pub async fn prepare(
    store: &Store,
    guard: &PathGuard<'_>,
    record: &Record,
    fitting: Fitting,
) -> Result<Option<String>, ReconcileError> {
    let Some(disk) = record.spec.disk else { return Ok(None) };
    let fitted = disks::fit(store, guard, &record.path, disk, &record.spec.size, fitting).await?;
    Ok((fitted.unreserved_bytes > 0 && !disk.thin).then(|| UNRESERVED.to_owned()))
}

pub async fn maintain(store: &Store, events: &Events, guard: &PathGuard<'_>, volume: &Volume, path: &ExportPath) {
    let Some((disk, claim)) = volume.spec.disk.zip(volume.bound_claim()).filter(|_| volume.has_claim()) else { return };
    // A reservation changes the image's time, which would spoil the copy.
    if store.check_not_being_copied(path).is_err() {
        return;
    }
    // A block that the image shares with a snapshot needs new space when it is written.
    let shares_blocks = || {
        let source = store.records.of_volume(&volume.name).and_then(|record| record.copied_from().cloned());
        let mut relatives = source.iter().chain([&volume.name]).flat_map(|pv| store.snapshots.of_volume(pv));
        relatives.any(|snapshot| snapshot.has_reflinks)
    };
    match disks::fit(store, guard, path, disk, &volume.spec.size, Fitting::Maintain).await {
        Ok(Fitted { space, unreserved_bytes }) if is_at_risk(space, unreserved_bytes > 0 || shares_blocks()) => {
            events.warn(claim, "DiskSpaceAtRisk", AT_RISK).await
        }
        Err(error) if !error.is_gate_closed() => events.warn(claim, "DiskWarning", &error.to_string()).await,
        _ => {}
    }
}
