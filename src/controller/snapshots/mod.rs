//! Takes snapshots on their schedule and for VolumeSnapshots, thins them, and keeps them with their volume.

mod contents;
pub mod following;
pub mod grant;
mod schedule;
pub mod take;
pub mod tasks;

use futures::future::select_all;

use self::{contents::ContentReconciler, schedule::reconcile_folder, take::Snapshotter};
use super::{leadership::Leadership, mounts::MountedExport, queue::Queue, scheduler::Scheduler};
use crate::{cluster::contents::follow_contents, model::snapshots::schedule::Scheduled};

pub async fn serve(leadership: Leadership<'_>, export: &MountedExport) {
    let (snapshotter, schedules) =
        (Snapshotter::on(leadership, export), Scheduler::new(Scheduled::Snapshots, &export.view, leadership.events));
    let keep = async |claim: &_, volume: &_, schedule: &_| snapshotter.keep_schedule(claim, volume, schedule).await;
    let queues = &export.queues;
    tokio::join!(
        // One at a time, so that two cannot both count on the same free space.
        queues.schedules.work("schedule", 1, async |name| export.when_well(schedules.reconcile(name, keep)).await),
        queues
            .snapshot_folders
            .work("snapshots", 4, async |folder| export.when_well(reconcile_folder(export, folder)).await),
    );
}

/// A VolumeSnapshotContent names no export, so one set of workers serves them all.
pub async fn serve_contents(leadership: Leadership<'_>) {
    let Leadership { settings, mounts, api, .. } = leadership;
    let Some(driver) = &mounts.identity.driver else { return };
    let queue = Queue::default();
    let contents = ContentReconciler { leadership };
    tokio::join!(
        follow_contents(&settings.client, driver, &mounts.cache.contents, |name| queue.add(name)),
        api.refuse_group_snapshots(driver),
        queue.work("content", 8, async |name| {
            select_all(mounts.serving().map(|export| Box::pin(export.well()))).await;
            contents.reconcile(name).await
        }),
    );
}
