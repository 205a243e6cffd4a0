//! The labels and annotations of a claim that its record keeps, so that `recover` can give them back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Leaves room for the rest of a record, and bounds what a tenant can make us remember.
const MAX_BYTES: usize = 4096;
/// Kubernetes and kubectl set these again by themselves.
const NOT_KEPT: [&str; 4] =
    ["pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/", "kubectl.kubernetes.io/"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entries {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// Held as JSON text, which takes a fraction of the memory of two maps.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Entries", into = "Entries")]
pub struct ClaimMetadata(Box<str>);

impl From<Entries> for ClaimMetadata {
    fn from(entries: Entries) -> Self {
        Self(serde_json::to_string(&entries).unwrap_or_default().into())
    }
}

impl From<ClaimMetadata> for Entries {
    fn from(metadata: ClaimMetadata) -> Self {
        serde_json::from_str(&metadata.0).unwrap_or_default()
    }
}

/// As many entries as fit into `room` bytes of JSON, starting with the shortest.
fn shortest<'a>(entries: impl Iterator<Item = (&'a String, &'a String)>, room: &mut usize) -> BTreeMap<String, String> {
    let size = |entry: &(&String, &String)| serde_json::to_string(entry).map_or(usize::MAX, |text| text.len());
    let mut entries: Vec<_> = entries.filter(|(_, value)| value.len() <= MAX_BYTES).collect();
    entries.sort_by_cached_key(size);
    let fitting =
        entries.into_iter().take_while(|entry| room.checked_sub(size(entry)).map(|left| *room = left).is_some());
    fitting.map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl ClaimMetadata {
    /// Absent if there is nothing to keep. Labels come first, since other objects select by them.
    pub fn of(labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>) -> Option<Self> {
        let mut room = MAX_BYTES;
        let labels = shortest(labels.iter(), &mut room);
        let own = annotations.iter().filter(|(key, _)| !NOT_KEPT.iter().any(|prefix| key.starts_with(prefix)));
        let entries = Entries { labels, annotations: shortest(own, &mut room) };
        (entries != Entries::default()).then(|| entries.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::map;

    #[test]
    fn kubernetes_own_annotations_and_what_does_not_fit_are_left_out() {
        let system = ("pv.kubernetes.io/bind-completed", "yes");
        assert_eq!(ClaimMetadata::of(&map(&[]), &map(&[system])), None);

        // Each of these characters takes six bytes in JSON.
        let large = "\u{1}".repeat(MAX_BYTES / 2);
        let kept = ClaimMetadata::of(&map(&[("app", "db")]), &map(&[system, ("large", &large), ("team", "a")]));
        let expected = Entries { labels: map(&[("app", "db")]), annotations: map(&[("team", "a")]) };
        assert_eq!(kept.map(Entries::from), Some(expected));
    }
}
