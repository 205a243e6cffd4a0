//! Follows one kind of object for ever, and reports in `Health` while it cannot.

use std::{fmt::Debug, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Resource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::{sync::Notify, time};

use super::{error::ApiError, request::PAGE};
use crate::telemetry::health::{Area, Health};

const PAGE_DEADLINE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_secs(1);

pub enum Change<K> {
    /// What is known may be out of date until `Listed`.
    Listing,
    Seen(K),
    Gone(K),
    Listed,
}

pub struct Watch<K> {
    api: Api<K>,
    config: watcher::Config,
    area: Area,
    health: Health,
}

pub fn cause(error: watcher::Error) -> ApiError {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        other => ApiError::Unreachable(other.to_string()),
    }
}

pub fn only(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watch<K> {
    /// Of all objects, or of the one with this name. It counts as a trouble from now until its first list.
    pub fn new(api: Api<K>, name: Option<&str>, health: &Health) -> Self {
        let area = Area::Watch(name.map_or(K::plural(&()).into(), |name| format!("{}/{name}", K::plural(&()))));
        health.begin(area.clone());
        Self { api, config: name.map(only).unwrap_or_default().page_size(PAGE), area, health: health.clone() }
    }

    /// Lists afresh after any error, and when `relist` rings.
    pub async fn follow(self, relist: &Notify, mut take: impl FnMut(Change<K>)) {
        loop {
            take(Change::Listing);
            tokio::select! {
                error = self.until_broken(&mut take) => {
                    take(Change::Listing);
                    // An expired watch is routine.
                    if !error.has_code(410) {
                        self.health.report(self.area.clone(), Some(format!("cannot watch {}: {error}", K::plural(&()))));
                        time::sleep(PAUSE).await;
                    }
                }
                () = relist.notified() => {}
            }
        }
    }

    async fn until_broken(&self, take: &mut impl FnMut(Change<K>)) -> ApiError {
        let mut events = pin!(watcher::watcher(self.api.clone(), self.config.clone()));
        let mut patience = PAGE_DEADLINE;
        loop {
            let Ok(Some(event)) = time::timeout(patience, events.next()).await else {
                return ApiError::Unreachable(format!("it gave no list in {PAGE_DEADLINE:?}"));
            };
            match event {
                Ok(Event::Init) => {}
                Ok(Event::InitApply(object) | Event::Apply(object)) => take(Change::Seen(object)),
                Ok(Event::Delete(object)) => take(Change::Gone(object)),
                Ok(Event::InitDone) => {
                    patience = Duration::MAX;
                    take(Change::Listed);
                    self.health.report(self.area.clone(), None);
                }
                Err(error) => return cause(error),
            }
        }
    }
}
