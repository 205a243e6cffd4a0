//! Taking over a PV that somebody else has made on one of our exports. Nothing is copied, and it has no proof.
//!
//! Another provisioner erases a directory when a Released PV names it and has the policy Delete. So while the PV is
//! still Bound, one patch takes either of those away, and nothing gives it back.

use serde_json::{Value, json};

use super::{
    cut_over::manifest::{self, text},
    error::{Explain, Retry},
    kubernetes::{
        identity::Identity,
        objects::{Phase, ReclaimPolicy, Volume},
    },
    paths::{
        address::Unserved,
        export_path::ExportPath,
        exports::Location,
        found::Found,
        names::{ADOPTED, CLASS, CLUSTER, FINALIZER, ON_DELETE, PROOF, PROVISIONED_BY},
    },
    records::{
        blocking::{Purpose, blocker},
        holder::{Hold, Holder},
        proof::Proof,
    },
    settings::{lookup::look_up, policy::Policy},
};

/// It says that `adopt` has changed the reclaim policy from Delete to Retain, and that our PV is to have Delete again.
const WAS_DELETE: &str = "nfs-provisioner/policy-was-delete";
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
    let location = volume.locate_of_any_driver(&identity.exports).map_err(AdoptionError::Unserved)?;
    identity.exports.get(location.export).check_mounted().map_err(AdoptionError::Unserved)?;
    let is_another_installs = !identity.owns_volume(volume) && (volume.label.is_some() || volume.spec.driver.is_some());
    match &volume.provisioner {
        _ if volume.phase != Phase::Bound || volume.terminating => Err(AdoptionError::NotBound),
        Some(name) if is_another_installs => Err(AdoptionError::OtherInstall(name.to_string())),
        _ if location.path.is_root() => Err(AdoptionError::Root),
        _ => Ok(location),
    }
}

/// An archive of ours at the very path is what `recover --archive` has opened, and becomes the volume.
pub fn is_opened_archive(holder: &Holder, path: &ExportPath) -> bool {
    holder.hold == Hold::Archive && holder.cluster.is_none() && holder.path == *path
}

pub fn check_directory(
    path: &ExportPath,
    shown: String,
    found: Found,
    holders: &[Holder],
) -> Result<(), AdoptionError> {
    let others: Vec<_> = holders.iter().filter(|holder| !is_opened_archive(holder, path)).cloned().collect();
    match (blocker(Purpose::Replace, path, &others), found) {
        (Some(holder), _) => Err(AdoptionError::Shared { path: shown, holder: holder.describe() }),
        (None, Found::Directory { .. }) => Ok(()),
        (None, _) => Err(AdoptionError::NoDirectory(shown)),
    }
}

/// The annotations that make a PV ours. `keeps_data`: its class, whoever's that is, has `onDelete: retain`.
fn annotations(identity: &Identity, provisioner: &str, pv: &Value, class: Option<&str>, keeps_data: bool) -> Value {
    let earlier = &pv["metadata"]["annotations"];
    let is_retained = keeps_data
        || text(pv, "/spec/csi/volumeHandle").to_ascii_lowercase().ends_with("#retain")
        || earlier[ON_DELETE].as_str().is_some_and(|policy| Policy::parse(policy) == Ok(Policy::Retain));
    let mut annotations: Value =
        THEIR_ANNOTATIONS.into_iter().chain([WAS_DELETE]).map(|key| (key, Value::Null)).collect();
    annotations[PROVISIONED_BY] = provisioner.into();
    annotations[ADOPTED] = "true".into();
    annotations[CLUSTER] = json!(identity.cluster);
    annotations[PROOF] = Proof::None.as_str().into();
    annotations[ON_DELETE] = if is_retained { Policy::Retain } else { Policy::Archive }.to_string().into();
    annotations[CLASS] = json!(class);
    annotations
}

/// The one patch that adopts a PV whose kind can stay. Kubernetes itself would empty a Recycle volume.
pub fn patch(identity: &Identity, volume: &Volume, pv: &Value, class: Option<&str>, keeps_data: bool) -> Value {
    let provisioner = volume.spec.driver.as_deref().unwrap_or(&identity.provisioner);
    let mut patch = json!({"metadata": {"annotations": annotations(identity, provisioner, pv, class, keeps_data)}});
    if volume.spec.reclaim_policy == ReclaimPolicy::Recycle {
        patch["spec"] = json!({"persistentVolumeReclaimPolicy": "Retain"});
    }
    patch
}

/// The patch after which another driver's controller erases nothing of its PV, whatever becomes of the cut-over.
pub fn disarming(pv: &Value) -> Value {
    let mut metadata = json!({"$deleteFromPrimitiveList/finalizers": [FINALIZER]});
    if text(pv, "/spec/persistentVolumeReclaimPolicy") == "Delete" {
        metadata["annotations"][WAS_DELETE] = "true".into();
    }
    json!({"metadata": metadata, "spec": {"persistentVolumeReclaimPolicy": "Retain"}})
}

/// Our PV in place of another driver's. `provisioner` says of which kind it is.
pub fn replacement(
    old: &Value,
    identity: &Identity,
    provisioner: &str,
    at: &Location,
    class: Option<&str>,
    keeps_data: bool,
) -> Value {
    let mut new = manifest::of_kind(old.clone(), provisioner, identity, at, None);
    for (key, value) in annotations(identity, provisioner, old, class, keeps_data).as_object().into_iter().flatten() {
        manifest::remove(&mut new, "/metadata/annotations", key);
        if !value.is_null() {
            new["metadata"]["annotations"][key] = value.clone();
        }
    }
    if !old["metadata"]["annotations"][WAS_DELETE].is_null() {
        new["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    }
    // csi-driver-nfs adds the options in this attribute to those of the PV.
    let attributes = old.pointer(manifest::ATTRIBUTES).and_then(|map| serde_json::from_value(map.clone()).ok());
    if let Some(more) = look_up(&attributes.unwrap_or_default(), "mountOptions") {
        let own = old["spec"]["mountOptions"].as_array().into_iter().flatten().cloned();
        new["spec"]["mountOptions"] = own.chain(more.split(',').map(|option| option.trim().into())).collect();
    }
    new
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{holder, identity, path};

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
        let new = |old: &Value| replacement(old, &identity(), &identity().provisioner, &at, None, false);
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
    fn a_directory_that_another_pv_reaches_is_refused() {
        let is_allowed = |hold, at| {
            check_directory(&path("a/b"), String::new(), Found::Directory { inode: 1 }, &[holder(hold, at)]).is_ok()
        };
        assert_eq!(["a", "a/b", "a/b/c"].map(|at| is_allowed(Hold::Live, at)), [false; 3]);
        assert_eq!(["a", "a/b", "a/b/c"].map(|at| is_allowed(Hold::Archive, at)), [false, true, false]);
    }
}
