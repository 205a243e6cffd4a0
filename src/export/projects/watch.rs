//! Reads the wishes on the server, and is told by the kernel when they change.

use std::{
    io::{self, Read},
    sync::Arc,
    thread,
};

use nix::{
    errno::Errno,
    sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor},
};
use tokio::sync::mpsc;

use crate::{
    export::{
        dir::{Dir, Entry, errno, if_present},
        error::FsError,
        root::Export,
    },
    model::{
        paths::names::QUOTA_FOLDER,
        quota::wish::{Digest, MAX_WISH_BYTES, WISHES, top_folder, wish_folder},
    },
};

const BATCHES: usize = 256;

pub enum Change {
    /// The file of this name has been written or removed.
    LimitRequest(Digest),
    /// Changes were missed, or a folder has been replaced.
    Unknown,
}

pub struct WishWatch {
    inotify: Arc<Inotify>,
    /// While it is full the kernel keeps the events, and says so if it has had to drop some.
    events: mpsc::Receiver<nix::Result<Vec<InotifyEvent>>>,
    /// That of the folder of wishes, once the controller has made it.
    wishes: Option<WatchDescriptor>,
    /// The folder above it, locked against a second agent.
    lock: Option<Dir>,
}

impl WishWatch {
    pub fn new() -> io::Result<Self> {
        let inotify = Arc::new(Inotify::init(InitFlags::IN_CLOEXEC)?);
        let (sender, events) = mpsc::channel(BATCHES);
        let read = inotify.clone();
        thread::Builder::new().spawn(move || while sender.blocking_send(read.read_events()).is_ok() {})?;
        Ok(Self { inotify, events, wishes: None, lock: None })
    }

    fn add(&self, dir: &Dir) -> nix::Result<WatchDescriptor> {
        use AddWatchFlags as Flags;
        let changes = Flags::IN_MOVE | Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_CLOSE_WRITE;
        self.inotify.add_watch(&*dir.link_in_proc(), changes | Flags::IN_MOVE_SELF)
    }

    /// Watches the folders that the export has now. Returns whether that of the wishes is another than before.
    pub fn follow(&mut self, export: &Export) -> Result<bool, FsError> {
        let top = top_folder();
        let cannot = export.cannot("watch", &top);
        export.make_common_folder(QUOTA_FOLDER)?;
        let dir = export.open(&top)?;
        self.add(&dir).map_err(&cannot)?;
        let wishes =
            if_present(dir.open_dir(WISHES.as_ref())).and_then(|dir| dir.map(|dir| self.add(&dir)).transpose());
        let wishes = wishes.map_err(&cannot)?;
        Ok(std::mem::replace(&mut self.wishes, wishes) != wishes)
    }

    /// Two agents would give one directory two projects. The lock keeps the filesystem from being unmounted, so an
    /// agent that can do nothing there does not hold it.
    pub fn set_locked(&mut self, export: &Export, is_wanted: bool) -> Result<(), FsError> {
        self.lock = None;
        if is_wanted {
            let dir = export.open(&top_folder())?;
            let other = format!("another quota agent serves {}", export.mount_path().display());
            dir.file().try_lock().map_err(|_| FsError::new(Errno::EALREADY, other).with_fix("Stop one of them"))?;
            self.lock = Some(dir);
        }
        Ok(())
    }

    fn change_of(&self, event: InotifyEvent) -> Option<Change> {
        let Some(name) = event.name else { return Some(Change::Unknown) };
        match name.into_string().ok()? {
            name if Some(event.wd) == self.wishes => Digest::of_file_name(&name).map(Change::LimitRequest),
            name => (name == WISHES).then_some(Change::Unknown),
        }
    }

    /// It may be dropped at any point, and loses no change.
    pub async fn changes(&mut self) -> nix::Result<Vec<Change>> {
        let mut batches = Vec::new();
        self.events.recv_many(&mut batches, BATCHES).await;
        let batches: Vec<_> = batches.into_iter().filter(|batch| !matches!(batch, Err(Errno::EINTR))).collect();
        let events = batches.into_iter().collect::<nix::Result<Vec<_>>>()?;
        Ok(events.into_iter().flatten().filter_map(|event| self.change_of(event)).collect())
    }
}

impl Export {
    /// Anything but a regular file counts as absent, and is not opened.
    pub fn read_wish_on_server(&self, name: &str) -> Result<Option<Vec<u8>>, FsError> {
        let read = self.descend(&wish_folder())?.and_then(|folder| {
            let Some(file) = folder.open_regular(name.as_ref())? else { return Ok(None) };
            let mut bytes = Vec::new();
            file.file().take(MAX_WISH_BYTES).read_to_end(&mut bytes).map_err(errno)?;
            Ok(Some(bytes))
        });
        Ok(if_present(read).map_err(self.cannot("read a wish in", &wish_folder()))?.flatten())
    }

    /// The names of at most `limit` wishes.
    pub fn wish_names(&self, limit: usize) -> Result<Vec<Digest>, FsError> {
        let listed = self.descend(&wish_folder())?.and_then(|folder| {
            let name_of = |entry: Entry| Digest::of_file_name(entry.name.to_str()?);
            folder.entries()?.filter_map(|entry| entry.map(name_of).transpose()).take(limit).collect()
        });
        Ok(if_present(listed).map_err(self.cannot("list", &wish_folder()))?.unwrap_or_default())
    }
}
