//! The exchange with the quota agent: wishes go to the export, and its status comes back.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{locks::PathGuard, mount::Mount};
use crate::{
    export::{ChangeStamp, Export, FsError},
    model::{
        paths::{export_path::ExportPath, names::QUOTA_FOLDER},
        quota::{
            enforcement::{Agent, Enforcement},
            root::RootWrites,
            status::{SILENCE, Status, status_file},
            unfit::Filesystem,
            wish::{LimitRequest, file_name, wish_folder},
        },
        records::record::Usage,
    },
};

/// An export's options can change at any time. Claims wait for that while root is not limited.
const ROOT_LASTS: Duration = Duration::from_secs(60);
const UNLIMITED_ROOT_LASTS: Duration = Duration::from_secs(5);

/// The agent's status as it was last read.
#[derive(Clone)]
struct Seen {
    stamp: ChangeStamp,
    status: Option<Arc<Status>>,
    /// Rule 17: by our own clock, unless this is the first status that we see.
    silent_at: Option<Instant>,
}

pub struct Limits {
    mount: Mount,
    /// When the last read began. The one that runs holds this lock.
    read_at: tokio::sync::Mutex<Option<Instant>>,
    seen: Mutex<Option<Seen>>,
    /// On ext4: what the last probe has shown, and when the next is due.
    root: Mutex<Option<(RootWrites, Instant)>>,
    /// How each PV stands that has a limit or should have one, as the leader has last seen it.
    pub volumes: Mutex<HashMap<Arc<str>, (Enforcement, Timestamp)>>,
    /// For each directory that was refused: when to ask again, and the pause before that.
    pub retries: Mutex<HashMap<ExportPath, (Instant, Duration)>>,
}

impl Limits {
    pub(super) fn new(mount: Mount) -> Self {
        Self {
            mount,
            read_at: Default::default(),
            seen: Mutex::default(),
            root: Mutex::default(),
            volumes: Mutex::default(),
            retries: Mutex::default(),
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.seen.lock().is_some() || !self.volumes.lock().is_empty()
    }

    pub fn last_seen_agent(&self) -> Agent {
        match self.seen.lock().clone() {
            None => Agent::Absent,
            Some(Seen { status: None, .. }) => Agent::Unreadable,
            Some(Seen { status: Some(status), silent_at, .. }) => Agent::Seen {
                is_running: !status.is_stopped && silent_at.is_some_and(|at| Instant::now() < at),
                status,
                root: self.root.lock().map(|(root, _)| root).unwrap_or_default(),
            },
        }
    }

    /// Callers that wait together share one read. `max_age` is how old that may be.
    pub async fn agent(&self, max_age: Duration) -> Result<Agent, FsError> {
        let asked_at = Instant::now();
        let mut read_at = self.read_at.lock().await;
        if read_at.is_none_or(|at| at + max_age < asked_at) {
            let began_at = Instant::now();
            self.read_status().await?;
            *read_at = Some(began_at);
        }
        Ok(self.last_seen_agent())
    }

    async fn read_status(&self) -> Result<(), FsError> {
        let known = self.seen.lock().clone();
        let read = move |export: &Export| {
            let Some(stamp) = export.status_stamp()? else { return Ok(None) };
            if known.as_ref().is_some_and(|known| known.stamp == stamp) {
                return Ok(known);
            }
            let status = export.read_file(&status_file())?.and_then(|bytes| Status::decode(&bytes));
            let age = status.as_ref().filter(|_| known.is_none()).map(|status| status.age(Timestamp::now()));
            let silent_at = SILENCE.checked_sub(age.unwrap_or_default()).map(|left| Instant::now() + left);
            Ok(Some(Seen { stamp, status: status.map(Arc::new), silent_at }))
        };
        let seen = self.mount.run(read).await?;
        let filesystem = seen.as_ref().and_then(|seen| seen.status.as_ref()?.filesystem);
        let root = if filesystem == Some(Filesystem::Ext4) { Some(self.root_on_ext4().await) } else { None };
        *self.root.lock() = root;
        *self.seen.lock() = seen;
        Ok(())
    }

    /// A probe that fails, as on a full export, changes nothing that is known.
    async fn root_on_ext4(&self) -> (RootWrites, Instant) {
        let known = *self.root.lock();
        let known = known.unwrap_or((RootWrites::Unknown, Instant::now()));
        if Instant::now() < known.1 {
            return known;
        }
        let lasts = |root: RootWrites| root.check().map_or(UNLIMITED_ROOT_LASTS, |()| ROOT_LASTS);
        self.mount.run(Export::root_on_ext4).await.map_or(known, |root| (root, Instant::now() + lasts(root)))
    }

    /// Reads the export, and so works on a standby too. It costs nothing where there is no agent.
    pub async fn look(&self, pv: &Arc<str>, path: &ExportPath, enforces: Option<bool>) -> Result<Enforcement, FsError> {
        let agent = self.agent(Duration::from_secs(1)).await?;
        if matches!(agent, Agent::Absent) && enforces != Some(true) {
            return Ok(Enforcement::Off);
        }
        let pv = pv.clone();
        let path = path.clone();
        self.mount.run(move |export| export.enforcement(&agent, &pv, &path, enforces)).await
    }

    /// What the server counts of a volume that has a limit.
    pub async fn usage(&self, pv: &Arc<str>, path: &ExportPath) -> Result<Option<Usage>, FsError> {
        let used = self.look(pv, path, None).await?.in_force().and_then(|in_force| in_force.used);
        Ok(used.map(|used| Usage::counted(used, Timestamp::now())))
    }

    /// Writing a wish again makes the agent look at it again.
    pub async fn ask(&self, _guard: &PathGuard<'_>, wish: &LimitRequest) -> Result<(), FsError> {
        let file = wish_folder().child(&file_name(&wish.directory()));
        let bytes = wish.encode();
        let write = move |export: &Export| {
            export.make_common_folder(QUOTA_FOLDER).and_then(|()| export.write_file(&file, &bytes))
        };
        self.mount.run(write).await
    }

    /// The limit stays.
    pub async fn withdraw(&self, _guard: &PathGuard<'_>, directory: &ExportPath) -> Result<(), FsError> {
        let file = wish_folder().child(&file_name(directory));
        self.mount.run(move |export| export.remove_file(&file)).await
    }
}
