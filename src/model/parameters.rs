//! A StorageClass's parameters, and the annotations that override them.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use super::{
    names::PREFIX,
    objects::Class,
    obstacle::{Obstacle, Unreadable, refuse},
    pattern::Pattern,
    permissions::Permissions,
    policy::Policy,
    text::quoted,
    values::{self, Expected, clean},
};

const PATH_PATTERN: &str = "pathPattern";
/// The parameters that an annotation can override.
const ADJUSTABLE: [&str; 12] = [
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
];

#[derive(Clone, Debug, PartialEq)]
pub struct Parameters {
    pub pattern: Option<Pattern>,
    pub policy: Policy,
    pub allow_sharing: bool,
    pub permissions: Permissions,
    pub allow_claim_permissions: bool,
    pub gid_range: Option<RangeInclusive<u32>>,
    pub auto_restore: bool,
}

/// The values of a key in any letter case, that of its exact spelling first. An empty value is unset.
fn spellings<'a>(map: &'a BTreeMap<String, String>, key: &str) -> impl Iterator<Item = &'a str> {
    let others = map.iter().filter(move |(found, _)| *found != key && found.trim().eq_ignore_ascii_case(key));
    let values = map.get(key).into_iter().chain(others.map(|(_, value)| value));
    values.map(String::as_str).filter(|value| !clean(value).is_empty())
}

pub fn look_up<'a>(map: &'a BTreeMap<String, String>, key: &str) -> Option<&'a str> {
    spellings(map, key).next()
}

pub fn read<T>(class: &Class, name: &str, parse: fn(&str) -> Result<T, Expected>) -> Result<Option<T>, Unreadable> {
    let annotation = format!("{PREFIX}{name}");
    let (kind, key, map) = match look_up(&class.annotations, &annotation) {
        Some(_) => ("annotation", annotation.as_str(), &class.annotations),
        None => ("parameter", name, &class.parameters),
    };
    let Some(value) = look_up(map, key) else { return Ok(None) };
    let is_agreed = spellings(map, key).all(|other| clean(other).eq_ignore_ascii_case(clean(value)));
    let parsed = if is_agreed { parse(value) } else { Err("given once, and its name is also there in other letters") };
    parsed.map(Some).map_err(|expected| Unreadable {
        setting: format!("the {kind} {key} of class {} (set its annotation {annotation} to correct it)", class.name),
        value: value.to_owned(),
        expected,
    })
}

/// `None` is forever.
pub fn retention(class: &Class) -> Result<Option<Duration>, Unreadable> {
    Ok(read(class, "archiveRetention", values::retention)?.flatten())
}

pub fn measures_usage(class: &Class) -> Result<bool, Unreadable> {
    Ok(read(class, "measureUsage", values::boolean)?.unwrap_or(true))
}

fn gid_range(class: &Class, permissions: Permissions) -> Result<Option<RangeInclusive<u32>>, Obstacle> {
    let name = &class.name;
    match (read(class, "gidMin", values::id)?, read(class, "gidMax", values::id)?) {
        (None, None) => Ok(None),
        _ if permissions.gid.is_some() || permissions.mode.is_some_and(|mode| mode != 0o2770) => refuse(format!(
            "class {name} has gidMin and gidMax, which set group and mode: remove gid and mountPermissions"
        )),
        (Some(min), Some(max)) if 0 < min && min <= max => Ok(Some(min..=max)),
        _ => refuse(format!("class {name} needs both gidMin and gidMax, with gidMin from 1 up to gidMax")),
    }
}

impl Parameters {
    pub fn parse(class: &Class) -> Result<Self, Obstacle> {
        let pattern = look_up(&class.parameters, PATH_PATTERN).map(Pattern::parse).transpose().map_err(|cause| {
            Obstacle::Refused(format!("in the pathPattern of class {}, {cause}. Make the class again", class.name))
        })?;
        let permissions = Permissions {
            mode: read(class, "mountPermissions", values::mode)?,
            uid: read(class, "uid", values::id)?,
            gid: read(class, "gid", values::id)?,
        };
        // These are used later, but a mistake in them must show before there is data to lose.
        read(class, "archiveOnDelete", values::boolean)?;
        retention(class)?;
        measures_usage(class)?;
        Ok(Self {
            pattern,
            policy: Policy::of_class(class)?,
            allow_sharing: read(class, "allowSharing", values::boolean)?.unwrap_or(false),
            permissions,
            allow_claim_permissions: read(class, "allowClaimPermissions", values::boolean)?.unwrap_or(true),
            gid_range: gid_range(class, permissions)?,
            auto_restore: read(class, "autoRestore", values::boolean)?.unwrap_or(false),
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

/// A warning for each parameter, and each annotation of ours, whose name is not a known one.
pub fn unknown_names(class: &Class) -> Vec<String> {
    let all = [&ADJUSTABLE[..], &[PATH_PATTERN]].concat();
    let parameters = class.parameters.keys().filter_map(|key| misspelt("parameter", key, &all));
    let ours = class.annotations.keys().filter_map(|key| key.strip_prefix(PREFIX));
    let annotations = ours.filter_map(|key| misspelt("annotation", key, &ADJUSTABLE));
    parameters.chain(annotations).map(|warning| format!("in class {}, {warning}", class.name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{class, map};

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
            let message = Parameters::parse(&class(&[(name, "6m")])).unwrap_err().to_string();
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
        let warnings = unknown_names(&class(&[("archiveOnDelte", "false"), ("uid", "1")]));
        assert!(matches!(&warnings[..], [only] if only.ends_with("archiveOnDelete")), "{warnings:?}");
    }
}
