//! Rule 24: a file which says that a directory of this export is being read for a claim that has no record here.

use serde::{Deserialize, Serialize};

use crate::model::{
    kubernetes::{
        identity::Identity,
        objects::{Claim, ClaimRef, Volume},
    },
    paths::{
        export_path::ExportPath,
        exports::ExportId,
        names::{PIN_FOLDER, digest, volume_name},
    },
};

const VERSION: u32 = 1;

/// A pin of a newer release still holds its directory, so no version is refused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pin {
    pub version: u32,
    pub provisioner: String,
    pub cluster: String,
    /// As text, since it may be a snapshot's, whose path is reserved.
    pub directory: String,
    pub claim: ClaimRef,
}

pub fn top_folder() -> ExportPath {
    ExportPath::default().child(PIN_FOLDER)
}

impl Pin {
    pub fn new(identity: &Identity, directory: &ExportPath, claim: &ClaimRef) -> Self {
        Self {
            version: VERSION,
            provisioner: identity.provisioner.clone(),
            cluster: identity.cluster.to_string(),
            directory: directory.to_string(),
            claim: claim.clone(),
        }
    }

    pub fn file(&self) -> ExportPath {
        top_folder().child(&self.cluster).child(&format!("{}.json", digest(&self.claim.uid)))
    }

    pub fn is_ours(&self, identity: &Identity) -> bool {
        *self.cluster == *identity.cluster && identity.answers_to(&self.provisioner)
    }

    /// Whether its holder still reads. `claim` has its claim's UID, and `volume` is the PV that this names, if we know it.
    pub fn is_needed(&self, export: ExportId, claim: Option<&Claim>, volume: Option<&Volume>) -> bool {
        let Some(claim) = claim else { return false };
        match (&claim.volume, volume) {
            (None, _) => claim.is_waiting(),
            (_, Some(volume)) => volume
                .snapshot_tree
                .as_ref()
                .is_some_and(|tree| tree.export == export && tree.path.to_string() == self.directory),
            // A cut-over has removed it for a moment.
            (Some(name), None) => claim.lost || **name == volume_name(&claim.id.uid),
        }
    }

    /// Whether it keeps this directory from being renamed or erased. A cluster that no longer exists reads nothing.
    pub fn holds(&self, directory: &ExportPath, identity: &Identity) -> bool {
        let is_running = *self.cluster == *identity.cluster || !identity.is_cluster(&self.cluster);
        let pinned = ExportPath::parse_allowing_reserved(&self.directory);
        is_running && pinned.is_ok_and(|pinned| directory.folded().contains(&pinned.folded()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{claim_ref, identity, path, snapshot};

    #[test]
    fn a_pin_holds_its_directory_and_those_above_while_its_cluster_exists() {
        let pin = Pin { cluster: "other".into(), ..Pin::new(&identity(), &path("a/b"), &claim_ref()) };
        assert_eq!(
            ["a", "A/b", "a/b/c", "a/c"].map(|at| pin.holds(&path(at), &identity())),
            [true, true, false, false]
        );
        assert!(!pin.holds(&path("a/b"), &Identity { adopted_clusters: vec!["other".into()], ..identity() }));
        let tree = snapshot(1, None).tree();
        assert!(Pin::new(&identity(), &tree, &claim_ref()).holds(&tree, &identity()));
    }
}
