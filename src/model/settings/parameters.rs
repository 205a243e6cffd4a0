//! A StorageClass's parameters, and the annotations that override them.

use std::{ops::RangeInclusive, time::Duration};

use super::{
    location::{self, EXPORT, Elsewhere, SERVER, SHARE},
    lookup::{look_up, read},
    pattern::{Pattern, PatternError},
    permissions::Permissions,
    policy::{Policy, ignored_on_delete},
    values,
};
use crate::model::{
    csi::{error::DiskError, fence},
    error::{Explain, InvalidSetting, Retry},
    kubernetes::{
        identity::Identity,
        objects::{Class, VolumeSpec},
    },
    paths::{exports::Location, names::PREFIX},
    snapshots::schedule::Scheduled,
    text::quoted,
};

const PATH_PATTERN: &str = "pathPattern";
/// What csi-driver-nfs calls the pattern.
const SUB_DIR: &str = "subDir";
const VOLUME_TYPE: &str = "volumeType";
const SCRATCH_RETENTION: Duration = Duration::from_hours(24);
/// The parameters that an annotation can override.
const ADJUSTABLE: [&str; 21] = [
    EXPORT,
    "onDelete",
    "archiveOnDelete",
    "allowSharing",
    "mountPermissions",
    "uid",
    "gid",
    "allowClaimPermissions",
    "gidMin",
    "gidMax",
    "archiveRetention",
    "autoRestore",
    "measureUsage",
    "snapshotEvery",
    "snapshotsKept",
    "timeZone",
    "backupEvery",
    "backupsKept",
    "backupFrom",
    "enforceSize",
    "thin",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Parameters {
    /// The export and the folder in it to which the volumes go. Only `served` can tell.
    pub location: Location,
    pub pattern: Option<Pattern>,
    pub policy: Policy,
    pub allow_sharing: bool,
    pub permissions: Permissions,
    pub allow_claim_permissions: bool,
    pub gid_range: Option<RangeInclusive<u32>>,
    pub auto_restore: bool,
    pub enforce_size: Option<bool>,
    pub makes_disks: bool,
    pub thin: bool,
}

/// `None` is forever.
pub fn retention(class: &Class) -> Result<Option<Duration>, InvalidSetting> {
    Ok(read(class, "archiveRetention", values::retention)?.flatten())
}

/// For how long the class keeps the archive of this volume. `None` is forever, as for a value that cannot be read.
pub fn retention_for(class: &Class, spec: &VolumeSpec) -> Option<Duration> {
    read(class, "archiveRetention", values::retention).ok()?.unwrap_or(spec.is_scratch.then_some(SCRATCH_RETENTION))
}

pub fn measures_usage(class: &Class) -> Result<bool, InvalidSetting> {
    Ok(read(class, "measureUsage", values::boolean)?.unwrap_or(true))
}

/// Unset differs from false: it leaves the limits that volumes have. A disk needs no quota to keep to its size.
pub fn enforces_size(class: &Class) -> Result<Option<bool>, InvalidSetting> {
    Ok(read(class, "enforceSize", values::boolean)?.filter(|_| makes_disks(class) != Ok(true)))
}

/// Whether backups read the volume itself, and not a snapshot.
pub fn backs_up_live(class: &Class) -> Result<bool, InvalidSetting> {
    Ok(read(class, "backupFrom", values::is_volume)?.unwrap_or(false))
}

fn makes_disks(class: &Class) -> Result<bool, InvalidSetting> {
    let setting = format!("the parameter {VOLUME_TYPE} of class {} (make the class again to correct it)", class.name);
    let value = look_up(&class.parameters, VOLUME_TYPE).unwrap_or_default();
    Ok(values::optional(&setting, value, values::is_disk)?.unwrap_or(false))
}

/// Why a class cannot serve claims.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClassError {
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    #[error("in the pathPattern of class {class}, {cause}")]
    Pattern { class: String, cause: PatternError },
    #[error("class {0} has both pathPattern and subDir, which are two names of one setting, and they differ")]
    TwoPatterns(String),
    #[error("in class {class}, {cause}")]
    Elsewhere { class: String, cause: Elsewhere },
    #[error("class {0} has gidMin and gidMax, which set group and mode: remove gid and mountPermissions")]
    GidRangeWithPermissions(String),
    #[error("class {0} needs both gidMin and gidMax, with gidMin from 1 up to gidMax")]
    GidRange(String),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

impl Explain for ClassError {
    fn fix(&self) -> Option<String> {
        match self {
            Self::Pattern { cause, .. } => Some(format!("{}. Make the class again", cause.fix())),
            Self::TwoPatterns(_) => Some("Make the class again with one of them".into()),
            Self::Elsewhere { cause, .. } => cause.fix(),
            Self::Disk(error) => error.fix(),
            _ => None,
        }
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

fn pattern(class: &Class) -> Result<Option<Pattern>, ClassError> {
    let parse = |text| Pattern::parse(text).map_err(|cause| ClassError::Pattern { class: class.name.clone(), cause });
    match [PATH_PATTERN, SUB_DIR].map(|key| look_up(&class.parameters, key).map(values::clean)) {
        [Some(ours), Some(theirs)] if ours != theirs => Err(ClassError::TwoPatterns(class.name.clone())),
        [Some(text), _] => parse(text).map(Some),
        [None, text] => text.map(|text| parse(text).map(Pattern::unknown_to_incumbent)).transpose(),
    }
}

fn gid_range(class: &Class, permissions: Permissions) -> Result<Option<RangeInclusive<u32>>, ClassError> {
    let name = &class.name;
    match (read(class, "gidMin", values::id)?, read(class, "gidMax", values::id)?) {
        (None, None) => Ok(None),
        _ if permissions.gid.is_some() || permissions.mode.is_some_and(|mode| mode != 0o2770) => {
            Err(ClassError::GidRangeWithPermissions(name.clone()))
        }
        (Some(min), Some(max)) if 0 < min && min <= max => Ok(Some(min..=max)),
        _ => Err(ClassError::GidRange(name.clone())),
    }
}

impl Parameters {
    /// As `parse`, for a class of this install.
    pub fn served(class: &Class, identity: &Identity) -> Result<Self, ClassError> {
        let location = location::of_class(class, &identity.exports)
            .map_err(|cause| ClassError::Elsewhere { class: class.name.clone(), cause })?;
        let parameters = Self { location, ..Self::parse(class)? };
        if parameters.makes_disks {
            if !identity.is_driver(&class.provisioner) {
                return Err(
                    DiskError::NeedsDriver { class: class.name.clone(), driver: identity.driver.clone() }.into()
                );
            }
            fence::check_options(&class.mount_options)?;
        }
        Ok(parameters)
    }

    /// Whether a path may meet another namespace's: a fixed pattern is shared on purpose.
    pub fn may_share(&self) -> bool {
        self.allow_sharing || self.pattern.as_ref().is_some_and(|pattern| !pattern.has_variable())
    }

    pub fn parse(class: &Class) -> Result<Self, ClassError> {
        let pattern = pattern(class)?;
        let permissions = Permissions {
            mode: read(class, "mountPermissions", values::mode)?,
            uid: read(class, "uid", values::id)?,
            gid: read(class, "gid", values::id)?,
        };
        // These are used later, but a mistake in them must show before there is data to lose.
        read(class, "archiveOnDelete", values::boolean)?;
        retention(class)?;
        measures_usage(class)?;
        Scheduled::Snapshots.of_class(class)?;
        Scheduled::Backups.of_class(class)?;
        backs_up_live(class)?;
        Ok(Self {
            location: Location::default(),
            pattern,
            policy: Policy::of_class(class)?,
            allow_sharing: read(class, "allowSharing", values::boolean)?.unwrap_or(false),
            permissions,
            allow_claim_permissions: read(class, "allowClaimPermissions", values::boolean)?.unwrap_or(true),
            gid_range: gid_range(class, permissions)?,
            auto_restore: read(class, "autoRestore", values::boolean)?.unwrap_or(false),
            enforce_size: enforces_size(class)?,
            makes_disks: makes_disks(class)?,
            thin: read(class, "thin", values::boolean)?.unwrap_or(false),
        })
    }
}

fn misspelt(kind: &str, key: &str, known: &[&str]) -> Option<String> {
    let distance = |name: &str| strsim::damerau_levenshtein(&name.to_ascii_lowercase(), &key.trim().to_lowercase());
    let nearest = known.iter().min_by_key(|name| distance(name)).filter(|name| **name != key)?;
    Some(match distance(nearest) {
        0 => format!("the {kind} {} is read as {nearest}", quoted(key)),
        _ => format!("the {kind} {} is unknown and has no effect; the nearest known one is {nearest}", quoted(key)),
    })
}

/// What the incumbent passes over in silence.
fn without_effect(class: &Class) -> Vec<String> {
    let policy = ignored_on_delete(class).map(|value| {
        format!(
            "the parameter onDelete is {}, which is not archive, delete or retain. It is ignored, so archiveOnDelete decides",
            quoted(value)
        )
    });
    let pattern = pattern(class).ok().flatten();
    let blanks = pattern.iter().flat_map(Pattern::blanks).map(|variable| {
        format!(
            "the variable {} of pathPattern is always empty text, so claims may share a directory. For a unique name, make \
             the class again with ${{.PV.name}}",
            quoted(variable)
        )
    });
    policy.into_iter().chain(blanks).collect()
}

/// A warning for each parameter, and each annotation of ours, that does not do what it seems to.
pub fn class_warnings(class: &Class) -> Vec<String> {
    let all = [&ADJUSTABLE[..], &[PATH_PATTERN, SUB_DIR, SERVER, SHARE, VOLUME_TYPE]].concat();
    let parameters = class.parameters.keys().filter_map(|key| misspelt("parameter", key, &all));
    let ours = class.annotations.keys().filter_map(|key| key.strip_prefix(PREFIX));
    let annotations = ours.filter_map(|key| misspelt("annotation", key, &ADJUSTABLE));
    parameters
        .chain(annotations)
        .chain(without_effect(class))
        .map(|warning| format!("in class {}, {warning}", class.name))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{class, identity, map};

    #[test]
    fn an_annotation_wins_over_its_parameter() {
        let annotations = map(&[("nfs-provisioner/onDelete", " Retain")]);
        let class = Class { annotations, ..class(&[("onDelete", "oops"), ("mountPermissions", "770")]) };
        let parameters = Parameters::parse(&class).unwrap();
        assert_eq!((parameters.policy, parameters.permissions.mode), (Policy::Retain, Some(0o770)));
    }

    #[test]
    fn every_unreadable_value_is_named() {
        for name in ADJUSTABLE {
            let message = Parameters::served(&class(&[(name, "6m")]), &identity()).unwrap_err().to_string();
            assert!(message.contains(name) && message.contains("\"6m\""), "{message}");
        }
    }

    #[test]
    fn two_spellings_of_a_name_must_agree() {
        let policy = |other| Policy::of_class(&class(&[("onDelete", "delete"), ("ondelete", other)]));
        assert_eq!(policy("Delete"), Ok(Policy::Delete));
        assert!(policy("retain").is_err());
    }

    #[test]
    fn a_gid_range_must_make_sense() {
        assert!(Parameters::parse(&class(&[("gidMin", "5")])).is_err());
        assert!(Parameters::parse(&class(&[("gidMin", "5"), ("gidMax", "4")])).is_err());
        assert!(Parameters::parse(&class(&[("gidMin", "5"), ("gidMax", "6"), ("gid", "7")])).is_err());
    }

    #[test]
    fn an_unknown_parameter_names_the_nearest() {
        let warnings = class_warnings(&class(&[("archiveOnDelte", "false"), ("uid", "1")]));
        assert!(matches!(&warnings[..], [only] if only.ends_with("archiveOnDelete")), "{warnings:?}");
    }
}
