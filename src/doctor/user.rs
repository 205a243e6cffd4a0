//! Who a container runs as, and whether an NFS server lets that user write in a directory.

use serde::{Deserialize, Serialize};
use std::fmt;

use k8s_openapi::api::core::v1::{Container, Pod};

use crate::model::settings::{
    permissions::Permissions,
    values::{self, Expected, clean},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub groups: Vec<u32>,
}

/// Whom the server maps to its anonymous user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Squash {
    /// Or nothing has shown that it does.
    #[default]
    Nobody,
    /// And perhaps all others, which only a process that can be another user sees.
    Root(User),
    All(User),
}

impl Squash {
    /// Whom the server takes this user for, if that is somebody else.
    pub fn of(&self, user: &User) -> Option<&User> {
        match self {
            Self::Root(anonymous) if user.uid == 0 => Some(anonymous),
            Self::All(anonymous) => Some(anonymous),
            Self::Root(_) | Self::Nobody => None,
        }
    }
}

impl User {
    pub fn parse(text: &str) -> Result<Self, Expected> {
        let ids = clean(text).split([':', ',']).map(values::id).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        let (uid, groups) = ids.split_first().ok_or("numbers as UID or UID:GID[,GID], such as 999:999")?;
        Ok(Self { uid: *uid, groups: groups.to_vec() })
    }

    /// The user that a container runs as. Absent if only its image says.
    pub fn of(pod: &Pod, container: &Container) -> Option<Self> {
        let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let running =
            statuses.filter(|status| status.name == container.name).find_map(|s| s.user.as_ref()?.linux.as_ref());
        let shared = pod.spec.as_ref()?.security_context.clone().unwrap_or_default();
        let own = container.security_context.clone().unwrap_or_default();
        let uid = own.run_as_user.or(shared.run_as_user).or(running.map(|user| user.uid))?;
        let gid = own.run_as_group.or(shared.run_as_group).or(running.map(|user| user.gid));
        let groups = gid.into_iter().chain(shared.fs_group).chain(shared.supplemental_groups.into_iter().flatten());
        let mut groups: Vec<_> = groups.filter_map(|gid| gid.try_into().ok()).collect();
        groups.dedup();
        Some(Self { uid: uid.try_into().ok()?, groups })
    }

    pub fn may_write(&self, directory: Permissions, squash: &Squash) -> bool {
        const WRITE_AND_SEARCH: u32 = 0o3;
        let user = squash.of(self).unwrap_or(self);
        if user.uid == 0 {
            return true;
        }
        let in_group = directory.gid.is_some_and(|gid| user.groups.contains(&gid));
        let shift = if directory.uid == Some(user.uid) {
            6
        } else if in_group {
            3
        } else {
            0
        };
        directory.mode.is_none_or(|mode| (mode >> shift) & WRITE_AND_SEARCH == WRITE_AND_SEARCH)
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.uid)?;
        self.groups.iter().enumerate().try_for_each(|(at, gid)| write!(f, "{}{gid}", if at == 0 { ':' } else { ',' }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writes(user: &str, mode: u32, anonymous: Option<&str>) -> bool {
        let squash = anonymous.map_or(Squash::Nobody, |text| Squash::Root(User::parse(text).unwrap()));
        let directory = Permissions { mode: Some(mode), uid: Some(10), gid: Some(20) };
        User::parse(user).unwrap().may_write(directory, &squash)
    }

    #[test]
    fn only_the_first_class_of_bits_that_fits_counts() {
        assert!(writes("10", 0o700, None) && writes("11:5,20", 0o2770, None) && writes("11", 0o703, None));
        assert!(!writes("10:20", 0o577, None) && !writes("11:20", 0o757, None) && !writes("11", 0o776, None));
    }

    #[test]
    fn root_writes_unless_it_is_squashed() {
        assert!(writes("0", 0o700, None) && writes("0", 0o700, Some("10:10")));
        assert!(!writes("0:20", 0o770, Some("65534:65534")));
    }

    #[test]
    fn a_user_is_read_as_it_is_printed() {
        assert_eq!(User::parse(" 999:1, 2").unwrap().to_string(), "999:1,2");
        assert!(User::parse("postgres").is_err() && User::parse("").is_err());
    }
}
