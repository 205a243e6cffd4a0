//! Rule 4: finds who else is at, above or inside a path.

use std::collections::{BTreeSet, HashMap};

use super::handle::Store;
use crate::{
    export::{Export, FsError},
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
    let is_near = |(_, held): &(&RecordKey, &ExportPath)| !held.is_root() && held.may_overlap(path);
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
    recorded.retain(|holder| existing.contains(&holder.path));
    in_our_spelling(store, path, volumes.into_iter().chain(recorded)).await
}

/// Rule 16: drops the holders whose other spelling is provably another directory, and gives the rest our spelling.
async fn in_our_spelling(
    store: &Store,
    path: &ExportPath,
    holders: impl Iterator<Item = Holder>,
) -> Result<Vec<Holder>, FsError> {
    let mut apart = HashMap::new();
    let mut kept = Vec::new();
    for holder in holders {
        let Some(spellings) = path.first_difference(&holder.path) else {
            kept.push(holder);
            continue;
        };
        if !apart.contains_key(&spellings) {
            apart.insert(spellings.clone(), are_apart(store, spellings.clone()).await?);
        }
        if apart.get(&spellings) != Some(&true) {
            kept.push(Holder { path: holder.path.spelled_like(path), ..holder });
        }
    }
    Ok(kept)
}

/// Whether two paths that may overlap on some server do on this one.
pub async fn overlap(store: &Store, ours: &ExportPath, theirs: &ExportPath) -> Result<bool, FsError> {
    match ours.first_difference(theirs) {
        _ if !ours.may_overlap(theirs) => Ok(false),
        Some(spellings) => Ok(!are_apart(store, spellings).await?),
        None => Ok(true),
    }
}

/// For two names in one parent. Inode numbers prove nothing here, since some servers make one up for each spelling.
async fn are_apart(store: &Store, (ours, theirs): (ExportPath, ExportPath)) -> Result<bool, FsError> {
    let prove = move |export: &Export| match (export.find(&theirs)?, export.find(&ours)?) {
        (Found::Nothing, _) => Ok(false),
        (_, Found::Nothing) => Ok(true),
        _ => export.lists_both(&ours.parent(), ours.name(), theirs.name()),
    };
    store.mount.run(prove).await
}
