//! What the provisioner cannot do with the files of other users, where it is not root to the server.

use super::export::PERMISSIONS;
use crate::{
    doctor::{
        facts::{Facts, OwnerFacts, Site},
        finding::{Finding, fault},
        install::Install,
        user::Squash,
    },
    model::{
        acting::Acting,
        kubernetes::objects::{Class, Volume},
        settings::{
            parameters::{Parameters, retention},
            policy::Policy,
        },
        snapshots::schedule::Scheduled,
        text::counted,
    },
};

/// Why the provisioner is only one user to the server, and what would change that. Both are clauses.
fn hindrance(squash: &Squash, OwnerFacts { own, acting, .. }: &OwnerFacts) -> (String, &'static str) {
    let why = match (squash, acting) {
        (Squash::All(_), _) => {
            return (format!("the server squashes every user to {own} (all_squash)"), "export without all_squash");
        }
        (_, Acting::NotRoot) => return (format!("the provisioner runs as uid {}", own.uid), acting.fix()),
        (_, Acting::TurnedOff) => ", and actAsOwner is off",
        (_, Acting::NoCapabilities) => {
            ", and the provisioner lacks the capabilities SETUID and SETGID, as after an upgrade of the image alone"
        }
        (_, Acting::AsOwner) => "",
    };
    (format!("the server squashes root to {own}{why}"), acting.fix())
}

pub fn of_class(install: &Install, site: &Site, object: &str, class: &Class) -> Option<Finding> {
    let export = site.export.as_ref()?;
    let owners = export.owners.as_ref().filter(|owners| owners.own.uid != 0)?;
    let parameters = Parameters::parse(class).ok().filter(|parameters| !parameters.makes_disks)?;
    let asked = parameters.permissions.or(install.defaults);
    let uid = asked.uid.filter(|uid| *uid != owners.own.uid);
    // A pod that is not root may have further groups, which the server honours.
    let gid = asked.gid.filter(|gid| export.squash != Squash::Nobody && !owners.own.groups.contains(gid));
    let is_refused = match export.reaches_all(owners) {
        true => uid == Some(0) || gid == Some(0),
        false => uid.is_some() || gid.is_some() || parameters.gid_range.is_some(),
    };
    let (why, remedy) = hindrance(&export.squash, owners);
    let cause = format!("the class gives its volumes an owner or group that the provisioner cannot set, because {why}");
    is_refused.then(|| fault(PERMISSIONS, object, cause, format!("Ask for no such uid, gid or gid range, or {remedy}")))
}

pub fn of_volumes(facts: &Facts, install: &Install, site: &Site) -> Option<Finding> {
    let export = site.export.as_ref()?;
    let owners = export.owners.as_ref()?;
    let hit = facts
        .served(install, site.named.id)
        .filter_map(|(volume, _)| Some((volume, *owners.strangers.get(&volume.name)?)));
    let hit: Vec<_> = hit.collect();
    let (first, uid) = hit.first()?;
    let (why, remedy) = hindrance(&export.squash, owners);
    let finding = fault(
        "other-owners",
        &install.object(),
        format!(
            "{} files of other users, such as {} of uid {uid}, and {why}. So a snapshot, clone, move or erase fails \
             where those are private, and a copy cannot keep their owners",
            counted(hit.len(), "volume has", "volumes have"),
            first.subject()
        ),
        format!("Run those pods as uid {} and give it their files, or {remedy}", owners.own.uid),
    );
    // Archiving is one rename, so an install that only archives does all that it promises.
    let copies_or_erases = |volume: &Volume| {
        facts.class_of(install, volume).is_some_and(|class| {
            matches!(Scheduled::Snapshots.of_class(class), Ok(Some(_)))
                || matches!(retention(class), Ok(Some(_)))
                || Policy::effective(volume, Some(class)) == Ok(Policy::Delete)
        })
    };
    let is_promised = owners.acting == Acting::NoCapabilities || hit.iter().any(|(volume, _)| copies_or_erases(volume));
    Some(if is_promised { finding } else { finding.softened() })
}
