//! Paths that more than one volume is on: who gets them, and what a reclaim leaves.

use crate::steps::*;

fn deleting(pattern: &str) -> Value {
    json!({"pathPattern": pattern, "onDelete": "delete"})
}

#[test]
fn a_second_namespace_gets_a_path_only_once_sharing_is_allowed() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME}));
    let first = env.volume("data");
    let second = env.claim_in(&env.namespace("other"), "data", json!({}));
    env.refused(&second, &["allowSharing"]);
    env.annotate_class("allowSharing", "true");
    assert_eq!(env.bound(&second).path, first.path);
    assert_eq!(env.data_of(&first), InPlace);
}

#[test]
fn another_namespace_gets_nothing_at_above_or_inside_a_live_or_retained_volume() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION, "onDelete": "retain"}));
    env.filled(&env.claim_at("live", "live/data"));
    env.reclaim(&env.filled(&env.claim_at("kept", "kept/data")));
    let other = env.namespace("other");
    let at = |name: &str, path: &str| env.claim_in(&other, name, annotations(json!({"dir": path})));
    for (number, path) in
        ["live", "/live//data/", "live/data/db", "kept", "kept/data", "kept/data/db"].iter().enumerate()
    {
        env.refused(&at(&format!("data-{number}"), path), &["allowSharing"]);
    }
    env.bound(&at("neighbour", "live/data-2"));
}

#[test]
fn of_namespaces_that_race_for_a_path_exactly_one_gets_it() {
    let env = with_class(json!({"pathPattern": BY_NAME}));
    let claims: Vec<_> = (0..5).map(|n| env.claim_in(&env.namespace(&n.to_string()), "data", json!({}))).collect();
    let _controller = env.start();
    until("an answer to each claim", || claims.iter().all(|claim| !env.events(&claim.uid).is_empty()));
    assert_eq!(claims.iter().filter(|claim| env.pv(&claim.pv_name()).is_some()).count(), 1);
}

#[test]
fn a_second_cluster_gets_a_path_only_once_the_first_is_named_as_former() {
    let parameters = json!({"pathPattern": BY_NAMESPACE_AND_NAME});
    let (env, first_controller) = serving(parameters.clone());
    let twin = in_second_cluster(&env, parameters);
    let second_controller = twin.start();
    let first = env.volume("data");
    let second = twin.claim("data");
    twin.refused(&second, &["allowSharing", &format!("FORMER_CLUSTERS={}", env.cluster.id())]);

    drop((first_controller, second_controller));
    let _heir = twin.controller().env("FORMER_CLUSTERS", env.cluster.id()).start();
    assert_eq!(twin.bound(&second).path, first.path);
    assert_eq!(env.data_of(&first), InPlace);
}

#[test]
fn a_backup_tools_pv_at_or_above_the_root_blocks_nothing() {
    let env = with_class(deleting(BY_NAME));
    for (name, path) in [("parent", format!("/srv/{}", env.id)), ("root", env.export.on_server(""))] {
        env.pv_with(&format!("{}-{name}", env.id), "", json!({"spec": {"nfs": {"path": path}}}));
    }
    let _controller = env.start();
    assert_eq!(env.release(&env.volume("data")), Erased);
}

#[test]
fn a_claim_made_again_at_once_starts_empty_and_is_not_touched_by_the_old_reclaim() {
    let (env, _controller) = serving(deleting(BY_NAME));
    let mut old = env.volume("data");
    for _ in 0..4 {
        env.delete_claim(&old.claim);
        let new = env.volume("data");
        assert_eq!(env.export.names("data"), [&*new.name]);
        env.gone(&old);
        assert_eq!((env.data_of(&old), env.data_of(&new)), (Erased, InPlace));
        old = new;
    }
}

#[test]
fn a_claim_waits_and_says_so_while_its_path_awaits_reclaim() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    let old = env.filled(&env.claim_at("old", "data"));
    env.api.patch(&old.claim.api_path(), &json!({"metadata": {"finalizers": ["example.com/in-use"]}}));
    env.api.delete(&old.claim.api_path());
    let new = env.claim_at("new", "data");
    env.event(&new.uid, "Provisioning", &[&old.name, "reclaimed"]);
    assert_eq!(env.pv(&new.pv_name()), None);

    env.api.patch(&old.claim.api_path(), &json!({"metadata": {"finalizers": null}}));
    assert!(env.export.names(&env.bound(&new).path).is_empty());
    assert_eq!(env.data_of(&old), Archived);
}

#[test]
fn a_claim_that_lacks_the_annotation_leaves_its_siblings_alone() {
    let (env, _controller) = serving(deleting("${.PVC.namespace}/${.PVC.annotations.dir}"));
    let sibling = env.filled(&env.claim_at("sibling", "db"));
    let careless = env.volume("careless");
    assert_eq!((env.release(&careless), env.data_of(&sibling)), (InPlace, InPlace));
    env.event(&careless.uid, "VolumeLeft", &[&sibling.name]);
}

#[test]
fn a_shared_directory_stays_for_the_last_claim_and_is_then_archived() {
    let (env, _controller) = serving(deleting("shared"));
    for first_to_go in [0, 1] {
        let pair = [env.volume("one"), env.volume("two")];
        let first = &pair[first_to_go];
        let last = &pair[1 - first_to_go];
        assert_eq!(env.release(first), InPlace);
        env.event(&first.uid, "VolumeLeft", &[&last.name]);
        assert_eq!((env.release(last), env.data_of(first)), (Archived, Archived));
        env.event(&last.uid, "VolumeArchivedInstead", &[]);
    }
}

#[test]
fn claims_that_share_a_directory_and_go_together_leave_one_archive() {
    let (env, controller) = serving(deleting("shared"));
    let volumes = ["one", "two", "three"].map(|name| env.volume(name));
    controller.terminate();
    volumes.iter().for_each(|volume| env.delete_claim(&volume.claim));
    let _controller = env.start();
    volumes.iter().for_each(|volume| env.gone(volume));
    assert_eq!(volumes.map(|volume| env.data_of(&volume)), [Archived, Archived, Archived]);
    assert_eq!(env.export.names("").len(), 1);
}

#[test]
fn a_directory_that_holds_retained_data_or_an_archive_stays() {
    let (env, controller) = serving(deleting(BY_NAME));
    let outer_volumes = ["retain", "archive"].map(|policy| {
        let outer = env.volume(policy);
        let class = env.other_class(policy, json!({"pathPattern": format!("{policy}/inner"), "onDelete": policy}));
        env.reclaim(&env.filled(&env.claim_with("inner", class)));
        outer
    });
    controller.kill();
    let _controller = env.start();
    let before = env.export.tree();
    for outer in &outer_volumes {
        env.reclaim(outer);
        env.event(&outer.uid, "VolumeLeft", &[]);
    }
    assert_eq!(env.export.tree(), before);
}

#[test]
fn a_volume_inside_another_is_erased_only_with_proof() {
    let (env, _controller) = serving(deleting(BY_ANNOTATION));
    let outer = env.filled(&env.claim_at("outer", "outer"));
    env.export.write("outer/photos/cat.jpg", "the outer volume's");
    assert_eq!(env.release(&env.filled(&env.claim_at("fresh", "outer/fresh"))), Erased);
    assert_eq!(env.release(&env.filled(&env.claim_at("photos", "outer/photos"))), InPlace);
    assert_eq!(env.release(&outer), Archived);
}

#[test]
fn any_pv_on_the_path_keeps_it_however_it_is_spelt() {
    let (env, _controller) = serving(deleting(BY_NAME));
    let root = &env.export.server_path;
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
        let volume = env.volume(name);
        let holder = format!("{}-{name}", env.id);
        env.pv_with(&holder, "", json!({"spec": source}));
        assert_eq!(env.release(&volume), InPlace, "{name}");
        env.event(&volume.uid, "VolumeLeft", &[&holder]);
    }
}

#[test]
fn a_pv_that_was_copied_to_a_second_cluster_leaves_its_data_whichever_goes() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let twin = in_second_cluster(&env, json!({"onDelete": "delete"}));
    let originals = ["one", "two"].map(|name| env.volume(name));
    let copies = originals.each_ref().map(|original| {
        let pv = &original.pv;
        let claim = &original.claim.name;
        let copy = json!({"metadata": {"annotations": pv["metadata"]["annotations"]}, "spec": pv["spec"]});
        let unbound = json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
        twin.pv_with(&original.name, &original.path, merged(copy, &unbound));
        twin.bound(&twin.claim_with(claim, json!({"spec": {"volumeName": original.name}})))
    });
    let _second_controller = twin.start();
    copies.iter().for_each(|copy| drop(twin.record(copy, "live")));

    assert_eq!(env.release(&originals[0]), InPlace);
    env.event(&originals[0].uid, "VolumeLeft", &[&twin.cluster.id()]);
    assert_eq!(twin.release(&copies[1]), InPlace);
    twin.event(&copies[1].uid, "VolumeLeft", &[&env.cluster.id()]);
}

#[test]
fn a_volume_at_the_root_leaves_the_export_untouched() {
    let env = with_class(merged(deleting("./"), &json!({"mountPermissions": "0700"})));
    env.chmod("", 0o775);
    let _controller = env.start();
    let volume = env.volume("everything");
    assert_eq!(source_of(&volume.pv)["path"], *env.export.server_path);
    assert_eq!((env.release(&volume), env.mode("")), (InPlace, 0o775));
    env.event(&volume.uid, "VolumeLeft", &["root"]);
}

#[test]
fn a_claim_waits_while_another_provisioner_is_about_to_erase_its_path() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION, "allowSharing": "true"}));
    let name = format!("{}-theirs", env.id);
    let gone = json!({"namespace": env.id, "name": "gone", "uid": OTHER_CLUSTER});
    let spec = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete", "claimRef": gone}});
    env.export.write("shared/file", "theirs");
    let pv =
        env.pv_with(&name, "shared", merged(spec, &annotations(json!({"pv.kubernetes.io/provisioned-by": "other"}))));
    until("the PV to be Released", || env.pv(&name).unwrap()["status"]["phase"] == "Released");
    env.volume("later-than-that-pv");
    let claims = [env.claim_at("at", "shared"), env.claim_at("inside", "shared/db")];
    for claim in &claims {
        env.event(&claim.uid, "Provisioning", &[&name, "another provisioner"]);
        assert_eq!(env.pv(&claim.pv_name()), None);
    }
    env.api.delete(&path_of(&pv));
    assert_eq!(claims.map(|claim| env.bound(&claim).path), ["shared", "shared/db"]);
}

#[test]
fn another_drivers_pv_holds_the_path_that_its_variables_give() {
    let (env, _controller) = serving(deleting(BY_NAMESPACE_AND_NAME));
    let volume = env.volume("data");
    let attributes = json!({
        "server": "127.0.0.1", "share": env.export.server_path, "subdir": "${pvc.metadata.namespace}/${pvc.metadata.name}",
        "csi.storage.k8s.io/pvc/namespace": env.id, "csi.storage.k8s.io/pvc/name": "data",
    });
    let csi = json!({"driver": "nfs.csi.k8s.io", "volumeHandle": env.id, "volumeAttributes": attributes});
    env.pv_with(&format!("{}-theirs", env.id), "", json!({"spec": {"csi": csi}}));
    assert_eq!(env.release(&volume), InPlace);
}
