//! Follows one kind of object for ever, and reports in `Health` while it cannot.
//!
//! After an error it backs off and resumes where it was. It lists again only if the server no longer has that
//! resourceVersion, or if etcd may have been restored from a backup. A server says nothing of a restore: it waits
//! for the old resourceVersion to come round again. kube's `watcher` would not notice, so the loop is written here.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    api::{GetParams, ListParams, WatchEvent, WatchParams},
    core::Request,
    runtime::watcher::DefaultBackoff,
};
use tokio::time::{sleep, timeout};

use super::{
    decode::Watched,
    error::ApiError,
    freshness::Freshness,
    list::list_each,
    request::{DEADLINE, timely},
};
use crate::telemetry::health::{Area, Health};

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For attempts that cost the server next to nothing, because it is away or forbids them.
const LONGEST_CHEAP_PAUSE: Duration = Duration::from_secs(3);
/// A watch that ends sooner counts as failed, so that it is not opened again at once.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// A resumed watch has caught up when it pauses for this long, or at the latest after `LONGEST_CATCH_UP`.
const LULL: Duration = Duration::from_millis(250);
const LONGEST_CATCH_UP: Duration = Duration::from_secs(5);

pub enum Change<K> {
    /// What is known may be out of date until `Listed`.
    Listing,
    Seen(K),
    Gone(K),
    Listed,
}

type Events<K> = BoxStream<'static, kube::Result<WatchEvent<<K as Watched>::Decoded>>>;

/// Why a watch stopped.
enum Break {
    Failed(ApiError),
    /// What we know may not be the server's history, so only a list will do.
    Diverged,
}

impl From<ApiError> for Break {
    fn from(error: ApiError) -> Self {
        if error.is_unknown_version() { Self::Diverged } else { Self::Failed(error) }
    }
}

/// Which object changed, and at which resourceVersion.
#[derive(PartialEq)]
struct Mark {
    uid: String,
    version: u64,
}

impl Mark {
    fn of(object: &impl ResourceExt) -> Option<Self> {
        Some(Self { uid: object.uid()?, version: object.resource_version()?.parse().ok()? })
    }
}

/// How far we have followed the server's history.
struct Position {
    version: String,
    /// Absent if nothing has changed since the list.
    last_change: Option<Mark>,
    listed_at: Instant,
    heard_at: Instant,
    /// The server has been away since we last heard from it.
    saw_outage: bool,
}

pub struct Watch<K> {
    api: Api<K>,
    field_selector: Option<String>,
    area: Area,
    health: Health,
}

pub fn name_selector(name: &str) -> String {
    format!("metadata.name={name}")
}

/// Gives every object to `take`, between `Listing` and `Listed`. Returns the list's resourceVersion.
pub async fn list<K: Watched>(
    api: &Api<K>,
    field_selector: Option<String>,
    take: &mut impl FnMut(Change<K>),
) -> Result<String, ApiError> {
    take(Change::Listing);
    let parameters = ListParams { field_selector, ..ListParams::default() };
    let version = list_each(api, parameters, |object: K::Decoded| take(Change::Seen(object.into()))).await?;
    take(Change::Listed);
    Ok(version)
}

impl Position {
    fn after_list(version: String) -> Self {
        let now = Instant::now();
        Self { version, last_change: None, listed_at: now, heard_at: now, saw_outage: false }
    }

    fn advance<K: Watched>(
        &mut self,
        event: kube::Result<WatchEvent<K::Decoded>>,
        take: &mut impl FnMut(Change<K>),
    ) -> Result<(), ApiError> {
        let mut pass_on = |object: K, change: fn(K) -> Change<K>| {
            self.last_change = Mark::of(&object);
            let version = object.resource_version().unwrap_or_default();
            take(change(object));
            version
        };
        self.version = match event? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => pass_on(object.into(), Change::Seen),
            WatchEvent::Deleted(object) => pass_on(object.into(), Change::Gone),
            WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        self.heard_at = Instant::now();
        Ok(())
    }
}

impl<K: Watched> Watch<K> {
    /// Of all objects, or of the one with this name. It counts as a trouble from now until its first list.
    pub fn new(api: Api<K>, name: Option<&str>, health: &Health) -> Self {
        let area = Area::Watch(name.map_or(K::plural(&()).into(), |name| format!("{}/{name}", K::plural(&()))));
        health.begin(area.clone());
        Self { api, field_selector: name.map(name_selector), area, health: health.clone() }
    }

    pub async fn follow(self, freshness: &Freshness, mut take: impl FnMut(Change<K>)) {
        let mut backoff = DefaultBackoff::default();
        let mut position = None;
        loop {
            let started = Instant::now();
            let ended = tokio::select! {
                ended = self.watch_once(&mut position, freshness, &mut take) => ended,
                () = freshness.list_wanted() => Err(Break::Diverged),
            };
            freshness.doubt();
            let mut next_pause = |longest| backoff.next().unwrap_or(longest).min(longest);
            match ended {
                Err(Break::Failed(error)) => {
                    self.health.report(self.area.clone(), Some(format!("cannot watch {}: {error}", K::plural(&()))));
                    if let Some(position) = &mut position {
                        position.saw_outage |= error.is_outage();
                    }
                    let is_cheap = matches!(error, ApiError::Unreachable(_)) || error.is_forbidden();
                    let pause = next_pause(if is_cheap { LONGEST_CHEAP_PAUSE } else { LONGEST_PAUSE });
                    sleep(pause.max(error.retry_after())).await;
                }
                Err(Break::Diverged) => {
                    if position.take().is_none_or(|position| position.listed_at.elapsed() < SHORTEST_WATCH) {
                        sleep(next_pause(LONGEST_PAUSE)).await;
                    }
                }
                Ok(()) if started.elapsed() < SHORTEST_WATCH => sleep(next_pause(LONGEST_PAUSE)).await,
                Ok(()) => {}
            }
        }
    }

    /// Ends when the server ends the watch, as it does every few minutes.
    async fn watch_once(
        &self,
        position: &mut Option<Position>,
        freshness: &Freshness,
        take: &mut impl FnMut(Change<K>),
    ) -> Result<(), Break> {
        let is_resumed = position.is_some();
        let position = match position {
            Some(position) => position,
            None => {
                let version = list(&self.api, self.field_selector.clone(), take).await?;
                position.insert(Position::after_list(version))
            }
        };
        let mut events = if is_resumed { self.resume(position).await? } else { self.open(&position.version).await? };
        position.saw_outage = false;
        let caught_up_by = Instant::now() + LONGEST_CATCH_UP;
        while is_resumed
            && Instant::now() < caught_up_by
            && let Ok(event) = timeout(LULL, events.next()).await
        {
            let Some(event) = event else { return Ok(()) };
            position.advance(event, take)?;
        }
        self.health.report(self.area.clone(), None);
        loop {
            freshness.vouch(position.heard_at);
            let Some(event) = events.next().await else { return Ok(()) };
            position.advance(event, take)?;
        }
    }

    async fn open(&self, version: &str) -> Result<Events<K>, ApiError> {
        let parameters = WatchParams { field_selector: self.field_selector.clone(), ..WatchParams::default() };
        let request = Request::new(self.api.resource_url()).watch(&parameters, version);
        let client = self.api.clone().into_client();
        let events = timely(client.request_events(request.map_err(kube::Error::BuildRequest)?)).await?;
        Ok(events.boxed())
    }

    /// Opens the watch where it stopped, if the server's history is still the one that we have followed.
    async fn resume(&self, position: &Position) -> Result<Events<K>, Break> {
        match &position.last_change {
            Some(last_change) => self.replay(last_change).await,
            // A restore takes the server away. And to list one object costs no more than to check.
            None if position.saw_outage || self.field_selector.is_some() => Err(Break::Diverged),
            None => {
                self.check_reached(&position.version).await?;
                Ok(self.open(&position.version).await?)
            }
        }
    }

    /// Opens the watch just before the last change that we saw. A server with the same history sends it again.
    async fn replay(&self, last_change: &Mark) -> Result<Events<K>, Break> {
        let mut events = self.open(&last_change.version.saturating_sub(1).to_string()).await?;
        let Ok(first) = timeout(DEADLINE, events.try_next()).await else { return Err(Break::Diverged) };
        match first.map_err(ApiError::from)? {
            Some(WatchEvent::Added(object) | WatchEvent::Modified(object) | WatchEvent::Deleted(object)) => {
                let is_same = Mark::of(&Into::<K>::into(object)).as_ref() == Some(last_change);
                is_same.then_some(events).ok_or(Break::Diverged)
            }
            Some(WatchEvent::Bookmark(_)) => Err(Break::Diverged),
            Some(WatchEvent::Error(status)) => Err(ApiError::from(kube::Error::Api(status)).into()),
            None => Err(ApiError::Unreachable("it ended the watch at once".into()).into()),
        }
    }

    /// Unlike a watch, a read of any name fails if the server has not reached this resourceVersion.
    async fn check_reached(&self, version: &str) -> Result<(), ApiError> {
        let collection = K::url_path(&(), K::IS_NAMESPACED.then_some("default"));
        let request = Request::new(collection).get("any", &GetParams::at(version));
        let client = self.api.clone().into_client();
        match timely(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}
