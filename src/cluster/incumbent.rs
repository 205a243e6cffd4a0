//! nfs-subdir-external-provisioner locks an Endpoints object, which our Lease does not exclude.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Endpoints;
use kube::{Api, ResourceExt};
use serde::Deserialize;
use tokio::sync::watch;

use super::{
    freshness::Freshness,
    watch::{Change, Watch},
};
use crate::{
    model::text::quoted,
    telemetry::health::{Area, Health},
};

const ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";
/// A lock that stays unchanged for this long is abandoned: a standby of the older provisioner would have taken it.
const STILLNESS: Duration = Duration::from_secs(30);
/// A lock that was last renewed this long ago needs no wait. The margin allows for clocks that differ.
const ANCIENT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Lock {
    pub holder_identity: String,
    pub renew_time: Option<Timestamp>,
}

impl Lock {
    pub fn of(endpoints: &Endpoints) -> Option<Self> {
        serde_json::from_str(endpoints.annotations().get(ANNOTATION)?).ok()
    }

    pub fn is_ancient(&self) -> bool {
        self.renew_time.is_none_or(|renewed| renewed < Timestamp::now() - ANCIENT)
    }
}

/// Reports in `Health` while the lock with this name is being renewed.
pub fn watch_lock(api: Api<Endpoints>, name: String, health: Health) -> impl Future<Output = ()> {
    let watch = Watch::new(api, Some(&name), &health);
    async move {
        let area = Area::Incumbent(name.clone());
        let freshness = Freshness::default();
        let (seen, mut renewals) = watch::channel(None::<Lock>);
        let follow = watch.follow(&freshness, |change| {
            let Change::Seen(endpoints) = change else { return };
            let Some(lock) = Lock::of(&endpoints) else { return };
            let is_alive = seen.borrow().as_ref().map_or(!lock.is_ancient(), |earlier| *earlier != lock);
            if is_alive {
                let message = format!(
                    "waiting for nfs-subdir-external-provisioner to stop: {} renews the lock on Endpoints {name}. \
                     Remove its Deployment, and work starts {STILLNESS:?} later",
                    quoted(&lock.holder_identity)
                );
                health.report(area.clone(), Some(message));
            }
            seen.send_if_modified(|seen| {
                *seen = Some(lock);
                is_alive
            });
        });
        let outwait = async {
            loop {
                if tokio::time::timeout(STILLNESS, renewals.changed()).await.is_err() {
                    health.report(area.clone(), None);
                }
            }
        };
        tokio::join!(follow, outwait);
    }
}
