//! Those who reach a directory without a PV that names it, and whom a cut-over therefore does not stop.

use super::error::MoveError;
use crate::model::{
    csi::erasure::Erasure,
    paths::exports::{Exports, Location},
};

/// An `nfs` volume that stands in a running pod's own spec.
#[derive(Clone, Debug)]
pub struct InlineMount {
    /// As `namespace/name`.
    pub pod: String,
    pub server: String,
    pub path: String,
}

pub struct Bystanders {
    pub inline_mounts: Vec<InlineMount>,
    pub erasures: Vec<Erasure>,
}

impl Bystanders {
    /// `replaced` are the directories that the move leaves or takes over. A mount above one, such as a backup job's of
    /// the whole export, does not hold on to it.
    pub fn check(&self, exports: &Exports, replaced: &[Location], to: &Location) -> Result<(), MoveError> {
        let place = |at: &Location| exports.get(at.export).place(&at.path);
        for mount in &self.inline_mounts {
            let Ok(mounted) = exports.locate(&mount.server, &mount.path) else { continue };
            let has_it =
                |at: &&Location| at.export == mounted.export && at.path.folded().contains(&mounted.path.folded());
            if let Some(at) = replaced.iter().find(has_it) {
                return Err(MoveError::InlineMount { pod: mount.pod.clone(), path: place(at) });
            }
        }
        let doom = self.erasures.iter().find(|erasure| erasure.is_armed && erasure.reaches(exports, to));
        doom.map_or(Ok(()), |erasure| Err(MoveError::Doomed { pv: erasure.pv.clone(), path: place(to) }))
    }
}
