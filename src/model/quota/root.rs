//! Whether a limit holds for a pod that runs as root. XFS limits everybody, but ext4 lets root pass.

use serde::{Deserialize, Serialize};

use super::error::QuotaError;
use crate::model::error::Explanation;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RootWrites {
    #[default]
    Limited,
    Unlimited,
    /// Only root can see what the server makes of root.
    Unknown,
}

impl RootWrites {
    /// `owner` is that of a file which the user `maker` has made.
    pub fn on_ext4(maker: u32, owner: u32) -> Self {
        match owner {
            0 => Self::Unlimited,
            _ if owner == maker => Self::Unknown,
            _ => Self::Limited,
        }
    }

    pub fn check(self) -> Result<(), QuotaError> {
        if self == Self::Unlimited { Err(QuotaError::RootNotLimited) } else { Ok(()) }
    }

    pub fn doubt(self) -> Option<Explanation> {
        (self == Self::Unknown).then(|| Explanation {
            cause: "the server's filesystem is ext4, which does not limit what root writes, and the provisioner \
                    cannot see whether the server squashes root"
                .into(),
            fix: Some("Make sure that the export has root_squash. A provisioner that runs as root checks that".into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{RootWrites::*, *};

    #[test]
    fn the_owner_of_a_new_file_shows_what_the_server_makes_of_root() {
        // no_root_squash, root_squash, all_squash to root, all_squash to another user, and no sign of either
        let cases = [(0, 0), (0, 65534), (1000, 0), (1000, 99), (1000, 1000)];
        let seen = cases.map(|(maker, owner)| RootWrites::on_ext4(maker, owner));
        assert_eq!(seen, [Unlimited, Limited, Unlimited, Limited, Unknown]);
    }
}
