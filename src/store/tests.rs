//! Rule 13 on a real folder, at moments that a black-box test cannot choose.
#![expect(clippy::disallowed_methods)]

use std::{fs, path::PathBuf, sync::Arc};

use tempfile::TempDir;

use super::{
    handle::Store,
    notice::Notifier,
    record_files::{Depth, RecordFiles},
};
use crate::{
    export::{Export, WriteGate},
    model::{
        error::ReconcileError::Outdated,
        fixtures::{address, archive, identity, path, record},
        paths::found::Found,
        records::record::{Record, State},
    },
};

/// A leader's store that has written the record of a live volume at `a`.
async fn leading() -> (TempDir, Store) {
    let root = TempDir::new().unwrap();
    fs::create_dir(root.path().join("a")).unwrap();
    let standby = Store::read_only(
        Arc::new(identity()),
        identity().exports.default().clone(),
        Export::new(root.path().into(), address(), true),
    );
    let store = standby.for_leader(WriteGate::new(|| true), Notifier::default());
    store.records.load().await.unwrap();
    store.records.save(&store.lock([path("a")]).await, record("a")).await.unwrap();
    (root, store)
}

/// Writes a record behind the store's back. An existing file keeps its inode.
fn plant(root: &TempDir, record: &Record) -> PathBuf {
    let folder = root.path().join(".nfs-provisioner").join(&*record.cluster);
    fs::create_dir_all(&folder).unwrap();
    let file = folder.join(format!("{}.json", record.pv));
    fs::write(&file, serde_json::to_vec(record).unwrap()).unwrap();
    file
}

#[tokio::test]
async fn no_record_is_overwritten_or_removed_unread() {
    for removes in [false, true] {
        let (root, store) = leading().await;
        let file = plant(&root, &archive("a"));
        let planted = fs::read(&file).unwrap();
        let guard = store.lock([path("a")]).await;
        let changed = match removes {
            true => store.records.delete(&guard, &record("a").key()).await,
            false => store.records.save(&guard, record("a").in_state(State::Retained)).await,
        };
        assert_eq!((changed, fs::read(&file).unwrap()), (Err(Outdated), planted));
    }
}

#[tokio::test]
async fn after_a_divergence_nothing_is_renamed_until_all_is_read_again_and_earlier_work_starts_over() {
    let (root, store) = leading().await;
    let Ok(Found::Directory { inode }) = store.mount.find(&path("a")).await else { panic!() };
    let other = Record { pv: "other".into(), ..record("other") };
    let before = store.lock([path("b")]).await;
    store.records.save(&before, other.clone()).await.unwrap();
    plant(&root, &other.in_state(State::Retained));
    fs::remove_file(plant(&root, &record("a"))).unwrap();
    assert_eq!(store.records.verify(&record("a").key()).await, Err(Outdated));

    let after = store.lock([path("a")]).await;
    assert_eq!(store.rename(&after, &path("a"), inode, &path("b")).await, Err(Outdated));
    drop(after);
    store.records.load().await.unwrap();
    assert_eq!(store.records.get(&other.key()).unwrap().state, State::Retained);
    assert_eq!(store.rename(&before, &path("a"), inode, &path("b")).await, Err(Outdated));
    assert_eq!(store.records.save(&before, record("a")).await, Err(Outdated));
    assert_eq!(store.rename(&store.lock([path("a")]).await, &path("a"), inode, &path("b")).await, Ok(()));
}

#[tokio::test]
async fn another_clusters_creating_record_is_read_again_although_its_inode_is_the_same() {
    let (root, store) = leading().await;
    let theirs = |record| Record { cluster: "other".into(), ..record };
    plant(&root, &theirs(record("elsewhere").in_state(State::Creating)));
    store.records.refresh().await.unwrap();
    plant(&root, &theirs(record("b")));
    store.records.refresh().await.unwrap();
    assert_eq!(store.records.near(&path("b")).len(), 1);
}

#[test]
fn a_scan_that_is_overtaken_does_not_count() {
    let root = TempDir::new().unwrap();
    let export = Export::new(root.path().into(), address(), true);
    let files = RecordFiles::new(Arc::new(identity()));
    files.cache.lock().trust();
    plant(&root, &record("a"));
    let overtake = |_| _ = files.cache.lock().begin_scan();
    assert_eq!(files.scan(&export, Depth::Stamps, overtake), Ok(false));
    assert_eq!(files.scan(&export, Depth::Stamps, overtake), Ok(true));
}
