//! Rule 24: reads and writes the pins of every cluster on the export.

use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::{locks::PathGuard, mount::Mount};
use crate::{
    export::{Export, FsError},
    model::{
        paths::names::PIN_FOLDER,
        records::pin::{Pin, top_folder},
    },
};

fn read_all(export: &Export) -> Result<Vec<Pin>, FsError> {
    let mut pins = Vec::new();
    for folder in export.names_in(&top_folder())?.iter().map(|cluster| top_folder().child(cluster)) {
        for file in
            export.names_in(&folder)?.iter().filter(|name| name.ends_with(".json")).map(|name| folder.child(name))
        {
            match export.read_file(&file)?.map(|bytes| serde_json::from_slice::<Pin>(&bytes)).transpose() {
                Ok(pin) => pins.extend(pin),
                Err(error) => tracing::warn!(%file, cause = %error, "cannot read a pin, so it holds nothing"),
            }
        }
    }
    Ok(pins)
}

pub struct Pins {
    mount: Mount,
    last_read: Mutex<Vec<Pin>>,
    /// A change holds it alone, so that no older reading follows the change.
    changes: RwLock<()>,
}

impl Pins {
    pub(super) fn new(mount: Mount) -> Self {
        Self { mount, last_read: Mutex::default(), changes: RwLock::default() }
    }

    /// Comes before a rename. Where nothing has been pinned, it costs one lookup.
    pub async fn refresh(&self) -> Result<(), FsError> {
        let _unchanging = self.changes.read().await;
        let pins = self.mount.run(read_all).await?;
        *self.last_read.lock() = pins;
        Ok(())
    }

    pub fn select(&self, wanted: impl Fn(&Pin) -> bool) -> Vec<Pin> {
        self.last_read.lock().iter().filter(|pin| wanted(pin)).cloned().collect()
    }

    /// The lock keeps a rename from passing between the caller's look at the directory and its pin.
    pub async fn add(&self, _guard: &PathGuard<'_>, pin: Pin) -> Result<(), FsError> {
        let _alone = self.changes.write().await;
        let (file, bytes) = (pin.file(), serde_json::to_vec(&pin).unwrap_or_default());
        self.last_read.lock().retain(|earlier| earlier.file() != file);
        self.last_read.lock().push(pin);
        self.mount
            .run(move |export| export.make_common_folder(PIN_FOLDER).and_then(|()| export.write_file(&file, &bytes)))
            .await
    }

    pub async fn remove(&self, pin: &Pin) -> Result<(), FsError> {
        let _alone = self.changes.write().await;
        let file = pin.file();
        self.mount.run(move |export| export.remove_file(&file)).await?;
        self.last_read.lock().retain(|other| other != pin);
        Ok(())
    }
}
