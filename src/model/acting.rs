//! Whether the provisioner may act as the owner of a file, which a server that squashes root still allows.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acting {
    AsOwner,
    #[default]
    TurnedOff,
    NotRoot,
    NoCapabilities,
}

impl Acting {
    /// `can_set_ids`: the process has `CAP_SETUID` and `CAP_SETGID`.
    pub fn new(is_wanted: bool, is_root: bool, can_set_ids: bool) -> Self {
        match (is_root, is_wanted, can_set_ids) {
            (_, false, _) => Self::TurnedOff,
            (false, ..) => Self::NotRoot,
            (.., false) => Self::NoCapabilities,
            _ => Self::AsOwner,
        }
    }

    /// What would let it reach and make the files of other users, as a clause.
    pub fn fix(self) -> &'static str {
        match self {
            Self::AsOwner => "export with no_root_squash",
            Self::TurnedOff => "set actAsOwner (ACT_AS_OWNER) to true, or export with no_root_squash",
            Self::NotRoot => "run the provisioner as root, with actAsOwner or an export with no_root_squash",
            Self::NoCapabilities => {
                "give the pod the capabilities SETUID and SETGID, as the chart's actAsOwner does, or export with no_root_squash"
            }
        }
    }
}
