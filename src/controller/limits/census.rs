//! The limits, for the metrics.

use crate::{controller::view::ClusterView, store::handle::Store, telemetry::metrics::Limited};

/// Whether the agent is ready, if anything depends on it, and each bound volume that has a limit or should have one.
pub fn limit_census(view: &ClusterView, store: &Store) -> (Option<bool>, Vec<Limited>) {
    let standings = store.limits.volumes.lock();
    let limited = standings.iter().filter_map(|(pv, (enforcement, seen_at))| {
        let claim = view.cache.volume(pv).filter(|volume| volume.has_claim())?.claim.clone()?;
        Some(Limited { claim, pv: pv.clone(), in_force: enforcement.in_force(), seen_at: *seen_at })
    });
    let limited: Vec<_> = limited.collect();
    let is_needed = !limited.is_empty()
        || view
            .cache
            .classes()
            .iter()
            .any(|class| view.serves_class(class) && view.enforces_size(&class.name) == Some(true));
    (is_needed.then(|| store.limits.last_seen_agent().check_ready().is_ok()), limited)
}
