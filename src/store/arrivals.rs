//! Rule 21: the receipts for what moves have brought to this export, and the tombstones of what we have erased of it.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::mount::Mount;
use crate::{
    export::{Export, FsError},
    model::{
        kubernetes::identity::Identity,
        moving::receipt::{Receipt, folder},
        paths::names::ARRIVAL_FOLDER,
    },
};

pub struct Arrivals {
    mount: Mount,
    identity: Identity,
    loaded: OnceCell<()>,
    receipts: Mutex<HashSet<Receipt>>,
}

impl Arrivals {
    pub(super) fn new(mount: Mount, identity: Identity) -> Self {
        Self { mount, identity, loaded: OnceCell::new(), receipts: Mutex::default() }
    }

    fn clusters(&self) -> Vec<String> {
        [self.identity.cluster.to_string()].into_iter().chain(self.identity.adopted_clusters.clone()).collect()
    }

    /// Where nothing has been moved to, this costs one lookup.
    pub async fn load(&self) -> Result<(), FsError> {
        let load = async || {
            for cluster in self.clusters() {
                let names = self.mount.run(move |export| export.names_in(&folder(&cluster))).await?;
                self.receipts.lock().extend(names.iter().filter_map(|name| Receipt::from_name(name)));
            }
            Ok(())
        };
        self.loaded.get_or_try_init(load).await.map(drop)
    }

    pub fn has(&self, receipt: Receipt) -> bool {
        self.receipts.lock().contains(&receipt)
    }

    /// A receipt that cannot be written only makes the old export keep its copy, so it holds up no move.
    pub async fn note(&self, receipts: Vec<Receipt>) {
        self.receipts.lock().extend(&receipts);
        let cluster = self.identity.cluster.clone();
        let write = move |export: &Export| {
            let write_one = |receipt: &Receipt| {
                export.make_common_folder(ARRIVAL_FOLDER)?;
                export.write_file(&receipt.file(&cluster), b"")
            };
            // Nothing writes it later, so one lost reply must not be the end of it.
            receipts.iter().try_for_each(|receipt| write_one(receipt).or_else(|_| write_one(receipt)))
        };
        if let Err(error) = self.mount.run(write).await {
            tracing::warn!(cause = %error, "cannot write the receipt of a move");
        }
    }

    /// Turns those of the receipts that exist into tombstones. A rename needs no room.
    pub async fn bury(&self, mut receipts: Vec<Receipt>) -> Result<(), FsError> {
        self.load().await?;
        receipts.retain(|receipt| self.has(*receipt));
        for receipt in receipts {
            for cluster in self.clusters() {
                self.mount
                    .run(move |export| export.rename_file(&receipt.file(&cluster), &receipt.tombstone(&cluster)))
                    .await?;
            }
            self.receipts.lock().remove(&receipt);
        }
        Ok(())
    }

    /// As the export has it now. A receipt beside the tombstone shows that the data has arrived again since.
    pub async fn is_buried(&self, receipt: Receipt) -> Result<bool, FsError> {
        let clusters = self.clusters();
        let look = move |export: &Export| {
            for cluster in clusters {
                if export.read_file(&receipt.tombstone(&cluster))?.is_some() {
                    return Ok(export.read_file(&receipt.file(&cluster))?.is_none());
                }
            }
            Ok(false)
        };
        self.mount.run(look).await
    }
}
