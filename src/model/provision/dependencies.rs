//! Which other volumes can stand in a Pending claim's way.

use compact_str::CompactString;

use super::plan::ProvisionPlan;
use crate::model::{
    kubernetes::objects::{ClaimRef, Volume},
    paths::export_path::ExportPath,
    records::record::Record,
};

pub struct Dependencies {
    path: ExportPath,
    namespace: CompactString,
    archive_name: Option<Box<str>>,
    needs_gid: bool,
}

/// A volume that has been released, reclaimed or forgotten.
pub struct ChangedVolume<'a> {
    pv: &'a str,
    claim: Option<&'a ClaimRef>,
    paths: Vec<&'a ExportPath>,
    has_gid: bool,
}

impl<'a> From<&'a Volume> for ChangedVolume<'a> {
    fn from(volume: &'a Volume) -> Self {
        Self {
            pv: &volume.name,
            claim: volume.claim.as_deref(),
            paths: volume.holds.iter().map(|held| &held.path).collect(),
            has_gid: volume.spec.gid.is_some(),
        }
    }
}

impl<'a> From<&'a Record> for ChangedVolume<'a> {
    fn from(record: &'a Record) -> Self {
        Self {
            pv: &record.pv,
            claim: record.claim.as_deref(),
            paths: vec![&record.path],
            has_gid: record.spec.gid.is_some(),
        }
    }
}

impl Dependencies {
    pub fn of(plan: &ProvisionPlan) -> Self {
        Self {
            path: plan.path.folded(),
            namespace: plan.claim.namespace.clone(),
            archive_name: plan.archive_name().map(Into::into),
            needs_gid: plan.parameters.gid_range.is_some(),
        }
    }

    pub fn include(&self, volume: &ChangedVolume) -> bool {
        let claim = volume.claim.filter(|claim| claim.namespace == self.namespace);
        let is_named = |name: &str| claim.is_some_and(|claim| *claim.name == *name || volume.pv == name);
        (self.needs_gid && volume.has_gid)
            || self.archive_name.as_deref().is_some_and(is_named)
            || volume.paths.iter().any(|path| path.may_overlap(&self.path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{PV, record, request, try_plan};

    #[test]
    fn a_claim_depends_on_volumes_near_its_path_and_on_the_archive_that_it_names() {
        let depends = |restore_from: &str, at: &str| {
            let plan = try_plan("team/db", &request(&[("nfs-provisioner/restore-from", restore_from)])).unwrap();
            Dependencies::of(&plan).include(&(&record(at)).into())
        };
        assert!(depends("typo", "Team") && depends("data", "elsewhere") && depends(PV, "elsewhere"));
        assert!(!depends("typo", "elsewhere"));
    }
}
