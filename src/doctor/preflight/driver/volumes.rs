//! Which of the driver's PVs `adopt` will take, and what then becomes of their data.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::json;

use super::facts::{Driver, is_bound};
use crate::{
    doctor::{
        finding::{Finding, warning},
        preflight::{
            commands::retain,
            outlook::{Outcome, Outlook},
        },
    },
    model::{
        adoption::{self, AdoptionError, Surroundings, Terms},
        cut_over::manifest::is_disarmed,
        kubernetes::{
            identity::Identity,
            objects::{Class, Phase, ReclaimPolicy, Volume},
        },
        paths::{
            exports::{ExportId, Location},
            found::Found,
            index::PathIndex,
        },
        records::holder::Holder,
        settings::policy::Policy,
    },
};

pub const ERASES_SHARE: &str = "erases-share";

#[derive(Default)]
pub struct Sorted {
    pub outlooks: Vec<Outlook>,
    /// The names of the claims to adopt, by namespace.
    pub claims: BTreeMap<String, Vec<String>>,
    pub warnings: Vec<Finding>,
}

/// What their controller reads from a handle, which alone decides what it erases.
#[derive(Debug, PartialEq)]
struct Handle<'a> {
    directory: &'a str,
    on_delete: Option<&'a str>,
}

impl<'a> Handle<'a> {
    fn of(pv: &'a PersistentVolume) -> Option<Self> {
        Self::read(&pv.spec.as_ref()?.csi.as_ref()?.volume_handle)
    }

    /// Absent if it means nothing to their controller, which then touches no data.
    fn read(text: &'a str) -> Option<Self> {
        let parts: Vec<_> = text.split('#').collect();
        match parts[..] {
            [_, _, directory, ..] => {
                Some(Self { directory: directory.trim_matches('/'), on_delete: parts.get(4).copied() })
            }
            _ => {
                let (_, directory) = text.split_once('/')?.1.rsplit_once('/')?;
                (!directory.is_empty()).then_some(Self { directory, on_delete: None })
            }
        }
    }
}

/// Every PV's directory on each export.
struct Neighbours<'a> {
    identity: &'a Identity,
    volumes: &'a [Volume],
    indexes: BTreeMap<ExportId, PathIndex<usize>>,
}

impl<'a> Neighbours<'a> {
    fn new(identity: &'a Identity, volumes: &'a [Volume]) -> Self {
        let mut indexes = BTreeMap::<_, PathIndex<usize>>::new();
        for (at, volume) in volumes.iter().enumerate() {
            for held in &volume.holds {
                indexes.entry(held.export).or_default().relocate(&at, None, Some(held.path.clone()));
            }
        }
        Self { identity, volumes, indexes }
    }

    /// The export is not seen, so each directory is taken to exist.
    fn check(&self, volume: &Volume, pv: &PersistentVolume) -> Result<(), AdoptionError> {
        let Location { export, path } = adoption::locate(volume, self.identity)?;
        let related = self.indexes.get(&export).into_iter().flat_map(|index| index.related(&path));
        let others = related.map(|at| &self.volumes[at]).filter(|other| other.name != volume.name);
        let holders: Vec<_> =
            others.filter_map(|it| Holder::of_volume(it, self.identity, export, it.has_claim())).collect();
        // By the time of the adoption, the steps have disarmed every PV.
        let around = Surroundings { found: Found::Directory { inode: 0 }, holders: &holders, erasures: &[] };
        adoption::check_directory(&self.identity.exports, &Location { export, path }, &around)?;
        let mut retained = json!(pv);
        retained["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
        let driver = retained["spec"]["csi"]["driver"].as_str().unwrap_or_default();
        if is_disarmed(&retained, self.identity) { Ok(()) } else { Err(AdoptionError::OtherDriver(driver.into())) }
    }
}

fn not_adopted(pv: &str, cause: &AdoptionError) -> Finding {
    let fix = match cause {
        AdoptionError::NotBound => {
            "With the policy Retain its data stays. Erase that on the server if you do not want it, and delete the PV"
        }
        AdoptionError::Unserved(_) | AdoptionError::Root => {
            "It goes on working with the node plugin of csi-driver-nfs. To adopt it, serve a folder above it, as nfs.path \
             or in extraExports"
        }
        _ => "It goes on working with the node plugin of csi-driver-nfs",
    };
    warning(
        "not-adopted",
        &format!("PersistentVolume {pv}"),
        format!("the volume stays with csi-driver-nfs: {cause}"),
        fix,
    )
}

/// Its PVs, if there is no share to serve.
pub fn left_behind(driver: &Driver) -> impl Iterator<Item = Finding> {
    let cause = |pv| if is_bound(pv) { AdoptionError::Root } else { AdoptionError::NotBound };
    driver.pvs.iter().map(move |pv| not_adopted(&pv.name_any(), &cause(pv)))
}

pub fn erasing_the_share(driver: &Driver) -> impl Iterator<Item = Finding> {
    driver.pvs.iter().filter_map(|pv| {
        let handle = Handle::of(pv).filter(|handle| handle.directory.is_empty())?;
        let deletes = pv.spec.as_ref()?.persistent_volume_reclaim_policy.as_deref() == Some("Delete");
        let cause = "its handle names no directory and its policy is Delete. Once its claim goes, csi-driver-nfs may ERASE \
                     THE WHOLE SHARE";
        let fix = format!("Before anything else: {}", retain(&pv.name_any()));
        let is_armed = deletes && driver.policy(handle.on_delete) == Policy::Delete;
        is_armed.then(|| warning(ERASES_SHARE, &format!("PersistentVolume {}", pv.name_any()), cause, fix))
    })
}

fn today(driver: &Driver, volume: &Volume, handle: Option<&Handle>) -> Outcome {
    match handle.map(|handle| driver.policy(handle.on_delete)) {
        _ if volume.spec.reclaim_policy != ReclaimPolicy::Delete => Outcome::Kept,
        None | Some(Policy::Retain) => Outcome::Left,
        Some(Policy::Archive) => Outcome::Archived,
        Some(Policy::Delete) => Outcome::Erased,
    }
}

fn once_adopted(pv: &PersistentVolume, classes: &[Class]) -> Outcome {
    let pv = json!(pv);
    let class = |name: &str| classes.iter().find(|class| class.name == name);
    let terms = Terms::of(&pv, None, |name| class(name).is_some(), |name| Policy::of_class(class(name)?).ok());
    match (adoption::goes_with_claim(&pv), terms.on_delete) {
        (false, _) => Outcome::Kept,
        (true, Policy::Retain) => Outcome::Left,
        (true, _) => Outcome::Archived,
    }
}

/// `volumes` are all PVs, sorted by name, and `classes` the new ones.
pub fn sort(driver: &Driver, identity: &Identity, volumes: &[Volume], classes: &[Class]) -> Sorted {
    let neighbours = Neighbours::new(identity, volumes);
    let mut sorted = Sorted::default();
    for pv in &driver.pvs {
        let name = pv.name_any();
        let Ok(at) = volumes.binary_search_by(|volume| (*volume.name).cmp(&name)) else { continue };
        let volume = &volumes[at];
        let handle = Handle::of(pv);
        let today = today(driver, volume, handle.as_ref());
        let verdict = neighbours.check(volume, pv);
        sorted.warnings.extend(verdict.as_ref().err().map(|cause| not_adopted(&name, cause)));
        let Some(claim) = volume.bound_claim().filter(|_| volume.phase == Phase::Bound) else { continue };
        let after = if verdict.is_ok() { once_adopted(pv, classes) } else { Outcome::Kept };
        if verdict.is_ok() {
            sorted.claims.entry(claim.namespace.to_string()).or_default().push(claim.name.to_string());
        }
        sorted.outlooks.push(Outlook {
            claim: claim.key().to_string(),
            volume: name,
            released: false,
            path: volume.csi.as_deref().map(|(server, path)| format!("{server}:{path}")).unwrap_or_default(),
            today,
            after,
            changed: today != after,
            explanation: after.as_str().to_owned() + if verdict.is_ok() { "" } else { " (not adopted)" },
        });
    }
    sorted.outlooks.sort_by(|a, b| a.claim.cmp(&b.claim));
    sorted.claims.values_mut().for_each(|claims| claims.sort());
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_of_each_release_is_read() {
        let cases = [
            ("nas/srv/nfs/pvc-1", Some(("pvc-1", None))),
            ("nas#srv/nfs#pvc-1", Some(("pvc-1", None))),
            ("nas#srv#a/b#pvc-1#Retain", Some(("a/b", Some("Retain")))),
            ("nas#srv#", Some(("", None))),
            ("nas/srv", None),
            ("media", None),
        ];
        for (text, expected) in cases {
            assert_eq!(
                Handle::read(text),
                expected.map(|(directory, on_delete)| Handle { directory, on_delete }),
                "{text}"
            );
        }
    }
}
