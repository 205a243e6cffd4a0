//! Several exports in one process: what each keeps to itself, and what one does with another.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures::FutureExt;
use nix::errno::Errno;
use rustix::process::{Resource, getrlimit};

use super::export;
use crate::{
    export::{CopyRequest, Export, Owners, Progress, WriteGate},
    model::{
        acting::Acting,
        fixtures::path,
        paths::{
            address::Address,
            export_path::ExportPath,
            names::{ARRIVAL_FOLDER, PIN_FOLDER},
        },
        quota::amount::Amount,
    },
};

fn export_at(mount: &Path, server_path: &str) -> Export {
    Export::new(mount.into(), Address::new("nas".into(), server_path.into(), vec![]), true)
        .behind(WriteGate::new(|| true))
}

#[tokio::test]
async fn a_write_holds_up_only_the_export_that_it_is_made_on() {
    let ((_one, one, _), (_other, other, _)) = (export(), export());
    let settled = || [&one, &other].map(|export| export.settled().now_or_never().is_some());
    let during_a_write = |export: Export| export.gate().write(String::new, || Ok(settled())).unwrap();
    assert_eq!(during_a_write(one.clone()), [false, true]);
    assert_eq!(during_a_write(other.behind(one.gate().and(|| true))), [true, false]);
    assert_eq!(during_a_write(other.behind(one.gate().unawaited().and(|| true))), [true, true]);
    assert_eq!(settled(), [true, true]);
}

#[test]
fn each_export_and_each_pair_has_its_own_walkers() {
    let [(_a, a, _), (_b, b, _), (_c, c, _)] = [export(), export(), export()];
    assert!(ptr::eq(a.walkers(), a.behind(WriteGate::new(|| true)).walkers()) && !ptr::eq(a.walkers(), b.walkers()));
    let walker = |from: Option<&Export>| a.walkers().for_copy(from.map(Export::mount_path));
    assert!(Arc::ptr_eq(&walker(Some(&b)), &walker(Some(&b))));
    assert!(!Arc::ptr_eq(&walker(Some(&b)), &walker(Some(&c))) && !Arc::ptr_eq(&walker(Some(&b)), &walker(None)));
}

#[test]
fn exports_divide_the_descriptors() {
    let keeps_a_folder_open = |count| {
        let (root, export, _) = export();
        let export = export.one_of(count);
        let walker = export.walkers().for_copy(None);
        let top = walker.top(export.root().unwrap());
        let folder = top.enter(export.open(&path("a")).unwrap()).unwrap();
        let _below = folder.enter(export.open(&path("b")).unwrap()).unwrap();
        fs::remove_dir(root.path().join("a")).unwrap();
        folder.dir().is_ok()
    };
    let descriptors = getrlimit(Resource::Nofile).current.unwrap().try_into().unwrap();
    assert_eq!([2, descriptors].map(keeps_a_folder_open), [true, false]);
}

#[test]
fn an_export_is_found_in_another_only_by_its_probe() {
    let (root, outer, _) = export();
    for folder in ["a/b", "tank/a/b"] {
        fs::create_dir_all(root.path().join(folder)).unwrap();
    }
    let inner = export_at(&root.path().join("a/b"), "/tank/a/b");
    assert_eq!(inner.place_in(&outer), Ok(Some(path("a/b"))));
    assert_eq!(export_at(&root.path().join("tank/a/b"), "/tank/a/b").place_in(&outer), Ok(Some(path("tank/a/b"))));
    assert_eq!(export_at(root.path(), "/").place_in(&outer), Ok(Some(path(""))));
    assert_eq!(outer.place_in(&inner), Ok(None));
    assert_eq!(["a/b", "b"].map(|folder| outer.is_same_as(&path(folder), &inner)), [Ok(true), Ok(false)]);
    assert_eq!(inner.is_empty(&path("")), Ok(true));

    let absent = export_at(&root.path().join("absent"), "/");
    assert!(inner.behind(WriteGate::new(|| panic!("a write"))).place_in(&absent).is_err());
}

#[test]
fn our_folders_and_a_probe_that_was_left_are_no_strays() {
    let ((root, export, _), (_other, other, _)) = (export(), export());
    let writes = AtomicUsize::new(0);
    let cut_short = export.behind(WriteGate::new(move || writes.fetch_add(1, SeqCst) == 0));
    assert!(cut_short.place_in(&other).is_err());
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 3);
    for folder in [ARRIVAL_FOLDER, PIN_FOLDER] {
        export.make_common_folder(folder).unwrap();
        let acting = export.clone().with_acting(Acting::AsOwner);
        assert!(!acting.open(&path("").child(folder)).unwrap().acts_as_owners());
    }
    assert_eq!(export.strays_and_files(&[path("a")].into(), &BTreeSet::new()), Ok((vec![path("b")], vec![])));
}

#[test]
fn a_copy_reads_its_source_with_its_size_and_owners_on_the_other_export() {
    let ((from_root, from, _), (root, export, _)) = (export(), export());
    fs::write(from_root.path().join("a/file"), [1; 100_000]).unwrap();
    let owner = from.stat(&path("a")).unwrap();
    fs::write(from_root.path().join("owners"), format!("{}:{}:0604 file\0", owner.uid, owner.gid)).unwrap();
    let request = |limit| CopyRequest {
        from: Some(from.behind(WriteGate::new(|| false))),
        source: path("a"),
        staging: ExportPath::default().child(".nfs-provisioner-copy-x"),
        permissions: Default::default(),
        regroup: None,
        owners: Owners { list: Some(path("owners")), may_be_lost: false },
        least: None,
        check_room: true,
        limit,
        needs_lock: false,
    };
    let error = export.copy(&request(Some(Amount { bytes: 50_000, inodes: 10 })), &Progress::default()).unwrap_err();
    assert!(error.errno == Errno::EFBIG && from.is_unchanged(&error));
    export.copy(&request(None), &Progress::default()).unwrap();
    assert_eq!(fs::read(root.path().join(".nfs-provisioner-copy-x/file")).unwrap(), [1; 100_000]);
    assert_eq!(export.open(&request(None).staging).unwrap().stat_entry("file".as_ref()).unwrap().mode, 0o604);
}

#[test]
fn only_a_file_of_our_own_is_renamed_over_another() {
    let (_root, export, _) = export();
    let [old, new] = ["old", "new"].map(|name| path("").child(PIN_FOLDER).child("cluster").child(name));
    assert_eq!(export.rename_file(&old, &new), Ok(()));
    export.write_file(&old, b"moved").unwrap();
    export.write_file(&new, b"replaced").unwrap();
    assert!(export.rename_file(&old, &path("a/file")).is_err());
    assert!(export.rename_file(&old.parent(), &old.parent().sibling("another")).is_err());
    assert_eq!([(); 2].map(|()| export.rename_file(&old, &new)), [Ok(()), Ok(())]);
    assert_eq!([old, new].map(|file| export.read_file(&file).unwrap()), [None, Some(b"moved".into())]);
}
