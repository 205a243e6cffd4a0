//! Rule 5: only a directory with proof is erased.

use serde::{Deserialize, Serialize};

/// Whether everything in a directory is known to be its volume's own. The strongest sorts first, so the `max` of two
/// is the weaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proof {
    /// The directory was new or empty when the volume got it.
    Sole,
    /// The directory held data then, or nobody knows.
    #[default]
    None,
    /// Another volume has been at it or inside it.
    Shared,
}

impl Proof {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Sole => "sole",
            Self::None => "none",
            Self::Shared => "shared",
        }
    }

    /// Reads a PV's annotation. A value that we do not write gives no proof.
    pub fn read(text: &str) -> Self {
        [Self::Sole, Self::Shared].into_iter().find(|proof| proof.as_str() == text).unwrap_or(Self::None)
    }
}
