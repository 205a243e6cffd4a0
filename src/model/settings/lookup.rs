//! Finds a setting among parameters or annotations, in any letter case.

use std::collections::BTreeMap;

use super::values::{self, Expected, clean};
use crate::model::{
    error::InvalidSetting,
    kubernetes::objects::{Class, ScheduleOverride},
    paths::names::PREFIX,
};

/// The values of a key in any letter case, that of its exact spelling first. An empty value is unset.
fn spellings<'a>(map: &'a BTreeMap<String, String>, key: &str) -> impl Iterator<Item = &'a str> {
    let others = map.iter().filter(move |(found, _)| *found != key && found.trim().eq_ignore_ascii_case(key));
    let values = map.get(key).into_iter().chain(others.map(|(_, value)| value));
    values.map(String::as_str).filter(|value| !clean(value).is_empty())
}

pub fn look_up<'a>(map: &'a BTreeMap<String, String>, key: &str) -> Option<&'a str> {
    spellings(map, key).next()
}

/// A claim's annotation that turns something on, also by being there with no value.
pub fn switch(annotations: &BTreeMap<String, String>, key: &str) -> Result<bool, InvalidSetting> {
    match look_up(annotations, key) {
        Some(value) => {
            Ok(values::optional(&format!("the claim's annotation {key}"), value, values::boolean)? == Some(true))
        }
        None => Ok(annotations.keys().any(|found| found.eq_ignore_ascii_case(key))),
    }
}

pub fn read<T>(class: &Class, name: &str, parse: fn(&str) -> Result<T, Expected>) -> Result<Option<T>, InvalidSetting> {
    let annotation = format!("{PREFIX}{name}");
    let (kind, key, map) = match look_up(&class.annotations, &annotation) {
        Some(_) => ("annotation", annotation.as_str(), &class.annotations),
        None => ("parameter", name, &class.parameters),
    };
    let Some(value) = look_up(map, key) else { return Ok(None) };
    let is_agreed = spellings(map, key).all(|other| clean(other).eq_ignore_ascii_case(clean(value)));
    let parsed = if is_agreed {
        parse(value)
    } else {
        Err("given once, and its name is also there in other letters (upper or lower case)")
    };
    parsed.map(Some).map_err(|expected| InvalidSetting {
        setting: format!("the {kind} {key} of class {} (set its annotation {annotation} to correct it)", class.name),
        value: value.to_owned(),
        expected,
    })
}

impl ScheduleOverride {
    pub fn of(annotations: &BTreeMap<String, String>, key: &str) -> Self {
        match look_up(annotations, key).map(values::interval) {
            None => Self::AsItsClass,
            Some(Ok(None)) => Self::Never,
            Some(_) => Self::Ignored,
        }
    }
}
