//! Gives a claim that is only ReadOnlyMany its snapshot's own tree.

use std::sync::Arc;

use jiff::Timestamp;

use super::clone::Cloner;
use crate::{
    cluster::events::Events,
    controller::{mounts::MountedExport, pins::pin_for_mounting},
    export::{Progress, Threads},
    model::{
        error::ReconcileError,
        kubernetes::objects::{ClaimRef, Class, ReclaimPolicy, Request, VolumeSpec},
        paths::address::Address,
        provision::plan::ProvisionPlan,
        records::{proof::Proof, record::Record},
        snapshots::{
            read_only::{can_be_mounted, mount_options},
            snapshot::Snapshot,
        },
    },
};

/// Counting the files takes time, which the claim does not wait for.
fn warn_if_incomplete(events: &Events, claim: &ClaimRef, export: &MountedExport, snapshot: &Snapshot) {
    let (events, claim, export) = (events.clone(), claim.clone(), export.store().mount.export.clone());
    let (tree, least) = (snapshot.tree(), snapshot.least_contents());
    tokio::spawn(async move {
        let counted =
            Threads::background(1).run(move || export.check_complete(&tree, least, &Progress::default())).await;
        if let Some(error) = counted.err().filter(|error| !error.is_gate_closed()) {
            events.warn(&claim, "SnapshotWarning", &error.cause).await;
        }
    });
}

/// Pins the snapshot, and returns a record that describes the PV and is never stored. `None` if the claim needs a copy.
pub async fn in_place(
    cloner: &Cloner<'_>,
    plan: &ProvisionPlan,
    request: &Request,
    class: &Class,
) -> Result<Option<(Address, Record)>, ReconcileError> {
    let started = Timestamp::now();
    let source = cloner.source(plan, None).await?;
    let view = &source.export.view;
    if source.backup.is_some()
        || !source.snapshot.as_ref().is_some_and(|it| can_be_mounted(it, view.export.mode, plan.ignores_owners))
    {
        return Ok(None);
    }
    pin_for_mounting(&source, &plan.claim).await?;
    cloner.warn_of_caveats(&plan.claim, &source).await;
    source.snapshot.iter().for_each(|snapshot| warn_if_incomplete(cloner.events, &plan.claim, source.export, snapshot));
    let draft = plan.record(request, class, &view.identity);
    let spec = VolumeSpec {
        mount_options: mount_options(&view.mount_options_for(class)).into(),
        // It has no data to keep or to erase.
        reclaim_policy: ReclaimPolicy::Delete,
        on_delete: None,
        is_scratch: false,
        gid: source.gid,
        ..VolumeSpec::clone(&draft.spec)
    };
    let record =
        Record { spec: Arc::new(spec), path: source.directory, proof: Proof::None, created_at: started, ..draft };
    Ok(Some((view.address().clone(), record)))
}
