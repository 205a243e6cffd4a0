//! Rule 6: which of retain, archive and delete applies to a volume.

use std::{collections::BTreeMap, fmt};

use super::{
    lookup::{look_up, read},
    values::{self, Expected, clean},
};
use crate::model::{
    error::InvalidSetting,
    kubernetes::objects::{Class, Phase, Volume},
    paths::names::{ON_DELETE, resembles},
};

/// Ordered from the gentlest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Policy {
    Retain,
    Archive,
    Delete,
}

/// A PV's policy, as written. An administrator may mistype the key, and so add a second: then one that is unreadable
/// counts, or else the gentlest.
pub fn annotated(annotations: &BTreeMap<String, String>) -> Option<&str> {
    let values = annotations.iter().filter(|(key, _)| resembles(key, ON_DELETE)).map(|(_, value)| value.as_str());
    let gentlest = values.min_by_key(|value| Policy::parse(value).ok())?;
    Some(if Policy::parse(gentlest) == Ok(Policy::Delete) && asks_for_archive(annotations) {
        "archive"
    } else {
        gentlest
    })
}

/// `onDelete` overrides `archiveOnDelete`, but whoever adds this annotation wants the data kept.
fn asks_for_archive(annotations: &BTreeMap<String, String>) -> bool {
    annotations.iter().any(|(key, value)| resembles(key, "archiveOnDelete") && values::boolean(value) == Ok(true))
}

/// People write the parameter `onDelete: "true"`, which the incumbent ignores. Our own annotation gets no such pardon.
pub fn ignored_on_delete(class: &Class) -> Option<&str> {
    let is_boolean = |value: &&str| values::boolean(value).is_ok();
    let is_only_one = class.parameters.keys().filter(|key| key.trim().eq_ignore_ascii_case("onDelete")).count() == 1;
    let is_overridden = look_up(&class.annotations, ON_DELETE).is_some();
    look_up(&class.parameters, "onDelete").filter(is_boolean).filter(|_| is_only_one && !is_overridden)
}

impl Policy {
    pub fn parse(text: &str) -> Result<Self, Expected> {
        let named = |policy: &Self| policy.to_string().eq_ignore_ascii_case(clean(text));
        [Self::Retain, Self::Archive, Self::Delete].into_iter().find(named).ok_or("archive, delete or retain")
    }

    pub fn of_class(class: &Class) -> Result<Self, InvalidSetting> {
        let named = if ignored_on_delete(class).is_some() { None } else { read(class, "onDelete", Self::parse)? };
        let policy = match named {
            Some(policy) => policy,
            None if read(class, "archiveOnDelete", values::boolean)? == Some(false) => Self::Delete,
            None => Self::Archive,
        };
        let is_mistyped = |key: &&String| resembles(key, ON_DELETE) && !key.eq_ignore_ascii_case(ON_DELETE);
        match (policy, class.annotations.keys().find(is_mistyped)) {
            (Self::Delete, Some(key)) => Err(InvalidSetting {
                setting: format!("the name of an annotation of class {}", class.name),
                value: key.clone(),
                expected: ON_DELETE,
            }),
            (Self::Delete, None) if asks_for_archive(&class.annotations) => Ok(Self::Archive),
            _ => Ok(policy),
        }
    }

    /// The incumbent's reading of a class. Where it cannot read one it erases nothing, which counts as archive.
    pub fn of_incumbent(class: &Class) -> Self {
        let parameter = |name: &str| class.parameters.get(name).map(String::as_str);
        match (parameter("onDelete"), parameter("archiveOnDelete")) {
            (Some("retain"), _) => Self::Retain,
            (Some("delete"), _) | (_, Some("0" | "f" | "F" | "false" | "False" | "FALSE")) => Self::Delete,
            _ => Self::Archive,
        }
    }

    /// The policy on a PV, or the one that an inherited PV is given. `class` is the live one, if it is ours.
    pub fn promised(volume: &Volume, class: Option<&Class>) -> Result<Self, InvalidSetting> {
        if let Some(text) = &volume.spec.on_delete {
            return Self::parse(text).map_err(|expected| InvalidSetting {
                setting: format!("the PV's annotation {ON_DELETE}"),
                value: text.to_string(),
                expected,
            });
        }
        let Some(class) = class else { return Ok(Self::Archive) };
        let harshest = if volume.phase == Phase::Released { Self::Archive } else { Self::Delete };
        Ok(Self::of_class(class)?.min(Self::of_incumbent(class)).min(harshest))
    }

    pub fn effective(volume: &Volume, class: Option<&Class>) -> Result<Self, InvalidSetting> {
        let promised = Self::promised(volume, class)?;
        class.map_or(Ok(promised), |class| Ok(promised.min(Self::of_class(class)?)))
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Retain => "retain",
            Self::Archive => "archive",
            Self::Delete => "delete",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Policy::*, *};
    use crate::model::fixtures::{class, map, volume};

    fn effective(
        on_pv: Option<&str>,
        phase: Phase,
        parameters: Option<&[(&str, &str)]>,
    ) -> Result<Policy, InvalidSetting> {
        Policy::effective(&Volume { phase, ..volume("a", on_pv) }, parameters.map(class).as_ref())
    }

    #[test]
    fn the_gentler_policy_wins() {
        assert_eq!(effective(Some("delete"), Phase::Released, Some(&[("onDelete", "Retain")])), Ok(Retain));
        assert_eq!(effective(Some("archive"), Phase::Released, Some(&[("onDelete", "delete")])), Ok(Archive));
        assert_eq!(effective(Some("delete"), Phase::Released, None), Ok(Delete));
        assert_eq!(effective(None, Phase::Released, None), Ok(Archive));
    }

    #[test]
    fn a_mistyped_key_on_a_pv_can_only_save_it() {
        for key in ["nfs-provisioner/ondelete", "nfs-provisioner/on-delete", "nfs-provisioner.io/OnDelte", "onDelete"] {
            assert_eq!(annotated(&map(&[(ON_DELETE, "delete"), (key, "retain")])), Some("retain"));
            assert_eq!(annotated(&map(&[(ON_DELETE, "retain"), (key, "delete")])), Some("retain"));
            assert_eq!(annotated(&map(&[(ON_DELETE, "retain"), (key, "keep")])), Some("keep"));
        }
        assert_eq!(annotated(&map(&[("nfs-provisioner/proof", "sole"), ("backup.io/onDelete", "keep")])), None);
        assert_eq!(
            annotated(&map(&[(ON_DELETE, "delete"), ("nfs-provisioner/archiveOnDelete", "true")])),
            Some("archive")
        );
    }

    #[test]
    fn an_annotation_that_was_meant_to_save_a_classs_volumes_does() {
        let with = |key, value| {
            Policy::of_class(&Class { annotations: map(&[(key, value)]), ..class(&[("onDelete", "delete")]) })
        };
        assert_eq!(with("nfs-provisioner/archiveOnDelete", "true"), Ok(Archive));
        assert_eq!(with("nfs-provisioner/archiveOnDelete", "false"), Ok(Delete));
        assert!(with("nfs-provisioner/on-delete", "retain").is_err());
    }

    #[test]
    fn an_unreadable_policy_decides_nothing() {
        assert!(effective(Some("retian"), Phase::Released, Some(&[("onDelete", "delete")])).is_err());
        assert!(effective(Some("delete"), Phase::Released, Some(&[("archiveOnDelete", "flase")])).is_err());
    }

    #[test]
    fn an_inherited_volume_fares_no_worse_than_before() {
        let erasing = [("archiveOnDelete", "false")];
        assert_eq!(effective(None, Phase::Bound, Some(&erasing)), Ok(Delete));
        assert_eq!(effective(None, Phase::Released, Some(&erasing)), Ok(Archive));
        assert_eq!(
            effective(None, Phase::Bound, Some(&[("onDelete", "Delete"), ("archiveOnDelete", "true")])),
            Ok(Archive)
        );
    }
}
