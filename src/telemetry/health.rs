//! What keeps this replica from working, by area.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::model::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Area {
    Access,
    Export,
    Lease,
    Watch(String),
    /// The older provisioner holds the lock of this name. A replica that waits for it stays ready.
    Incumbent(String),
}

/// An area without a cause has not been checked yet.
type Troubles = BTreeMap<Area, Option<String>>;

#[derive(Clone, Default)]
pub struct Health(watch::Sender<Troubles>);

impl Health {
    /// Makes an area count as troubled until its first report.
    pub fn begin(&self, area: Area) {
        self.0.send_modify(|troubles| drop(troubles.insert(area, None)));
    }

    /// Sets or clears the cause of an area's trouble. If that is a change, logs it and returns true.
    pub fn report(&self, area: Area, cause: Option<String>) -> bool {
        let cause = cause.as_deref().map(printable);
        self.0.send_if_modified(|troubles| match cause {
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
        self.0.borrow().iter().filter_map(|(area, cause)| Some((area.clone(), cause.clone()?))).collect()
    }

    pub fn is_well(&self, area: &Area) -> bool {
        !self.0.borrow().contains_key(area)
    }

    pub fn is_well_in_all(&self, matters: impl Fn(&Area) -> bool) -> bool {
        !self.0.borrow().keys().any(matters)
    }

    /// One line for each cause. Empty when ready.
    pub fn unreadiness(&self) -> String {
        let troubles = self.0.borrow();
        let counted = troubles.iter().filter(|(area, _)| !matches!(area, Area::Incumbent(_)));
        let mut causes: Vec<_> =
            counted.map(|(_, cause)| format!("{}\n", cause.as_deref().unwrap_or("starting"))).collect();
        causes.dedup();
        causes.concat()
    }

    /// Ends at the next change in any area.
    pub async fn changed(&self) {
        drop(self.0.subscribe().changed().await);
    }

    /// Ends when nothing is wrong.
    pub async fn well(&self) {
        drop(self.0.subscribe().wait_for(Troubles::is_empty).await);
    }

    pub async fn well_in(&self, area: &Area) {
        drop(self.0.subscribe().wait_for(|troubles| !troubles.contains_key(area)).await);
    }
}
