//! Finds the exports that are one directory, or nested, although their names do not show it.
//!
//! Two stores on one directory would have separate locks. So an export works only once it has been compared with the
//! serving ones that come before it, as far as those answer. The export `default` waits for none.

use std::time::Duration;

use futures::future::join_all;
use tokio::{sync::watch, time::sleep};

use super::mounts::{MountedExport, Mounts};
use crate::{
    export::{FsError, Threads},
    model::paths::exports::ExportId,
    telemetry::health::Area,
};

const RETRY_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

/// A draining export may lie in or around another, and is never written to for this.
async fn overlaps(export: &MountedExport, earlier: &MountedExport) -> Result<bool, FsError> {
    let [ours, theirs] = [export, earlier].map(|it| it.store().mount.export.clone());
    let is_draining = export.named().is_draining();
    let probe = move || match theirs.place_in(&ours)? {
        place if is_draining => Ok(place.is_some_and(|folder| folder.is_root())),
        place => Ok(place.is_some() || ours.place_in(&theirs)?.is_some()),
    };
    Threads::new(1).run(probe).await
}

/// `has_tried` is set once the export need not wait for this any longer.
async fn compare(export: &MountedExport, earlier: &MountedExport, has_tried: &watch::Sender<bool>) {
    let area = Area::Overlap(export.id());
    // An old address of the default export is the usual case, so that must be known.
    let must_know = export.named().is_draining() && earlier.id() == ExportId::DEFAULT;
    let probe = async {
        let mut pause = RETRY_PAUSE;
        loop {
            for it in [export, earlier] {
                it.health.well_in(&Area::Export(it.id())).await;
            }
            match overlaps(export, earlier).await {
                Ok(overlaps) => return overlaps,
                Err(error) if must_know => {
                    let cause = format!("cannot tell whether {} is {}: {error}", export.named(), earlier.named());
                    export.health.report(area.clone(), Some(cause));
                }
                Err(error) => {
                    tracing::warn!(cause = %error, "cannot compare two exports");
                    has_tried.send_replace(true);
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
            sleep(pause).await;
        }
    };
    let give_up_waiting = async {
        earlier.health.next_trouble_of(earlier.id()).await;
        has_tried.send_modify(|has_tried| *has_tried |= !must_know);
        std::future::pending().await
    };
    let overlaps = tokio::select! {
        overlaps = probe => overlaps,
        never = give_up_waiting => never,
    };
    if must_know {
        export.health.report(area.clone(), None);
    }
    if overlaps && export.named().is_draining() && !*has_tried.borrow() {
        tracing::info!(old = %export.named(), new = %earlier.named(), "found two addresses of one export");
        export.note_same_as(earlier);
    } else if overlaps {
        let cause = format!(
            "{} and {} are one directory, or one lies inside the other, so the first is not used. Remove it from the \
             settings, and put its server's name among the other's serverAliases",
            export.named(),
            earlier.named()
        );
        export.health.report(area, Some(cause));
    }
    has_tried.send_replace(true);
}

/// Runs `work` as soon as the export may be used, and goes on with the comparisons that are left.
pub async fn after_comparing(mounts: &Mounts, export: &MountedExport, work: impl Future<Output = ()>) {
    let earlier = mounts.serving().filter(|other| export.named().is_draining() || other.id() < export.id());
    let pairs: Vec<_> = earlier.map(|earlier| (earlier, watch::Sender::new(false))).collect();
    let work = async {
        for (_, has_tried) in &pairs {
            drop(has_tried.subscribe().wait_for(|has_tried| *has_tried).await);
        }
        work.await;
    };
    tokio::join!(join_all(pairs.iter().map(|(earlier, has_tried)| compare(export, earlier, has_tried))), work);
}
