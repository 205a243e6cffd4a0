//! Rule 12: tells people what happened, in an event on the object and in the log.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, api::PostParams, runtime::watcher::DefaultBackoff};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::sleep,
};

use super::{error::ApiError, request::admitted};
use crate::model::{
    error::Explanation,
    kubernetes::objects::{ClaimRef, Class, Volume},
    records::record::Record,
    snapshots::content::VolumeSnapshotContent,
    text::{abridged, cut, printable},
};

/// Kubernetes drops an event after an hour, so what still holds is said again before that.
const REPEAT_AFTER: Duration = Duration::from_secs(50 * 60);
const MAX_NOTE_BYTES: usize = 1024;
const BACKLOG: usize = 4096;
/// In a burst, the API server's time is better spent on the next volume than on news of the last.
const LULL: Duration = Duration::from_millis(250);
const LONGEST_HOLD: SignedDuration = SignedDuration::from_mins(5);
/// While events are refused, one is tried this often, so all arrive this soon after they are accepted again.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct EventObject {
    kind: &'static str,
    namespace: Option<Box<str>>,
    name: Box<str>,
    uid: Box<str>,
}

impl From<&ClaimRef> for EventObject {
    fn from(claim: &ClaimRef) -> Self {
        let ClaimRef { namespace, name, uid } = claim.clone();
        Self { kind: "PersistentVolumeClaim", namespace: Some(namespace.into()), name: name.into(), uid: (*uid).into() }
    }
}

impl EventObject {
    pub fn volume_snapshot(id: &ClaimRef) -> Self {
        Self { kind: "VolumeSnapshot", ..id.into() }
    }
}

impl From<&Volume> for EventObject {
    fn from(volume: &Volume) -> Self {
        Self { kind: "PersistentVolume", namespace: None, name: (*volume.name).into(), uid: (*volume.uid).into() }
    }
}

/// The PV that the record is of, although it is gone.
impl From<&Record> for EventObject {
    fn from(record: &Record) -> Self {
        let uid = String::from(record.pv_uid.clone()).into();
        Self { kind: "PersistentVolume", namespace: None, name: (*record.pv).into(), uid }
    }
}

impl From<&Class> for EventObject {
    fn from(class: &Class) -> Self {
        Self { kind: "StorageClass", namespace: None, name: (*class.name).into(), uid: (*class.uid).into() }
    }
}

impl From<&VolumeSnapshotContent> for EventObject {
    fn from(content: &VolumeSnapshotContent) -> Self {
        Self {
            kind: "VolumeSnapshotContent",
            namespace: None,
            name: (*content.name).into(),
            uid: (*content.uid).into(),
        }
    }
}

struct Message {
    subject: EventObject,
    is_warning: bool,
    reason: &'static str,
    note: String,
    time: Timestamp,
    /// Equal for a message and its repeats.
    fingerprint: u64,
}

enum Queued {
    Message(Message),
    /// Is answered when everything before it has been sent.
    Flush(oneshot::Sender<()>),
}

struct Sender {
    client: Client,
    controller: String,
    instance: String,
    hasher: RandomState,
    /// When each message was last logged, by its fingerprint.
    told: Mutex<HashMap<u64, Instant>>,
    /// The messages that the API server has not accepted yet.
    unsent: Mutex<VecDeque<Message>>,
    has_unsent: Notify,
    /// When a volume last made progress. Absent once the backlog is being flushed.
    last_activity: Mutex<Option<Instant>>,
}

/// Says each thing once, however often it is asked to.
#[derive(Clone)]
pub struct Events {
    sender: Arc<Sender>,
    backlog: mpsc::Sender<Queued>,
}

impl Sender {
    /// Logs and returns the message, unless one with this subject, reason and `gist` has been told.
    fn news(
        &self,
        subject: EventObject,
        is_warning: bool,
        reason: &'static str,
        gist: &str,
        note: &str,
    ) -> Option<Message> {
        let fingerprint = self.hasher.hash_one((&subject.uid, reason, gist));
        let mut told = self.told.lock();
        if told.get(&fingerprint).is_some_and(|at| at.elapsed() < REPEAT_AFTER) {
            return None;
        }
        if told.len() == told.capacity() {
            told.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        }
        told.insert(fingerprint, Instant::now());
        let note = abridged(&printable(note), MAX_NOTE_BYTES);
        let message = Message { subject, is_warning, reason, note, time: Timestamp::now(), fingerprint };
        let Message { subject: EventObject { kind, namespace, name, .. }, note, .. } = &message;
        let namespace = namespace.as_deref();
        let name = &**name;
        if is_warning {
            tracing::warn!(kind, namespace, name, note, "{reason}");
        } else {
            tracing::info!(kind, namespace, name, note, "{reason}");
        }
        Some(message)
    }

    async fn await_lull(&self, backlog: &mpsc::Receiver<Queued>, since: Timestamp) {
        while backlog.capacity() > 0
            && self.last_activity.lock().is_some_and(|at| at.elapsed() < LULL)
            && Timestamp::now().duration_since(since) < LONGEST_HOLD
        {
            sleep(LULL / 5).await;
        }
    }

    async fn post(&self, message: &Message) -> Result<(), ApiError> {
        let Message { subject, is_warning, reason, note, time, fingerprint } = message;
        let stem = cut(&subject.name, 200).trim_end_matches(['-', '.']);
        // Every attempt uses the same name, so a lost reply does not make two events.
        let name = format!("{stem}.{:x}", self.hasher.hash_one((fingerprint, time)));
        let api = Api::namespaced(self.client.clone(), subject.namespace.as_deref().unwrap_or("default"));
        let api_version = match subject.kind {
            "StorageClass" => "storage.k8s.io/v1",
            "VolumeSnapshot" | "VolumeSnapshotContent" => "snapshot.storage.k8s.io/v1",
            _ => "v1",
        };
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            event_time: Some(MicroTime(*time)),
            type_: Some(if *is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some((*reason).into()),
            action: Some("Reconcile".into()),
            note: Some(note.clone()),
            reporting_controller: Some(self.controller.clone()),
            reporting_instance: Some(self.instance.clone()),
            regarding: Some(ObjectReference {
                api_version: Some(api_version.into()),
                kind: Some(subject.kind.into()),
                namespace: subject.namespace.as_deref().map(String::from),
                name: Some(subject.name.to_string()),
                uid: Some(subject.uid.to_string()),
                ..ObjectReference::default()
            }),
            ..Event::default()
        };
        admitted(api.create(&PostParams::default(), &event)).await.map(drop)
    }

    /// Makes one attempt, and leaves any further ones to `resend`.
    async fn send(&self, message: Message) {
        let Err(error) = self.post(&message).await else { return };
        tracing::warn!(reason = message.reason, error = ?error.to_string(), "cannot publish an event");
        let mut unsent = self.unsent.lock();
        if error.may_pass() && unsent.len() < BACKLOG {
            unsent.push_back(message);
            self.has_unsent.notify_one();
        }
    }

    /// Tries the unsent messages in turn, and pauses after each failure, however many there are.
    async fn resend(&self) {
        let mut backoff = DefaultBackoff::default();
        let mut pause = async |at_least| {
            sleep(backoff.next().unwrap_or(LONGEST_RETRY_PAUSE).min(LONGEST_RETRY_PAUSE).max(at_least)).await;
        };
        loop {
            let next = self.unsent.lock().pop_front();
            let Some(message) = next else {
                self.has_unsent.notified().await;
                pause(Duration::ZERO).await;
                continue;
            };
            // By then it has been told anew, if it still holds.
            let is_superseded = Timestamp::now().duration_since(message.time).unsigned_abs() > REPEAT_AFTER;
            if !is_superseded
                && let Err(error) = self.post(&message).await
                && error.may_pass()
            {
                self.unsent.lock().push_back(message);
                pause(error.retry_after()).await;
            }
        }
    }

    async fn send_backlog(&self, mut backlog: mpsc::Receiver<Queued>) {
        while let Some(queued) = backlog.recv().await {
            match queued {
                Queued::Message(message) => {
                    self.await_lull(&backlog, message.time).await;
                    self.send(message).await;
                }
                Queued::Flush(done) => drop(done.send(())),
            }
        }
    }
}

impl Events {
    pub fn start(client: Client, provisioner: &str, instance: &str) -> Self {
        let sender = Arc::new(Sender {
            client,
            controller: provisioner.to_ascii_lowercase(),
            instance: cut(instance, 128).to_owned(),
            hasher: RandomState::new(),
            told: Mutex::default(),
            unsent: Mutex::default(),
            has_unsent: Notify::new(),
            last_activity: Mutex::default(),
        });
        let (backlog, queued) = mpsc::channel(BACKLOG);
        let events = Self { sender: sender.clone(), backlog };
        tokio::spawn(async move { tokio::join!(sender.send_backlog(queued), sender.resend()) });
        events
    }

    pub async fn warn(&self, subject: impl Into<EventObject>, reason: &'static str, note: &str) {
        if let Some(message) = self.sender.news(subject.into(), true, reason, note, note) {
            self.sender.send(message).await;
        }
    }

    /// A warning that counts as a repeat if its cause is the same, since a fix may list things that change.
    pub async fn report(&self, subject: impl Into<EventObject>, reason: &'static str, explanation: &Explanation) {
        let note = explanation.to_string();
        if let Some(message) = self.sender.news(subject.into(), true, reason, &explanation.cause, &note) {
            self.sender.send(message).await;
        }
    }

    pub async fn note(&self, subject: impl Into<EventObject>, reason: &'static str, note: &str) {
        if let Some(message) = self.sender.news(subject.into(), false, reason, note, note) {
            self.sender.send(message).await;
        }
    }

    /// Sent in the background, one at a time and after a burst, so that good news never holds up work.
    pub async fn succeeded(&self, subject: impl Into<EventObject>, reason: &'static str, note: &str) {
        if let Some(message) = self.sender.news(subject.into(), false, reason, note, note) {
            self.hold_back_successes();
            drop(self.backlog.send(Queued::Message(message)).await);
        }
    }

    /// What still holds is then said once more.
    pub fn forget_told(&self) {
        self.sender.told.lock().clear();
    }

    /// Notes that a burst is still under way, which includes the binding and releasing that Kubernetes does.
    pub fn hold_back_successes(&self) {
        *self.sender.last_activity.lock() = Some(Instant::now());
    }

    /// Ends when all that was noted has been sent.
    pub async fn flush(&self) {
        self.sender.last_activity.lock().take();
        let (done, confirmed) = oneshot::channel();
        drop(self.backlog.send(Queued::Flush(done)).await);
        drop(confirmed.await);
    }
}
