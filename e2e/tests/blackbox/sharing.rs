//! Paths that more than one volume is on: who gets them, and what a reclaim leaves.

use crate::steps::*;

fn deleting(pattern: &str) -> Value {
    json!({"pathPattern": pattern, "onDelete": "delete"})
}

#[test]
fn a_second_namespace_gets_a_path_only_once_sharing_is_allowed() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_NAME}));
    let first = bed.volume("data");
    let second = bed.claim_in(&bed.namespace("other"), "data", json!({}));
    bed.refused(&second, &["allowSharing"]);
    bed.annotate_class("allowSharing", "true");
    assert_eq!(bed.bound(&second).path, first.path);
    assert_eq!(bed.data_of(&first), InPlace);
}

#[test]
fn another_namespace_gets_nothing_at_above_or_inside_a_live_or_retained_volume() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_ANNOTATION, "onDelete": "retain"}));
    bed.filled(&bed.claim_at("live", "live/data"));
    bed.reclaim(&bed.filled(&bed.claim_at("kept", "kept/data")));
    let other = bed.namespace("other");
    let at = |name: &str, path: &str| bed.claim_in(&other, name, annotations(json!({"dir": path})));
    for (number, path) in
        ["live", "/live//data/", "live/data/db", "kept", "kept/data", "kept/data/db"].iter().enumerate()
    {
        bed.refused(&at(&format!("data-{number}"), path), &["allowSharing"]);
    }
    bed.bound(&at("neighbour", "live/data-2"));
}

#[test]
fn of_namespaces_that_race_for_a_path_exactly_one_gets_it() {
    let bed = with_class(json!({"pathPattern": BY_NAME}));
    let claims: Vec<_> = (0..5).map(|n| bed.claim_in(&bed.namespace(&n.to_string()), "data", json!({}))).collect();
    let _controller = bed.start();
    until("an answer to each claim", || claims.iter().all(|claim| !bed.events(&claim.uid).is_empty()));
    assert_eq!(claims.iter().filter(|claim| bed.pv(&claim.pv_name()).is_some()).count(), 1);
}

#[test]
fn a_second_cluster_gets_a_path_only_once_the_first_is_named_as_former() {
    let parameters = json!({"pathPattern": BY_NAMESPACE_AND_NAME});
    let (bed, first_controller) = serving(parameters.clone());
    let twin = in_second_cluster(&bed, parameters);
    let second_controller = twin.start();
    let first = bed.volume("data");
    let second = twin.claim("data");
    twin.refused(&second, &["allowSharing", &format!("FORMER_CLUSTERS={}", bed.cluster.id())]);

    drop((first_controller, second_controller));
    let _heir = twin.controller().env("FORMER_CLUSTERS", bed.cluster.id()).start();
    assert_eq!(twin.bound(&second).path, first.path);
    assert_eq!(bed.data_of(&first), InPlace);
}

#[test]
fn a_backup_tools_pv_at_or_above_the_root_blocks_nothing() {
    let bed = with_class(deleting(BY_NAME));
    for (name, path) in [("parent", format!("/srv/{}", bed.id)), ("root", bed.export.on_server(""))] {
        bed.pv_with(&format!("{}-{name}", bed.id), "", json!({"spec": {"nfs": {"path": path}}}));
    }
    let _controller = bed.start();
    assert_eq!(bed.release(&bed.volume("data")), Erased);
}

#[test]
fn a_claim_made_again_at_once_starts_empty_and_is_not_touched_by_the_old_reclaim() {
    let (bed, _controller) = serving(deleting(BY_NAME));
    let mut old = bed.volume("data");
    for _ in 0..4 {
        bed.delete_claim(&old.claim);
        let new = bed.volume("data");
        assert_eq!(bed.export.names("data"), [&*new.name]);
        bed.gone(&old);
        assert_eq!((bed.data_of(&old), bed.data_of(&new)), (Erased, InPlace));
        old = new;
    }
}

#[test]
fn a_claim_waits_and_says_so_while_its_path_awaits_reclaim() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    let old = bed.filled(&bed.claim_at("old", "data"));
    bed.api.patch(&old.claim.api_path(), &json!({"metadata": {"finalizers": ["example.com/in-use"]}}));
    bed.api.delete(&old.claim.api_path());
    let new = bed.claim_at("new", "data");
    bed.event(&new.uid, "Provisioning", &[&old.name, "reclaimed"]);
    assert_eq!(bed.pv(&new.pv_name()), None);

    bed.api.patch(&old.claim.api_path(), &json!({"metadata": {"finalizers": null}}));
    assert!(bed.export.names(&bed.bound(&new).path).is_empty());
    assert_eq!(bed.data_of(&old), Archived);
}

#[test]
fn a_claim_that_lacks_the_annotation_leaves_its_siblings_alone() {
    let (bed, _controller) = serving(deleting("${.PVC.namespace}/${.PVC.annotations.dir}"));
    let sibling = bed.filled(&bed.claim_at("sibling", "db"));
    let careless = bed.volume("careless");
    assert_eq!((bed.release(&careless), bed.data_of(&sibling)), (InPlace, InPlace));
    bed.event(&careless.uid, "VolumeLeft", &[&sibling.name]);
}

#[test]
fn a_shared_directory_stays_for_the_last_claim_and_is_then_archived() {
    let (bed, _controller) = serving(deleting("shared"));
    for first_to_go in [0, 1] {
        let pair = [bed.volume("one"), bed.volume("two")];
        let (first, last) = (&pair[first_to_go], &pair[1 - first_to_go]);
        assert_eq!(bed.release(first), InPlace);
        bed.event(&first.uid, "VolumeLeft", &[&last.name]);
        assert_eq!((bed.release(last), bed.data_of(first)), (Archived, Archived));
        bed.event(&last.uid, "VolumeArchivedInstead", &[]);
    }
}

#[test]
fn claims_that_share_a_directory_and_go_together_leave_one_archive() {
    let (bed, controller) = serving(deleting("shared"));
    let volumes = ["one", "two", "three"].map(|name| bed.volume(name));
    controller.terminate();
    volumes.iter().for_each(|volume| bed.delete_claim(&volume.claim));
    let _controller = bed.start();
    volumes.iter().for_each(|volume| bed.gone(volume));
    assert_eq!(volumes.map(|volume| bed.data_of(&volume)), [Archived, Archived, Archived]);
    assert_eq!(bed.export.names("").len(), 1);
}

#[test]
fn a_directory_that_holds_retained_data_or_an_archive_stays() {
    let (bed, controller) = serving(deleting(BY_NAME));
    let outer_volumes = ["retain", "archive"].map(|policy| {
        let outer = bed.volume(policy);
        let class = bed.other_class(policy, json!({"pathPattern": format!("{policy}/inner"), "onDelete": policy}));
        bed.reclaim(&bed.filled(&bed.claim_with("inner", class)));
        outer
    });
    controller.kill();
    let _controller = bed.start();
    let before = bed.export.tree();
    for outer in &outer_volumes {
        bed.reclaim(outer);
        bed.event(&outer.uid, "VolumeLeft", &[]);
    }
    assert_eq!(bed.export.tree(), before);
}

#[test]
fn a_volume_inside_another_is_erased_only_with_proof() {
    let (bed, _controller) = serving(deleting(BY_ANNOTATION));
    let outer = bed.filled(&bed.claim_at("outer", "outer"));
    bed.export.write("outer/photos/cat.jpg", "the outer volume's");
    assert_eq!(bed.release(&bed.filled(&bed.claim_at("fresh", "outer/fresh"))), Erased);
    assert_eq!(bed.release(&bed.filled(&bed.claim_at("photos", "outer/photos"))), InPlace);
    assert_eq!(bed.release(&outer), Archived);
}

#[test]
fn any_pv_on_the_path_keeps_it_however_it_is_spelt() {
    let (bed, _controller) = serving(deleting(BY_NAME));
    let root = &bed.export.server_path;
    let nfs = |server: &str, path: String| json!({"nfs": {"server": server, "path": path}});
    let csi = |share: String, below: &str| {
        let attributes = json!({"server": OTHER_SERVER, "share": share, "subDir": below});
        json!({"nfs": null, "csi": {"driver": "nfs.csi.k8s.io", "volumeHandle": share, "volumeAttributes": attributes}})
    };
    let holders = [
        ("same", nfs("127.0.0.1", format!("{root}/same"))),
        ("inside", nfs("127.0.0.1", format!("{root}/inside/db"))),
        ("slashes", nfs("127.0.0.1", format!("/{root}//./slashes/"))),
        ("dots", nfs("127.0.0.1", format!("{root}/x/../dots"))),
        ("server", nfs(OTHER_SERVER, format!("{root}/server"))),
        ("share", csi(format!("{root}/share"), "")),
        ("subdir", csi(root.clone(), "subdir")),
    ];
    for (name, source) in holders {
        let (volume, holder) = (bed.volume(name), format!("{}-{name}", bed.id));
        bed.pv_with(&holder, "", json!({"spec": source}));
        assert_eq!(bed.release(&volume), InPlace, "{name}");
        bed.event(&volume.uid, "VolumeLeft", &[&holder]);
    }
}

#[test]
fn a_pv_that_was_copied_to_a_second_cluster_leaves_its_data_whichever_goes() {
    let (bed, _controller) = serving(json!({"onDelete": "delete"}));
    let twin = in_second_cluster(&bed, json!({"onDelete": "delete"}));
    let originals = ["one", "two"].map(|name| bed.volume(name));
    let copies = originals.each_ref().map(|original| {
        let (pv, claim) = (&original.pv, &original.claim.name);
        let copy = json!({"metadata": {"annotations": pv["metadata"]["annotations"]}, "spec": pv["spec"]});
        let unbound = json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
        twin.pv_with(&original.name, &original.path, merged(copy, &unbound));
        twin.bound(&twin.claim_with(claim, json!({"spec": {"volumeName": original.name}})))
    });
    let _second_controller = twin.start();
    copies.iter().for_each(|copy| drop(twin.record(copy, "live")));

    assert_eq!(bed.release(&originals[0]), InPlace);
    bed.event(&originals[0].uid, "VolumeLeft", &[&twin.cluster.id()]);
    assert_eq!(twin.release(&copies[1]), InPlace);
    twin.event(&copies[1].uid, "VolumeLeft", &[&bed.cluster.id()]);
}

#[test]
fn a_volume_at_the_root_leaves_the_export_untouched() {
    let bed = with_class(merged(deleting("./"), &json!({"mountPermissions": "0700"})));
    bed.chmod("", 0o775);
    let _controller = bed.start();
    let volume = bed.volume("everything");
    assert_eq!(volume.pv["spec"]["nfs"]["path"], *bed.export.server_path);
    assert_eq!((bed.release(&volume), bed.mode("")), (InPlace, 0o775));
    bed.event(&volume.uid, "VolumeLeft", &["root"]);
}
