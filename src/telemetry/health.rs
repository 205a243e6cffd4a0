//! What keeps this replica from working, by area.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::watch;

use crate::model::{
    paths::exports::{ExportId, Exports},
    text::printable,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Area {
    Access,
    Export(ExportId),
    /// The export is, or may be, the same directory as another, or lies in it.
    Overlap(ExportId),
    Lease,
    Watch(String),
    /// The older provisioner holds the lock of this name. A replica that waits for it stays ready.
    Incumbent(String),
}

impl Area {
    /// The one export that it holds up. Any other area holds up all.
    pub fn export(&self) -> Option<ExportId> {
        if let Self::Export(export) | Self::Overlap(export) = self { Some(*export) } else { None }
    }

    pub fn affects(&self, export: ExportId) -> bool {
        self.export().is_none_or(|only| only == export)
    }
}

/// An area without a cause has not been checked yet.
type Troubles = BTreeMap<Area, Option<String>>;

#[derive(Clone, Default)]
pub struct Health {
    troubles: watch::Sender<Troubles>,
    serving: Arc<[ExportId]>,
}

impl Health {
    pub fn new(exports: &Exports) -> Self {
        let serving = exports.iter().filter(|export| export.check_serving().is_ok()).map(|export| export.id).collect();
        Self { serving, ..Self::default() }
    }

    /// Makes an area count as troubled until its first report.
    pub fn begin(&self, area: Area) {
        self.troubles.send_modify(|troubles| drop(troubles.insert(area, None)));
    }

    /// Sets or clears the cause of an area's trouble. If that is a change, logs it and returns true.
    pub fn report(&self, area: Area, cause: Option<String>) -> bool {
        let cause = cause.as_deref().map(printable);
        self.troubles.send_if_modified(|troubles| match cause {
            Some(cause) if troubles.get(&area).is_some_and(|known| known.as_ref() == Some(&cause)) => false,
            Some(cause) => {
                tracing::warn!(cause, "cannot work");
                troubles.insert(area, Some(cause));
                true
            }
            None => {
                let known = troubles.remove(&area);
                if let Some(Some(cause)) = &known {
                    tracing::info!(cause, "no longer a problem");
                }
                known.is_some()
            }
        })
    }

    pub fn troubles(&self) -> Vec<(Area, String)> {
        self.troubles.borrow().iter().filter_map(|(area, cause)| Some((area.clone(), cause.clone()?))).collect()
    }

    pub fn is_well(&self, area: &Area) -> bool {
        !self.troubles.borrow().contains_key(area)
    }

    pub fn is_well_in_all(&self, matters: impl Fn(&Area) -> bool) -> bool {
        !self.troubles.borrow().keys().any(matters)
    }

    /// One line for each cause. Empty when ready, for which one serving export is enough.
    pub fn unreadiness(&self) -> String {
        let troubles = self.troubles.borrow();
        let serves = self.serving.iter().any(|export| troubles.keys().all(|area| area.export() != Some(*export)));
        let counted = troubles
            .iter()
            .filter(|(area, _)| !matches!(area, Area::Incumbent(_)) && (!serves || area.export().is_none()));
        let mut causes: Vec<_> =
            counted.map(|(_, cause)| format!("{}\n", cause.as_deref().unwrap_or("starting"))).collect();
        causes.dedup();
        causes.concat()
    }

    /// Ends at the next change in any area.
    pub async fn changed(&self) {
        drop(self.troubles.subscribe().changed().await);
    }

    /// Ends when nothing holds up the work on this export.
    pub async fn well_for(&self, export: ExportId) {
        drop(self.troubles.subscribe().wait_for(|troubles| !troubles.keys().any(|area| area.affects(export))).await);
    }

    /// What is known to be wrong with this export itself.
    pub fn trouble_of(&self, export: ExportId) -> Option<String> {
        self.troubles
            .borrow()
            .iter()
            .filter(|(area, _)| area.export() == Some(export))
            .find_map(|(_, cause)| cause.clone())
    }

    /// Ends with that, once there is some.
    pub async fn next_trouble_of(&self, export: ExportId) -> String {
        let mut changes = self.troubles.subscribe();
        loop {
            match self.trouble_of(export) {
                Some(cause) => return cause,
                None => drop(changes.changed().await),
            }
        }
    }

    pub async fn well_in(&self, area: &Area) {
        drop(self.troubles.subscribe().wait_for(|troubles| !troubles.contains_key(area)).await);
    }
}
