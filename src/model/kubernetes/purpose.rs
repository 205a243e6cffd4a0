//! Claims that a tool or Kubernetes makes for a job, as their names and owners show.

use uuid::Uuid;

/// Populators and CDI put one of these, and then the UID of the real claim or of its DataVolume, in a name.
const STAND_IN_MARKS: [&str; 4] = ["prime-", "cdi-tmp-", "tmp-pvc-", "tmp-source-pvc-"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Purpose {
    /// It does a job for another claim, which may then get its PV. So its own name and namespace say nothing.
    pub is_stand_in: bool,
    /// Its data is meant to go with it: a generic ephemeral volume, or a copy that a backup tool only reads.
    pub is_scratch: bool,
}

#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub is_controller: bool,
}

impl Owner<'_> {
    fn is(&self, group: &str, kind: &str) -> bool {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group) == group && self.kind == kind
    }

    /// A StatefulSet that is scaled down also gives claims to a pod, but their names end with the pod's.
    fn has_ephemeral(&self, claim: &str) -> bool {
        self.is("", "Pod")
            && self.is_controller
            && claim.strip_prefix(self.name).is_some_and(|rest| rest.starts_with('-'))
    }
}

/// The UID of the claim that a claim of this name stands in for.
pub fn stands_in_for(claim: &str) -> Option<&str> {
    let after_marks = STAND_IN_MARKS.iter().filter_map(|mark| claim.split_once(mark));
    after_marks.filter_map(|(_, rest)| rest.get(..36)).find(|uid| Uuid::try_parse(uid).is_ok())
}

impl Purpose {
    pub fn of(claim: &str, owners: &[Owner], is_copy: bool) -> Self {
        let has = |group, kind| owners.iter().any(|owner| owner.is(group, kind));
        let is_uploaded = has("velero.io", "DataUpload");
        Self {
            is_stand_in: stands_in_for(claim).is_some() || is_uploaded || has("velero.io", "DataDownload"),
            is_scratch: owners.iter().any(|owner| owner.has_ephemeral(claim))
                || (is_copy && (is_uploaded || has("volsync.backube", "ReplicationSource"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::CLUSTER as UID;

    #[test]
    fn a_name_stands_in_only_with_a_whole_uid() {
        for name in
            ["prime-UID", "vs-prime-UID", "prime-UID-scratch", "cdi-tmp-UID", "tmp-pvc-UID", "tmp-source-pvc-UID"]
        {
            assert_eq!(stands_in_for(&name.replace("UID", UID)), Some(UID), "{name}");
        }
        for name in ["prime-video", &format!("prime-{}", &UID[1..]), &format!("data-{UID}")] {
            assert_eq!(stands_in_for(name), None, "{name}");
        }
    }

    #[test]
    fn only_what_is_made_to_be_thrown_away_is_scratch() {
        let cases = [
            // claim, its owner's API and kind, it is a copy, stand-in, scratch
            ("web-0-cache", "v1", "Pod", false, false, true),
            ("data-web-0", "v1", "Pod", true, false, false),
            ("web-01", "v1", "Pod", false, false, false),
            ("web-0-cache", "example.com/v1", "Pod", false, false, false),
            ("src", "volsync.backube/v1alpha1", "ReplicationSource", true, false, true),
            ("cache", "volsync.backube/v1alpha1", "ReplicationSource", false, false, false),
            ("dest", "volsync.backube/v1alpha1", "ReplicationDestination", true, false, false),
            ("backup", "velero.io/v2alpha1", "DataUpload", true, true, true),
            ("restore", "velero.io/v2alpha1", "DataDownload", false, true, false),
        ];
        for (claim, api_version, kind, is_copy, is_stand_in, is_scratch) in cases {
            let owner = Owner { api_version, kind, name: "web-0", is_controller: true };
            assert_eq!(Purpose::of(claim, &[owner], is_copy), Purpose { is_stand_in, is_scratch }, "{claim} of {kind}");
        }
    }
}
