//! The owner and mode of a new directory.

use std::fmt;

/// What is `None` is left as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Permissions {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Permissions {
    pub fn or(self, fallback: Self) -> Self {
        Self { mode: self.mode.or(fallback.mode), uid: self.uid.or(fallback.uid), gid: self.gid.or(fallback.gid) }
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
