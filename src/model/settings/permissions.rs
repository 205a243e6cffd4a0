//! The owner and mode of a new directory.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The mode of a directory for which nobody has asked for one.
pub const DEFAULT_MODE: u32 = 0o777;

/// What is `None` is left as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Permissions {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Permissions {
    pub fn or(self, fallback: Self) -> Self {
        Self { mode: self.mode.or(fallback.mode), uid: self.uid.or(fallback.uid), gid: self.gid.or(fallback.gid) }
    }

    /// A mode of 0 asks for no chmod, as it does of csi-driver-nfs. It still wins over a default, so this comes last.
    pub fn to_apply(self) -> Self {
        Self { mode: self.mode.filter(|mode| *mode != 0), ..self }
    }

    /// For a volume with a group of its own.
    pub fn private_to(gid: Option<u32>) -> Self {
        Self { mode: gid.map(|_| 0o2770), uid: None, gid }
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.uid.map(|uid| format!("owner {uid}")),
            self.gid.map(|gid| format!("group {gid}")),
            self.mode.map(|mode| format!("mode {mode:04o}")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
