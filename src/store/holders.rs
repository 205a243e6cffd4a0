//! Rule 4: finds who else is at, above or inside a path.

use std::collections::BTreeSet;

use super::handle::Store;
use crate::{
    export::FsError,
    model::{
        paths::{export_path::ExportPath, found::Found},
        records::{
            holder::{self, Holder},
            record::RecordKey,
        },
    },
};

/// Adds the holders that records name to those that PVs name, apart from the volume `except`.
pub async fn with_recorded(
    store: &Store,
    path: &ExportPath,
    volumes: Vec<Holder>,
    except: &str,
) -> Result<Vec<Holder>, FsError> {
    let records = store.records.near(path);
    let mut recorded =
        holder::of_records(records.iter().map(|record| &**record), &volumes, store.records.identity(), except);
    let is_near = |(_, held): &(&RecordKey, &ExportPath)| !held.is_root() && held.relation(path).is_some();
    let identity = store.records.identity();
    recorded.extend(
        store
            .records
            .cache()
            .unknown()
            .filter(is_near)
            .map(|(key, held)| Holder::of_unknown(key, held.clone(), identity)),
    );
    // A record holds its directory only while that exists.
    let mut existing = BTreeSet::new();
    for place in recorded.iter().map(|holder| &holder.path).collect::<BTreeSet<_>>() {
        if store.mount.find(place).await? != Found::Nothing {
            existing.insert(place.clone());
        }
    }
    Ok(volumes.into_iter().chain(recorded.into_iter().filter(|holder| existing.contains(&holder.path))).collect())
}
