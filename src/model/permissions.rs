//! The owner and mode of a new directory.

use std::{collections::HashSet, fmt, ops::RangeInclusive};

use super::{
    objects::Request,
    obstacle::{Obstacle, Unreadable, refuse},
    parameters::{Parameters, look_up},
    values::{self, Expected},
};

const ANNOTATION: &str = "k8s-sigs.io/nfs-directory";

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

    /// What a claim's annotations ask for, if its class lets it ask.
    pub fn of_claim(request: &Request, parameters: &Parameters) -> Result<Self, Obstacle> {
        let read = |suffix: &str, parse: fn(&str) -> Result<u32, Expected>| {
            let key = format!("{ANNOTATION}-{suffix}");
            let Some(value) = look_up(&request.annotations, &key) else { return Ok(None) };
            let setting = format!("the claim's annotation {key}");
            let class = &request.class;
            if parameters.gid_range.is_some() {
                return refuse(format!(
                    "class {class} gives each volume a group from gidMin to gidMax: remove {setting}"
                ));
            }
            if !parameters.allow_claim_permissions {
                return refuse(format!("class {class} has allowClaimPermissions set to false: remove {setting}"));
            }
            Ok(Some(parse(value).map_err(|expected| Unreadable { setting, value: value.to_owned(), expected })?))
        };
        Ok(Self { mode: read("mode", values::mode)?, uid: read("uid", values::id)?, gid: read("gid", values::id)? })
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

pub fn free_gid(range: &RangeInclusive<u32>, taken: &HashSet<u32>) -> Result<u32, Obstacle> {
    range.clone().find(|gid| !taken.contains(gid)).ok_or_else(|| {
        Obstacle::Refused(format!(
            "the gid range {} to {} is full: volumes, retained data and archives have every group in it. Raise the \
             class's annotation nfs-provisioner/gidMax, or remove data that is no longer needed",
            range.start(),
            range.end()
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{class, request};

    #[test]
    fn a_class_can_refuse_claim_annotations() {
        let asking = request(&[("k8s-sigs.io/nfs-directory-uid", " 999")]);
        let under = |parameters| Permissions::of_claim(&asking, &Parameters::parse(&class(parameters)).unwrap());
        assert_eq!(under(&[]).unwrap().uid, Some(999));
        assert!(under(&[("allowClaimPermissions", "False")]).is_err());
        assert!(under(&[("gidMin", "1"), ("gidMax", "2")]).is_err());
    }

    #[test]
    fn the_lowest_free_gid_is_given() {
        assert_eq!(free_gid(&(5..=7), &HashSet::from([5, 7])), Ok(6));
        assert!(free_gid(&(5..=6), &HashSet::from([5, 6])).is_err());
    }
}
