//! A claim that has a PV: the PV, its directory, and the pods that use it.

use k8s_openapi::api::core::v1::{Container, Pod};
use serde_json::json;

use super::{
    disks,
    mounting::{self, DIRECTORY_MISSING},
    pods::{claim_name, pod_object},
    server,
};
use crate::{
    doctor::{
        facts::{ClaimFacts, Facts, InstallFacts, Site, Storage},
        finding::{Finding, Report, explained, fault, warning},
        mount_options::MountOptions,
        user::{Squash, User},
    },
    model::{
        error::Explain,
        kubernetes::{
            identity::Identity,
            objects::{ClaimRef, Class, Phase, Volume},
        },
        paths::{address::Unserved, exports::ExportId},
        provision::{
            plan::asked_permissions,
            warnings::{shared_across_namespaces, strangers},
        },
        records::{holder::Holder, proof::Proof},
        settings::{parameters::Parameters, permissions::Permissions},
        text::shell_word,
    },
};

pub const VOLUME_SERVER: &str = "volume-server";
const POD_PERMISSIONS: &str = "pod-permissions";

/// A volume's directory, as it is or as it was made.
struct Directory {
    path: String,
    permissions: Permissions,
    was_seen: bool,
}

pub fn check(facts: &Facts, storage: &Storage, claim: &ClaimFacts, pods: &[&Pod], report: &mut Report) {
    let volume = storage.volume_of(claim);
    if let Some(finding) = volume.and_then(|volume| taken(claim, volume)) {
        let is_ours = |name: &str| facts.serving(name).is_some();
        if facts.focus.is_some() || volume.and_then(|volume| volume.provisioner.as_deref()).is_some_and(is_ours) {
            report.add(finding);
        }
        return;
    }
    let examined = volume.and_then(|volume| facts.serving_volume(volume));
    let (Some(volume), Some(examined)) = (volume, examined) else {
        return not_ours(facts, claim, volume, pods, report);
    };
    let object = format!("PersistentVolume {}", volume.name);
    report.findings.extend(pods.iter().filter_map(|pod| mounting::failure(facts, pod, volume)));
    report.findings.extend(reported(facts, claim));
    let unserved =
        |cause: &Unserved| explained(VOLUME_SERVER, &object, cause.explain(), "Use another provisioner for it");
    let location = match examined.install.locate(volume) {
        Ok(location) => location,
        // It has no directory of its own, and no pod is to write in it.
        Err(Unserved::Snapshot(_)) => {
            let gone = facts.warnings_of(&claim.id.uid, "VolumeDirectoryMissing").last();
            return report.findings.extend(
                gone.map(|note| fault(DIRECTORY_MISSING, &object, note, "Make the claim again from another snapshot")),
            );
        }
        Err(cause) => return report.add(unserved(&cause)),
    };
    let site = examined.site(location.export);
    // Without a focus, a finding of the install counts these.
    if let Some(cause) = site.named.check_serving().err().filter(|_| facts.focus.is_some()) {
        report.add(if site.named.is_draining() { unserved(&cause).softened() } else { unserved(&cause) });
    }
    if site.named.mount_path.is_none() {
        return;
    }
    let path = site.named.address.server_path(&location.path);
    let class = storage.class(&volume.spec.class).filter(|class| examined.install.identity.owns_class(class));
    report.findings.extend(shared_by_passing(
        &examined.install.identity,
        storage,
        class,
        volume,
        location.export,
        &path,
    ));
    report.findings.extend(server::conflict(site, &object, &volume.spec.mount_options));
    // The options of a class that has gone to another export are meant for that server.
    let neighbour =
        class.filter(|class| examined.install.export_of_class(class).is_none_or(|it| it == location.export));
    report.findings.extend(neighbour.and_then(|class| changed_mount_options(&object, volume, class)));

    let seen = site.export.as_ref().and_then(|export| export.directories.get(&volume.name));
    let permissions = match seen {
        Some(None) => {
            let cause = format!("{path}, the directory of claim {}, is gone", claim.id.key());
            let fix = format!(
                "Restore it on the server, or start empty by running `mkdir -m 0777 {}` there. Then restart the \
                 claim's pods",
                shell_word(&path)
            );
            return report.add(fault(DIRECTORY_MISSING, &object, cause, fix));
        }
        Some(permissions) => *permissions,
        None => class.and_then(|class| as_made(examined, class, claim, volume)),
    };
    // Pods never see a disk's directory.
    if volume.spec.disk.is_some() {
        let found = site.export.iter().flat_map(|export| disks::check(export, claim, volume, &path, pods));
        return report.findings.extend(found);
    }
    let directory = permissions.map(|permissions| Directory { path, permissions, was_seen: seen.is_some() });
    check_writers(facts, site, claim, volume, pods, directory.as_ref(), report);
}

/// Rule 8 is checked when a PV is made, and a tool can give the PV to another namespace afterwards.
fn shared_by_passing(
    identity: &Identity,
    storage: &Storage,
    class: Option<&Class>,
    volume: &Volume,
    export: ExportId,
    path: &str,
) -> Option<Finding> {
    let may_share = || class.is_some_and(|class| Parameters::parse(class).is_ok_and(|it| it.may_share()));
    let own = volume.held_on(export).filter(|_| volume.has_passed_on() && !may_share())?;
    let overlaps =
        |other: &&Volume| other.has_claim() && other.held_on(export).is_some_and(|it| own.relation(it).is_some());
    let holders = Vec::from_iter(
        storage.volumes.iter().filter(overlaps).filter_map(|it| Holder::of_volume(it, identity, export, true)),
    );
    let stranger = strangers(volume.namespace()?, &holders).next()?;
    let object = format!("PersistentVolume {}", volume.name);
    Some(explained("volume-shared", &object, shared_across_namespaces(path, &volume.name, stranger), ""))
}

/// What only the controller's events tell. They stay for an hour, so one is a fault only while the claim shows it too.
fn reported(facts: &Facts, claim: &ClaimFacts) -> Vec<Finding> {
    let last = |reason| facts.warnings_of(&claim.id.uid, reason).last();
    let describe = format!("kubectl describe --namespace {} pvc/{}", claim.id.namespace, claim.id.name);
    let resize = last("VolumeResizeFailed").filter(|_| claim.is_growing).map(|failure| {
        fault(
            "resize-failed",
            &claim.object(),
            format!("it does not get the size that it asks for: {failure}"),
            &describe,
        )
    });
    let reasons = [
        "AnnotationIgnored",
        "DiskSpaceAtRisk",
        "DiskWarning",
        "SnapshotWarning",
        "VolumeDirectoryReplaced",
        "VolumeStale",
    ];
    let warnings = reasons.into_iter().filter_map(last).map(|note| {
        warning("claim-warning", &claim.object(), format!("the provisioner has lately reported: {note}"), &describe)
    });
    resize.into_iter().chain(warnings).collect()
}

/// The claim names a PV whose claimRef is another claim, so Kubernetes will not bind the two.
fn taken(claim: &ClaimFacts, volume: &Volume) -> Option<Finding> {
    let is_other = |it: &&ClaimRef| it.key() != claim.id.key() || !it.uid.is_empty() && it.uid != claim.id.uid;
    let other = volume.claim.as_deref().filter(is_other)?.key();
    let pv = &volume.name;
    let (state, fix) = if volume.phase == Phase::Released {
        let id = &claim.id;
        let patch = json!({"spec": {"claimRef": {"namespace": id.namespace, "name": id.name, "uid": id.uid}}});
        (
            "was",
            format!(
                "To give this claim that PV and its data, run: kubectl patch pv {pv} -p {}",
                shell_word(&patch.to_string())
            ),
        )
    } else {
        ("is", "Make the claim again without volumeName".to_owned())
    };
    Some(fault(
        "volume-taken",
        &claim.object(),
        format!("the claim names PV {pv}, which {state} that of another claim, {other}"),
        fix,
    ))
}

fn not_ours(facts: &Facts, claim: &ClaimFacts, volume: Option<&Volume>, pods: &[&Pod], report: &mut Report) {
    let class = facts.storage.as_ref().and_then(|storage| storage.class(&claim.request.class));
    let has_lost_ours =
        claim.is_lost && volume.is_none() && class.is_some_and(|it| facts.serving(&it.provisioner).is_some());
    if facts.installs.is_empty() || facts.focus.is_none() && !has_lost_ours {
        return;
    }
    let Some(volume) = volume else {
        let cause = format!("its PV {} does not exist", claim.volume.as_deref().unwrap_or_default());
        let fix = format!(
            "If a restore or a move is under way, wait for it. Otherwise apply the PV that `nfs-provisioner recover --lost {}` \
             prints, or make the claim again without volumeName",
            claim.id.key()
        );
        return report.add(fault("volume-missing", &claim.object(), cause, fix));
    };
    if facts.installs.iter().any(|examined| facts.has_abandoned(&examined.install, volume)) {
        return;
    }
    report.skip("the volume and its directory", format!("PV {} was not made by this provisioner", volume.name));
    let failures = pods.iter().filter_map(|pod| mounting::failure(facts, pod, volume));
    report.findings.extend(failures.filter(|_| volume.nfs.is_some()));
}

fn changed_mount_options(object: &str, volume: &Volume, class: &Class) -> Option<Finding> {
    let theirs = &volume.spec.mount_options;
    let now = &class.mount_options;
    (MountOptions::new(theirs) != MountOptions::new(now)).then(|| {
        let cause = format!(
            "the PV has the mount options [{}], but class {} now has [{}]",
            theirs.join(","),
            class.name,
            now.join(",")
        );
        let patch = shell_word(&json!({"spec": {"mountOptions": now}}).to_string());
        warning(
            "volume-options",
            object,
            cause,
            format!("Run this, then restart the pods that use the PV: kubectl patch pv {} -p {patch}", volume.name),
        )
    })
}

/// The owner and mode that the settings gave the directory, if we created it.
fn as_made(examined: &InstallFacts, class: &Class, claim: &ClaimFacts, volume: &Volume) -> Option<Permissions> {
    let parameters = Parameters::parse(class).ok().filter(|_| volume.proof == Some(Proof::Sole))?;
    let asked = asked_permissions(&claim.request, &parameters).ok()?;
    Some(
        Permissions::private_to(volume.spec.gid)
            .or(asked)
            .or(parameters.permissions)
            .or(examined.install.defaults)
            .to_apply(),
    )
}

/// The containers that mount the claim for writing.
fn writers<'a>(pod: &'a Pod, claim: &ClaimFacts) -> Vec<&'a Container> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let writable = spec.volumes.iter().flatten().filter(|volume| {
        let read_only = volume.persistent_volume_claim.as_ref().and_then(|source| source.read_only);
        claim_name(pod, volume).as_deref() == Some(&claim.id.name) && read_only != Some(true)
    });
    let names: Vec<_> = writable.map(|volume| &volume.name).collect();
    let writes = |container: &&Container| {
        let mut mounts = container.volume_mounts.iter().flatten();
        // A subPath has an owner and mode of its own.
        mounts.any(|mount| names.contains(&&mount.name) && mount.read_only != Some(true) && mount.sub_path.is_none())
    };
    spec.containers.iter().filter(writes).collect()
}

fn check_writers(
    facts: &Facts,
    site: &Site,
    claim: &ClaimFacts,
    volume: &Volume,
    pods: &[&Pod],
    directory: Option<&Directory>,
    report: &mut Report,
) {
    let squash = site.export.as_ref().map_or(&Squash::Nobody, |export| &export.squash);
    let judge = |object: &str, user: &User, pod: Option<&Pod>| {
        // kubelet gives every pod the group that the PV names.
        let user = User { groups: user.groups.iter().copied().chain(volume.spec.gid).collect(), ..*user };
        write_denied(object, &user, pod, directory?, squash, volume.spec.driver.is_some())
    };
    report.findings.extend(facts.user.as_ref().and_then(|user| judge(&claim.object(), user, None)));
    for (pod, container) in pods.iter().flat_map(|pod| writers(pod, claim).into_iter().map(move |found| (*pod, found)))
    {
        let user = User::of(pod, container);
        report.findings.extend(user.as_ref().and_then(|user| judge(&pod_object(pod), user, Some(pod))));
        let checks = "whether a pod may write";
        if facts.focus.is_some() && site.export.is_none() {
            report.skip(checks, "the directory was not seen, so it is taken to be as it was made");
        } else if facts.focus.is_some() && user.is_none() && facts.user.is_none() {
            report.skip(
                checks,
                format!(
                    "{} runs as the user that its image names, which cannot be seen from here. Give it as --user \
                 UID:GID",
                    pod_object(pod)
                ),
            );
        }
    }
}

fn write_denied(
    object: &str,
    user: &User,
    pod: Option<&Pod>,
    directory: &Directory,
    squash: &Squash,
    has_plugin: bool,
) -> Option<Finding> {
    let Directory { path, permissions, was_seen } = directory;
    let fs_group = pod.and_then(|pod| pod.spec.as_ref()?.security_context.as_ref()?.fs_group);
    // The node plugin sets the group when it mounts the volume.
    if has_plugin && fs_group.is_some() && pod?.status.as_ref()?.phase.as_deref() == Some("Pending") {
        return None;
    }
    let effect = if has_plugin { "sets only the group, where the server allows it" } else { "changes no owner on NFS" };
    let ignored = fs_group.map(|gid| format!(". The pod counts on fsGroup {gid}, which {effect}"));
    let id = |noun, id: Option<u32>| id.map_or(format!("the provisioner's {noun}"), |id| format!("{noun} {id}"));
    let verb = if *was_seen { "has" } else { "was made with" };
    let mode = permissions.mode.unwrap_or(0o777);
    let state =
        format!("{path} {verb} {}, {} and mode {mode:04o}", id("uid", permissions.uid), id("gid", permissions.gid));
    let squashed = squash.of(user);
    let writer = squashed.unwrap_or(user);
    let owner = User { groups: writer.groups.iter().copied().take(1).collect(), ..*writer };
    let first = match squash {
        Squash::All(_) => {
            format!("The server takes every user for {owner}, so run a pod that must own its files as that user")
        }
        _ => "For new claims, set the annotation k8s-sigs.io/nfs-directory-uid or the class's uid, gid and \
              mountPermissions"
            .into(),
    };
    let fix =
        format!("{first}. For this volume, run on the server: chown {owner} {0} && chmod u+rwx {0}", shell_word(path));
    let check = if fs_group.is_some() { "fs-group" } else { POD_PERMISSIONS };
    if !user.may_write(*permissions, squash) {
        let mapped =
            squashed.map(|anonymous| format!(", which the server squashes to {anonymous},")).unwrap_or_default();
        let who = if user.uid == 0 { format!("root{mapped}") } else { format!("uid {}{mapped}", user.uid) };
        let finding = fault(check, object, format!("{who} may not write: {state}{}", ignored.unwrap_or_default()), fix);
        return Some(if *was_seen { finding } else { finding.softened() });
    }
    // A database may write here, and still end at its first start because it must own the directory to chmod it.
    let mut statuses = pod?.status.as_ref()?.container_statuses.iter().flatten();
    let is_failing = statuses.any(|status| status.restart_count > 0 && !status.ready);
    let cause = format!("the pod keeps ending, and uid {} does not own its volume: {state}{}", user.uid, ignored?);
    (is_failing && user.uid != 0 && permissions.uid != Some(user.uid)).then(|| warning(check, object, cause, fix))
}
