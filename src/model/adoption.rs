//! Taking over a PV that somebody else has made on one of our exports. Nothing is copied, and it has no proof.
//!
//! Another provisioner erases a directory when a Released PV names it and has the policy Delete. So while the PV is
//! still Bound, one patch takes either of those away, and nothing gives it back.

use serde_json::{Value, json};

use super::{
    csi::erasure::{Erasure, retains},
    cut_over::manifest::{self, text},
    error::{Explain, Retry},
    kubernetes::{
        identity::Identity,
        objects::{Class, Phase, ReclaimPolicy, Volume},
    },
    paths::{
        address::Unserved,
        exports::{Exports, Location},
        found::Found,
        names::{ADOPTED, CLASS, CLUSTER, FINALIZER, ON_DELETE, PROOF, PROVISIONED_BY, PROVISIONER_LABEL},
    },
    records::{
        blocking::{Purpose, blocker},
        holder::Holder,
        proof::Proof,
    },
    settings::{lookup::look_up, policy::Policy},
};

/// It says that `adopt` has changed the reclaim policy from Delete to Retain, and that our PV is to have Delete again.
const WAS_DELETE: &str = "nfs-provisioner/policy-was-delete";
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
/// Either of the first two makes a PV another provisioner's.
const THEIR_ANNOTATIONS: [&str; 4] = [
    PROVISIONED_BY,
    "pv.kubernetes.io/migrated-to",
    "volume.kubernetes.io/provisioner-deletion-secret-name",
    "volume.kubernetes.io/provisioner-deletion-secret-namespace",
];

/// Paths are as the server has them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AdoptionError {
    #[error("its PV cannot be adopted, because {0}")]
    Unserved(Unserved),
    #[error("its PV is not Bound, or is being deleted")]
    NotBound,
    #[error("its PV is of another install of nfs-provisioner, {0}")]
    OtherInstall(String),
    #[error("its PV is the export's root, which holds all other volumes")]
    Root,
    #[error("{0} is not a directory")]
    NoDirectory(String),
    #[error("{path} overlaps {holder}, whose files a restore, a move or a reclaim would change too")]
    Shared { path: String, holder: String },
    #[error(
        "the volumeHandle of the PV {pv} names a directory that overlaps {path}, and its driver erases that with the PV"
    )]
    Doomed { path: String, pv: String },
    #[error("somebody has set its PV's reclaim policy back to Delete, with which its driver could erase the data")]
    Rearmed,
    #[error("--class names {0}, which is not one of this install's classes")]
    NoClass(String),
    #[error("its PV is of the driver {0}, which is not one for NFS, or has Secrets")]
    OtherDriver(String),
}

impl Explain for AdoptionError {
    fn fix(&self) -> Option<String> {
        let fix = match self {
            Self::Unserved(cause) => return cause.fix(),
            Self::NotBound => "If its claim is gone and you want its data, set its reclaim policy to Retain at once",
            Self::OtherInstall(_) => {
                "If that install no longer exists, add its name to provisionerAliases (PROVISIONER_ALIASES)"
            }
            Self::Root | Self::Shared { .. } | Self::OtherDriver(_) => "It goes on working as it is",
            Self::Doomed { .. } => "Adopt that PV first, or set its reclaim policy to Retain and leave it so",
            Self::Rearmed => "If a GitOps tool manages that PV, suspend it first",
            Self::NoDirectory(_) => "Make the directory on the server, or correct the PV",
            Self::NoClass(_) => "`kubectl get storageclass` shows each class's provisioner",
        };
        Some(fix.into())
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

/// The directory of a PV that may be adopted, as far as the PV shows.
pub fn locate(volume: &Volume, identity: &Identity) -> Result<Location, AdoptionError> {
    let is_ours = identity.owns_volume(volume);
    let is_another_installs = !is_ours && (volume.label.is_some() || volume.spec.driver.is_some());
    if let Some(name) = volume.provisioner.as_ref().filter(|_| is_another_installs) {
        return Err(AdoptionError::OtherInstall(name.to_string()));
    }
    let exports = &identity.exports;
    let location = if is_ours { volume.locate(exports) } else { volume.locate_of_any_driver(exports) };
    let location = location.map_err(AdoptionError::Unserved)?;
    exports.get(location.export).check_mounted().map_err(AdoptionError::Unserved)?;
    match location {
        _ if location.path.is_root() => Err(AdoptionError::Root),
        _ if volume.phase != Phase::Bound || volume.terminating => Err(AdoptionError::NotBound),
        location => Ok(location),
    }
}

/// Whether `--class` is for this PV of ours: one that we did not make. Only naming its claim replaces a class of ours.
pub fn takes_class(volume: &Volume, asked: &str, has_own_class: bool, is_named: bool) -> bool {
    let may_take = match has_own_class {
        true => is_named && volume.spec.is_adopted,
        false => volume.spec.is_adopted || volume.proof == Some(Proof::None),
    };
    may_take && *volume.spec.class != *asked
}

/// The class that the PV itself names.
pub fn written_class(pv: &Value) -> &str {
    pv["metadata"]["annotations"][BETA_CLASS].as_str().unwrap_or(text(pv, "/spec/storageClassName"))
}

/// What is known of the directory, and of who else can reach it.
pub struct Surroundings<'a> {
    pub found: Found,
    /// Without the archive that `recover --archive` has opened with the PV, which becomes the volume.
    pub holders: &'a [Holder],
    /// Those of other PVs that reach it.
    pub erasures: &'a [&'a Erasure],
}

pub fn check_directory(exports: &Exports, at: &Location, around: &Surroundings) -> Result<(), AdoptionError> {
    let path = exports.get(at.export).address.server_path(&at.path);
    let holder = blocker(Purpose::Replace, &at.path, around.holders).map(Holder::describe);
    let holder = holder.or_else(|| exports.overlapping(at.export, &at.path).map(ToString::to_string));
    match (holder, around.erasures.iter().find(|erasure| erasure.is_armed), around.found) {
        (Some(holder), ..) => Err(AdoptionError::Shared { path, holder }),
        (_, Some(erasure), _) => Err(AdoptionError::Doomed { path, pv: erasure.pv.clone() }),
        (.., Found::Directory { .. }) => Ok(()),
        _ => Err(AdoptionError::NoDirectory(path)),
    }
}

/// What the PV is given.
#[derive(Debug, PartialEq)]
pub struct Terms {
    /// The class of ours that counts in place of the one that it names.
    pub class: Option<String>,
    pub on_delete: Policy,
}

impl Terms {
    /// `asked` is `--class`. `is_own` tells our classes, and `policy_of` gives that of a class, whoever's it is.
    pub fn of(
        pv: &Value,
        asked: Option<&str>,
        is_own: impl Fn(&str) -> bool,
        policy_of: impl Fn(&str) -> Option<Policy>,
    ) -> Self {
        let earlier = &pv["metadata"]["annotations"];
        // What cannot be read may have been meant to keep the data.
        let keeps = |policy: &str| !matches!(Policy::parse(policy), Ok(Policy::Archive | Policy::Delete));
        let is_retained = policy_of(written_class(pv)) == Some(Policy::Retain)
            || retains(text(pv, "/spec/csi/volumeHandle"))
            || earlier[ON_DELETE].as_str().is_some_and(keeps);
        Self {
            class: asked.or(earlier[CLASS].as_str()).filter(|_| !is_own(written_class(pv))).map(Into::into),
            on_delete: if is_retained { Policy::Retain } else { Policy::Archive },
        }
    }

    /// The annotations that make a PV ours.
    fn annotations(&self, identity: &Identity, provisioner: &str) -> Value {
        let mut annotations: Value =
            THEIR_ANNOTATIONS.into_iter().chain([WAS_DELETE]).map(|key| (key, Value::Null)).collect();
        annotations[PROVISIONED_BY] = provisioner.into();
        annotations[ADOPTED] = "true".into();
        annotations[CLUSTER] = json!(identity.cluster);
        annotations[PROOF] = Proof::None.as_str().into();
        annotations[ON_DELETE] = self.on_delete.to_string().into();
        annotations[CLASS] = json!(self.class);
        annotations
    }
}

/// Whether the PV is to have the reclaim policy Delete once it is ours.
pub fn goes_with_claim(pv: &Value) -> bool {
    text(pv, "/spec/persistentVolumeReclaimPolicy") == "Delete" || pv["metadata"]["annotations"][WAS_DELETE] == "true"
}

/// The one patch that adopts a PV whose kind can stay. With the label, a second install on the export leaves it alone.
pub fn patch(identity: &Identity, volume: &Volume, terms: &Terms) -> Value {
    let annotations = terms.annotations(identity, volume.spec.driver.as_deref().unwrap_or(&identity.provisioner));
    let mut patch = json!({"metadata": {"annotations": annotations, "labels": {PROVISIONER_LABEL: identity.label()}}});
    // Kubernetes itself would empty it.
    if volume.spec.reclaim_policy == ReclaimPolicy::Recycle {
        patch["spec"] = json!({"persistentVolumeReclaimPolicy": "Retain"});
    }
    patch
}

/// The name under which another driver's PV becomes ours, which also says of what kind it is. It is never an alias, which
/// may be that driver's. Without a class of ours, our driver is the nearest to another, since it applies `fsGroup`.
pub fn new_provisioner<'a>(identity: &'a Identity, own_class: Option<&Class>) -> &'a str {
    let driver = identity.driver.as_ref().filter(|driver| own_class.is_none_or(|class| class.provisioner == **driver));
    driver.unwrap_or(&identity.provisioner)
}

/// The patch after which another driver's controller erases nothing of its PV, whatever becomes of the cut-over.
pub fn disarming(pv: &Value) -> Value {
    let mut metadata = json!({"$deleteFromPrimitiveList/finalizers": [FINALIZER]});
    if text(pv, "/spec/persistentVolumeReclaimPolicy") == "Delete" {
        metadata["annotations"][WAS_DELETE] = "true".into();
    }
    json!({"metadata": metadata, "spec": {"persistentVolumeReclaimPolicy": "Retain"}})
}

/// Our PV in place of another driver's.
pub fn replacement(old: &Value, identity: &Identity, provisioner: &str, at: &Location, terms: &Terms) -> Value {
    let mut new = manifest::of_kind(old.clone(), provisioner, identity, at, None);
    for (key, value) in terms.annotations(identity, provisioner).as_object().into_iter().flatten() {
        manifest::remove(&mut new, "/metadata/annotations", key);
        if !value.is_null() {
            new["metadata"]["annotations"][key] = value.clone();
        }
    }
    new["metadata"]["labels"][PROVISIONER_LABEL] = identity.label().into();
    if goes_with_claim(old) {
        new["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    }
    // csi-driver-nfs adds the options in this attribute to those of the PV.
    let attributes = old.pointer(manifest::ATTRIBUTES).and_then(|map| serde_json::from_value(map.clone()).ok());
    if let Some(more) = look_up(&attributes.unwrap_or_default(), "mountOptions") {
        let own = old["spec"]["mountOptions"].as_array().into_iter().flatten().cloned();
        new["spec"]["mountOptions"] =
            own.chain(more.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Into::into)).collect();
    }
    new
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{exports_with, holder, identity, path},
        paths::exports::Mode,
        records::holder::Hold,
    };

    fn theirs(policy: &str, handle: &str) -> Value {
        let attributes = json!({"server": "nas", "share": "/srv/nfs", "subdir": "a", "mountoptions": "hard, noatime"});
        json!({
            "metadata": {"name": "pv", "annotations": {PROVISIONED_BY: "nfs.csi.k8s.io", THEIR_ANNOTATIONS[1]: "nfs.csi.k8s.io"}},
            "spec": {
                "persistentVolumeReclaimPolicy": policy, "mountOptions": ["nfsvers=4.1"],
                "csi": {"driver": "nfs.csi.k8s.io", "volumeHandle": handle, "volumeAttributes": attributes, "readOnly": true},
            },
        })
    }

    #[test]
    fn the_new_pv_names_the_other_driver_nowhere_and_keeps_what_the_old_one_promised() {
        let at = Location { path: path("a"), ..Location::default() };
        let terms = |old: &Value| Terms::of(old, None, |_| false, |_| None);
        let new = |old: &Value| replacement(old, &identity(), &identity().provisioner, &at, &terms(old));
        let mut disarmed = theirs("Retain", "nas#srv/nfs#a##");
        assert!(
            manifest::is_disarmed(&disarmed, &identity()) && !manifest::is_disarmed(&theirs("Delete", ""), &identity())
        );
        assert_eq!(new(&disarmed)["spec"]["persistentVolumeReclaimPolicy"], "Retain");
        disarmed["metadata"]["annotations"][WAS_DELETE] =
            disarming(&theirs("Delete", ""))["metadata"]["annotations"][WAS_DELETE].take();
        let made = new(&disarmed);
        assert!(!made.to_string().contains("csi") && manifest::is_ours(&made, &identity()), "{made}");
        let spec = json!({
            "persistentVolumeReclaimPolicy": "Delete", "mountOptions": ["nfsvers=4.1", "hard", "noatime"],
            "nfs": {"server": "nas", "path": "/srv/nfs/a", "readOnly": true},
        });
        assert_eq!((&made["spec"], &made["metadata"]["annotations"][ON_DELETE]), (&spec, &json!("archive")));
        assert_eq!(new(&theirs("Retain", "nas#srv/nfs#a##Retain"))["metadata"]["annotations"][ON_DELETE], "retain");
    }

    #[test]
    fn a_class_of_ours_is_not_replaced_and_whatever_may_have_kept_the_data_still_does() {
        let cases = [
            // its class, its annotations, --class, the class that it gets, its policy
            ("theirs", json!({ON_DELETE: "delete"}), Some("asked"), Some("asked"), Policy::Archive),
            ("ours", json!({CLASS: "earlier"}), Some("asked"), None, Policy::Archive),
            ("keeping", json!({CLASS: "earlier"}), None, Some("earlier"), Policy::Retain),
            ("", json!({ON_DELETE: "retian"}), None, None, Policy::Retain),
        ];
        for (written, annotations, asked, class, on_delete) in cases {
            let pv = json!({"metadata": {"annotations": annotations}, "spec": {"storageClassName": written}});
            let terms = Terms::of(&pv, asked, |it| it == "ours", |it| (it == "keeping").then_some(Policy::Retain));
            assert_eq!(terms, Terms { class: class.map(Into::into), on_delete }, "{pv}");
        }
    }

    #[test]
    fn a_directory_that_others_reach_is_refused() {
        let is_allowed = |exports: &Exports, holders: &[Holder], erasures: &[&Erasure]| {
            let around = Surroundings { found: Found::Directory { inode: 1 }, holders, erasures };
            check_directory(exports, &Location { path: path("a/b"), ..Location::default() }, &around).is_ok()
        };
        let exports = identity().exports;
        assert_eq!(["a", "a/b", "a/b/c"].map(|at| is_allowed(&exports, &[holder(Hold::Live, at)], &[])), [false; 3]);
        let erasure = |is_armed| Erasure::of("pv", "nfs.csi.k8s.io", "nas#srv/nfs#a", is_armed).unwrap();
        assert_eq!([true, false].map(|is_armed| is_allowed(&exports, &[], &[&erasure(is_armed)])), [false, true]);
        assert!(!is_allowed(&exports_with("nas:/srv/nfs/a/b/c", Mode::Draining), &[], &[]));
    }
}
