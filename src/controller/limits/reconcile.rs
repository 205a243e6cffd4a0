//! Keeps the limit of an existing volume true to its class and its size, and tells its claim how that stands.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::limiter::{LimitedDirectory, Limiter};
use crate::{
    controller::queue::{ReconcileResult, Requeue},
    model::{
        error::{Explain, ReconcileError, Retry},
        kubernetes::objects::ClaimRef,
        quota::enforcement::Enforcement,
    },
};

const LOOK_AGAIN: Duration = Duration::from_secs(30);
const AWAIT_ANSWER: Duration = Duration::from_secs(1);
/// With many volumes each waits longer, so that they put no more load on the server than a few.
const PAUSE_PER_VOLUME: Duration = Duration::from_millis(20);

impl Limiter<'_> {
    pub async fn reconcile(&self, name: &Arc<str>) -> ReconcileResult {
        let Self { view, store, .. } = *self;
        let served = || {
            let volume = view.cache.volume(name).filter(|it| view.identity.owns_volume(it) && !it.is_due())?;
            Some((view.locate_serving(&volume).ok()?, volume))
        };
        let Some((path, _)) = served() else {
            store.limits.volumes.lock().remove(name);
            return Ok(Requeue::Never);
        };
        let guard = store.lock([path.clone()]).await;
        let (path, volume) = served().filter(|(now, _)| *now == path).ok_or(ReconcileError::Outdated)?;
        let enforcement = self.apply(&guard, &LimitedDirectory::of_volume(view, &volume, path), false).await?;
        drop(guard);
        if enforcement == Enforcement::Off {
            store.limits.volumes.lock().remove(name);
            return Ok(Requeue::Never);
        }
        let earlier = store.limits.volumes.lock().insert(name.clone(), (enforcement.clone(), Timestamp::now()));
        if let Some(claim) = volume.bound_claim().filter(|_| view.has_living_claim(&volume)) {
            self.tell(claim, earlier.map(|(earlier, _)| earlier), &enforcement).await;
        }
        let is_awaited = matches!(&enforcement, Enforcement::Failing(error) if error.retry() == Retry::Wait);
        let count = u32::try_from(store.limits.volumes.lock().len()).unwrap_or(u32::MAX);
        Ok(Requeue::After(if is_awaited { AWAIT_ANSWER } else { LOOK_AGAIN }.max(PAUSE_PER_VOLUME * count)))
    }

    async fn tell(&self, claim: &ClaimRef, earlier: Option<Enforcement>, now: &Enforcement) {
        match now {
            Enforcement::Failing(error) if error.retry() != Retry::Wait => {
                self.events.report(claim, "SizeNotEnforced", &error.explain()).await
            }
            Enforcement::InForce(in_force) => {
                let was_lacking =
                    earlier.as_ref().is_some_and(|it| it.in_force().is_none_or(|it| it.root.check().is_err()));
                if let Err(error) = in_force.root.check() {
                    self.events.report(claim, "SizeNotEnforced", &error.explain()).await;
                } else if was_lacking {
                    self.events
                        .note(claim, "SizeEnforced", &format!("the volume is limited to {}", in_force.limit))
                        .await;
                    self.warn_of_gaps(claim, *in_force).await;
                }
                let was_nearly_full = earlier.and_then(|earlier| earlier.in_force()?.nearly_full()).is_some();
                if let Some(used) = in_force.nearly_full().filter(|_| !was_nearly_full) {
                    self.events.warn(claim, "VolumeNearlyFull", &in_force.nearly_full_warning(used).to_string()).await;
                }
            }
            Enforcement::Failing(_) | Enforcement::Off => {}
        }
    }
}
