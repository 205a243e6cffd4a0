//! Bounds the memory that a waiting claim takes. Any tenant can give one a megabyte of labels and annotations.

use std::collections::BTreeMap;

use crate::model::{
    kubernetes::objects::{Class, Request},
    paths::{
        export_path::MAX_PATH_BYTES,
        names::{IGNORE_OWNERS, PREFIX, RESTORE_FROM},
    },
    records::archive::means_restore,
    text::cut,
};

/// A claim whose labels and annotations take no more memory than this keeps them all.
const MAX_BYTES: usize = 4096;
/// What an entry of a map takes beside its text.
const ENTRY_BYTES: usize = 96;
/// Of the annotations that look like ours, for which a claim gets warnings.
const MAX_LOOKALIKES: usize = 4;
const KNOWN: [&str; 5] = [
    RESTORE_FROM,
    IGNORE_OWNERS,
    "k8s-sigs.io/nfs-directory-mode",
    "k8s-sigs.io/nfs-directory-uid",
    "k8s-sigs.io/nfs-directory-gid",
];

/// A value that is too long for a path or a name stays too long, and is refused as before.
pub fn shortened(value: &str) -> String {
    let longest = MAX_PATH_BYTES + size_of::<char>();
    if value.len() <= longest { value.to_owned() } else { cut(value.trim(), longest).to_owned() }
}

fn is_known(key: &str) -> bool {
    KNOWN.iter().any(|known| key.eq_ignore_ascii_case(known))
}

fn kept(map: &BTreeMap<String, String>, wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = (String, String)> {
    map.iter().filter(move |(key, _)| wanted(key)).map(|(key, value)| (key.clone(), shortened(value)))
}

/// The annotations that we read whatever the class is.
fn our_annotations(all: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let exact = kept(all, |key| KNOWN.contains(&key));
    let restoring = kept(all, means_restore).take(MAX_LOOKALIKES);
    let other_case = kept(all, is_known).take(MAX_LOOKALIKES + KNOWN.len());
    let unknown = kept(all, |key| key.starts_with(PREFIX)).take(MAX_LOOKALIKES);
    exact.chain(restoring).chain(other_case).chain(unknown).collect()
}

/// Drops the labels and annotations that only a `pathPattern` could use, if they are many or large.
pub fn abridge(mut request: Request, version: Option<&str>) -> Request {
    request.class = shortened(&request.class);
    request.provisioner = shortened(&request.provisioner);
    if let Some(source) = &mut request.source {
        source.name = shortened(&source.name);
        source.kind = shortened(&source.kind);
    }
    let entries = request.labels.iter().chain(&request.annotations);
    if entries.map(|(key, value)| key.len() + value.len() + ENTRY_BYTES).sum::<usize>() <= MAX_BYTES {
        return request;
    }
    Request { abridged_at: Some(version.unwrap_or_default().into()), ..without_pattern_values(request) }
}

/// Keeps what matters of a claim that no class of ours will serve: whether it asks for an archive.
pub fn without_pattern_values(request: Request) -> Request {
    Request {
        labels: BTreeMap::new(),
        annotations: our_annotations(&request.annotations),
        abridged_at: None,
        ..request
    }
}

/// Whether the class's `pathPattern` may use a variable that has this text.
fn mentions(class: &Class, text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    class.parameters.values().chain(class.annotations.values()).any(|value| value.to_ascii_lowercase().contains(&text))
}

pub fn lacks_values_for(request: &Request, class: &Class) -> bool {
    request.abridged_at.is_some() && (mentions(class, ".labels.") || mentions(class, ".annotations."))
}

/// An abridged request with the labels and annotations of `whole` that the class may use.
pub fn completed(abridged: &Request, whole: &Request, class: &Class) -> Request {
    let mut request = abridged.clone();
    request.labels.extend(kept(&whole.labels, |key| mentions(class, &format!(".labels.{key}"))));
    request.annotations.extend(kept(&whole.annotations, |key| mentions(class, &format!(".annotations.{key}"))));
    request
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{class, request, try_plan};

    #[test]
    fn a_small_claim_keeps_everything() {
        let small = request(&[("dir", "a")]);
        assert_eq!(abridge(small.clone(), Some("1")), small);
    }

    #[test]
    fn a_large_claim_is_planned_as_if_it_were_whole() {
        let pattern = "${.PVC.annotations.dir}";
        let class = class(&[("pathPattern", pattern)]);
        let long = "a/".repeat(MAX_BYTES);
        let padded = format!("{}a", " ".repeat(MAX_BYTES));
        for entry in [
            ("dir", "a"),
            ("dir", &long),
            ("dir", &padded),
            (RESTORE_FROM, "old"),
            (IGNORE_OWNERS, ""),
            ("nfs-provisioner/restoreFrom", "old"),
            ("K8s-sigs.io/nfs-directory-mode", "0750"),
            ("nfs-provisioner/onDelete", "delete"),
        ] {
            let mut whole = request(&[entry]);
            whole.annotations.extend((0..1000).map(|number| (format!("filler-{number}"), String::new())));
            let abridged = abridge(whole.clone(), Some("1"));
            assert!(abridged.annotations.len() <= 1 && lacks_values_for(&abridged, &class));
            let planned = |request: &Request| try_plan(pattern, request).ok();
            assert_eq!(planned(&completed(&abridged, &whole, &class)), planned(&whole), "{}", entry.0);
        }
    }
}
