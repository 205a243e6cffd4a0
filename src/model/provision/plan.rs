//! What a claim and its class ask for, or why that cannot be served.

use std::sync::Arc;

use super::error::PlanError;
use crate::model::{
    csi::{
        disk::{Disk, VolumeMode},
        error::DiskError,
    },
    error::InvalidSetting,
    kubernetes::{
        claim_metadata::Entries,
        identity::Identity,
        objects::{Claim, ClaimRef, Class, Request, ScheduleOverride, VolumeSpec},
        purpose::Purpose,
    },
    paths::{
        export_path::{ExportPath, MAX_PATH_BYTES, PathError},
        exports::{ExportId, Exports},
        names::{
            self, BACKUP_EVERY, IGNORE_OWNERS, PERMISSION_PREFIX, PREFIX, RESTORE_FROM, RESTORE_NOTHING, SNAPSHOT_EVERY,
        },
    },
    records::{
        archive::means_restore,
        record::{DataSource, Origin, Record, State, VERSION},
        uid::Uid,
    },
    settings::{
        lookup::{look_up, switch},
        parameters::{Parameters, class_warnings},
        pattern::Pattern,
        permissions::Permissions,
        values::{self, Expected, clean},
    },
    text::quoted,
};

#[derive(Clone, Debug, PartialEq)]
pub enum InitialData {
    Empty,
    /// A copy of this claim of the same namespace.
    Clone(String),
    /// A copy of the snapshot or the backup with this ID. Nothing tells that ID from an archive's, so a plan starts without it.
    Snapshot(String),
    /// A copy of the snapshot behind this VolumeSnapshot. It becomes `Snapshot` once the cluster has told the ID.
    VolumeSnapshot(String),
    /// The archive of this claim or PV.
    RestoreFrom(String),
    /// The archive of the claim's own name, if there is one.
    UndeleteIfArchived,
}

/// A VolumeSnapshotContent gives its snapshot to a namespace, whichever one the snapshot was taken in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SnapshotGrant {
    pub may_change_mode: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProvisionPlan {
    pub claim: ClaimRef,
    pub pv: String,
    pub path: ExportPath,
    pub has_default_path: bool,
    /// The path that the older provisioner would have given the claim, if it reads the pattern otherwise.
    pub incumbents_path: Option<ExportPath>,
    pub content: InitialData,
    /// Set if the snapshot comes from a VolumeSnapshot.
    pub grant: Option<SnapshotGrant>,
    pub disk: Option<Disk>,
    pub parameters: Parameters,
    /// From the claim's annotations alone.
    pub asked: Permissions,
    pub ignores_owners: bool,
    /// Only the cluster can tell, so a plan starts without it. It stays absent if we may not read it.
    pub namespace_uid: Option<Uid>,
    /// The PV behind its data source, once that is known.
    pub copied_from: Option<Arc<str>>,
    /// The lineage of backups that it continues, once that is known.
    pub lineage: Option<Arc<str>>,
    /// Rule 26: it asks for no data, and is not to bind empty if its name has a backup.
    pub may_have_backup: bool,
    pub warnings: Vec<String>,
}

fn refuse_unsupported(request: &Request) -> Result<(), PlanError> {
    if request.has_selector {
        return Err(PlanError::Selector);
    }
    if request.has_attributes_class { Err(PlanError::AttributesClass) } else { Ok(()) }
}

fn disk(request: &Request, parameters: &Parameters, asked: Permissions) -> Result<Option<Disk>, DiskError> {
    if !parameters.makes_disks {
        return if request.block { Err(DiskError::BlockOnDirectory(request.class.clone())) } else { Ok(None) };
    }
    if let Some(mode) = request.access_modes.iter().find(|mode| mode.ends_with("Many")) {
        return Err(DiskError::ManyNodes(mode.clone()));
    }
    let volume_mode = if request.block { VolumeMode::Block } else { VolumeMode::Filesystem };
    Ok(Some(Disk { volume_mode, thin: parameters.thin, owner: asked.or(parameters.permissions).to_apply() }))
}

/// Warnings of annotations that look like ours and are not. One that was meant to restore must not give an empty volume.
fn unknown_annotations(request: &Request) -> Result<Vec<String>, PlanError> {
    let unreadable = switch(&request.annotations, IGNORE_OWNERS).err();
    let mut warnings = Vec::from_iter(unreadable.map(|cause| format!("{cause}, so it counts as false")));
    let is_known = |key: &&String| {
        [RESTORE_FROM, SNAPSHOT_EVERY, BACKUP_EVERY, IGNORE_OWNERS].iter().any(|known| key.eq_ignore_ascii_case(known))
    };
    for key in request.annotations.keys().filter(|key| !is_known(key)) {
        let shown = quoted(key);
        if means_restore(key) {
            return Err(PlanError::MistypedRestore(key.clone()));
        }
        if key.starts_with(PREFIX) {
            warnings.push(format!("the annotation {shown} has no effect on a claim, which takes only {RESTORE_FROM}, {SNAPSHOT_EVERY}, {BACKUP_EVERY}, {IGNORE_OWNERS} and k8s-sigs.io/nfs-directory-mode, -uid and -gid"));
        }
    }
    Ok(warnings)
}

fn content(claim: &ClaimRef, request: &Request, parameters: &Parameters) -> Result<InitialData, PlanError> {
    let restore = look_up(&request.annotations, RESTORE_FROM).map(|name| clean(name).to_ascii_lowercase());
    // A tool may copy the annotation from the real claim, whose data it brings itself.
    let restore = restore.filter(|_| !request.purpose.is_stand_in);
    let wants_nothing = restore.as_deref() == Some(RESTORE_NOTHING);
    let restore = restore.filter(|_| !wants_nothing);
    let Some(source) = &request.source else {
        let unasked = if parameters.auto_restore && !wants_nothing {
            InitialData::UndeleteIfArchived
        } else {
            InitialData::Empty
        };
        return Ok(restore.map_or(unasked, InitialData::RestoreFrom));
    };
    match (source.group.as_str(), source.kind.as_str()) {
        _ if restore.is_some() => Err(PlanError::TwoSources),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
            if source.namespace.as_deref().is_some_and(|other| *other != *claim.namespace) =>
        {
            Err(PlanError::OtherNamespace)
        }
        ("", "PersistentVolumeClaim") => Ok(InitialData::Clone(source.name.clone())),
        ("snapshot.storage.k8s.io", "VolumeSnapshot") => Ok(InitialData::VolumeSnapshot(source.name.clone())),
        (_, kind) => Err(PlanError::Populator(kind.to_owned())),
    }
}

/// The pattern's path, or `None` for the default name.
fn patterned(
    pattern: &Pattern,
    claim: &ClaimRef,
    request: &Request,
    pv: &str,
    warnings: &mut Vec<String>,
) -> Result<Option<ExportPath>, PlanError> {
    let rendered = pattern.render(claim, request, pv);
    let outcome = if rendered.every_variable_empty {
        "the directory has the default name"
    } else {
        "that part of the path is left out"
    };
    warnings.extend(
        rendered.missing.iter().map(|key| format!("the claim lacks the {key} that pathPattern uses, so {outcome}")),
    );
    if rendered.every_variable_empty || rendered.text == format!("{}-{}-{pv}", claim.namespace, claim.name) {
        return Ok(None);
    }
    let parsed = if rendered.text.contains(char::is_control) {
        Err(PathError::Control)
    } else {
        ExportPath::parse(&rendered.text)
    };
    match parsed {
        Ok(path) if path.is_root() && pattern.has_variable() => Err(PlanError::PatternRoot(rendered.text)),
        Ok(path) => Ok(Some(path)),
        Err(cause) => Err(PlanError::PatternPath { path: rendered.text, cause }),
    }
}

/// The owner and mode that a claim's annotations ask for, if its class lets it ask.
pub fn asked_permissions(request: &Request, parameters: &Parameters) -> Result<Permissions, PlanError> {
    let read = |suffix: &str, parse: fn(&str) -> Result<u32, Expected>| {
        let key = format!("{PERMISSION_PREFIX}{suffix}");
        let Some(value) = look_up(&request.annotations, &key) else { return Ok(None) };
        let setting = format!("the claim's annotation {key}");
        let class = request.class.clone();
        if parameters.gid_range.is_some() {
            return Err(PlanError::PermissionsWithGidRange { class, setting });
        }
        if !parameters.allow_claim_permissions {
            return Err(PlanError::PermissionsForbidden { class, setting });
        }
        Ok(Some(parse(value).map_err(|expected| InvalidSetting { setting, value: value.to_owned(), expected })?))
    };
    Ok(Permissions { mode: read("mode", values::mode)?, uid: read("uid", values::id)?, gid: read("gid", values::id)? })
}

/// A stand-in's request, with the owner and mode that the `real` claim asks for. Populators do not pass those on.
pub fn on_behalf_of(real: &Claim, request: &Request) -> Request {
    let is_of_its_class = real.request.as_ref().is_none_or(|theirs| theirs.class == request.class);
    let kept = real.metadata.as_deref().filter(|_| is_of_its_class).cloned().map(Entries::from).unwrap_or_default();
    let asked = kept.annotations.into_iter().filter(|(key, _)| key.to_ascii_lowercase().starts_with(PERMISSION_PREFIX));
    Request { annotations: asked.chain(request.annotations.clone()).collect(), ..request.clone() }
}

/// Whether a new volume can have this path on this export.
pub fn check_path(exports: &Exports, export: ExportId, path: &ExportPath) -> Result<(), PlanError> {
    let whole = exports.get(export).address.server_path(path);
    match exports.overlapping(export, path) {
        _ if whole.len() > MAX_PATH_BYTES => Err(PlanError::LongPath(whole)),
        Some(other) => Err(PlanError::InOtherExport { path: whole, export: other.to_string() }),
        None => Ok(()),
    }
}

impl ProvisionPlan {
    /// `None` while the claim waits for its first pod, which Kubernetes explains itself.
    pub fn new(
        claim: &ClaimRef,
        request: &Request,
        class: &Class,
        identity: &Identity,
    ) -> Result<Option<Self>, PlanError> {
        refuse_unsupported(request)?;
        let parameters = Parameters::served(class, identity);
        // What no pod can mend is told at once.
        if let Ok(parameters) = &parameters {
            disk(request, parameters, Permissions::default())?;
        }
        if class.waits_for_consumer && !request.node_selected {
            return Ok(None);
        }
        let parameters = parameters?;
        let asked = asked_permissions(request, &parameters)?;
        let content = content(claim, request, &parameters)?;
        if matches!(content, InitialData::VolumeSnapshot(_)) && identity.driver.is_none() {
            return Err(PlanError::VolumeSnapshot);
        }
        let pv = names::volume_name(&claim.uid);
        let mut warnings = [class_warnings(class), unknown_annotations(request)?].concat();
        // Rule 8: all stand-ins of one tool may render one path, and their PVs then pass to several namespaces.
        let pattern = parameters.pattern.as_ref().filter(|_| !request.purpose.is_stand_in);
        let custom = pattern.map(|pattern| patterned(pattern, claim, request, &pv, &mut warnings));
        let custom = custom.transpose()?.flatten();
        let has_default_path = custom.is_none() && parameters.location.path.is_root();
        let path = parameters
            .location
            .path
            .join(&custom.unwrap_or_else(|| names::default_path(&claim.namespace, &claim.name, &pv)));
        check_path(&identity.exports, parameters.location.export, &path)?;
        let incumbents = pattern.and_then(Pattern::as_incumbent);
        let incumbents_path =
            incumbents.and_then(|pattern| ExportPath::parse(&pattern.render(claim, request, &pv).text).ok());
        Ok(Some(Self {
            claim: claim.clone(),
            pv,
            path,
            has_default_path,
            incumbents_path,
            may_have_backup: content == InitialData::UndeleteIfArchived
                && request.purpose == Purpose::default()
                && ScheduleOverride::of(&request.annotations, BACKUP_EVERY) != ScheduleOverride::Never,
            lineage: None,
            content,
            grant: None,
            disk: disk(request, &parameters, asked)?,
            parameters,
            asked,
            namespace_uid: None,
            copied_from: None,
            ignores_owners: switch(&request.annotations, IGNORE_OWNERS) == Ok(true),
            warnings,
        }))
    }

    /// An empty directory with the default name and no group of its own, which depends on no other volume.
    pub fn is_plain(&self) -> bool {
        self.has_default_path
            && self.content == InitialData::Empty
            && self.parameters.gid_range.is_none()
            && self.disk.is_none()
    }

    /// The claim or PV whose archive is asked for.
    pub fn archive_name(&self) -> Option<&str> {
        match &self.content {
            InitialData::RestoreFrom(name) => Some(name),
            InitialData::UndeleteIfArchived => Some(&self.claim.name),
            InitialData::Empty | InitialData::Clone(_) | InitialData::Snapshot(_) | InitialData::VolumeSnapshot(_) => {
                None
            }
        }
    }

    /// The archive to restore, if the record of the claim's own PV name settles that. After a restore of etcd a claim
    /// is Pending again, and its own archive then comes before whatever it asks for.
    pub fn archive_in<'a>(&self, known: &'a Record) -> Option<&'a Record> {
        let is_wanted = |archive: &&Record| {
            *archive.pv == self.pv || self.archive_name().is_some_and(|name| archive.is_named(name))
        };
        if known.state == State::Archived { Some(known) } else { known.undeleting().filter(is_wanted) }
    }

    /// Whether an earlier attempt was at the same thing. `archive` is the one to restore now.
    pub fn continues(&self, earlier: &Record, archive: Option<&Record>) -> bool {
        earlier.path == self.path
            && earlier.spec.disk.is_some() == self.disk.is_some()
            && match earlier.source.as_deref() {
                Some(DataSource::Restoring { archive: begun, .. }) => archive == Some(begun),
                Some(_) => match &self.content {
                    InitialData::Snapshot(id) => earlier.snapshot() == Some(id),
                    other => matches!(other, InitialData::Clone(_)) && earlier.snapshot().is_none(),
                },
                None => true,
            }
    }

    /// The volume's first record, still without time, proof, group or filling.
    pub fn record(&self, request: &Request, class: &Class, identity: &Identity) -> Record {
        let spec = VolumeSpec {
            class: class.name.as_str().into(),
            size: request.size.as_str().into(),
            access_modes: request.access_modes.as_slice().into(),
            mount_options: class.mount_options.as_slice().into(),
            reclaim_policy: class.reclaim_policy,
            on_delete: Some(self.parameters.policy.to_string().into()),
            gid: None,
            driver: identity.is_driver(&class.provisioner).then(|| class.provisioner.as_str().into()),
            disk: self.disk,
            is_scratch: request.purpose.is_scratch,
            is_adopted: false,
        };
        let origin = Origin {
            namespace_uid: self.namespace_uid.clone().unwrap_or_default(),
            copied_from: self.copied_from.clone(),
            lineage: self.lineage.clone(),
            ..Origin::default()
        };
        Record {
            version: VERSION,
            provisioner: class.provisioner.as_str().into(),
            cluster: identity.cluster.clone(),
            pv: self.pv.as_str().into(),
            claim: Some(self.claim.clone().into()),
            origin: origin.unless_empty(),
            spec: spec.into(),
            path: self.path.clone(),
            state: State::Creating,
            ..Record::default()
        }
    }

    /// Rule 23: whether this record is a candidate at all. A stale copy is one only by its ID.
    pub fn may_mean(&self, record: &Record) -> bool {
        !record.is_stale_copy() || self.archive_name().is_some_and(|name| names::is_id(name) && record.id() == name)
    }

    /// Rule 8: whether the claim may get, or hear of, what a record of its namespace's name describes.
    pub fn may_know(&self, record: &Record, identity: &Identity) -> bool {
        self.parameters.auto_restore
            || !record.is_of_earlier_namespace(&identity.cluster, self.namespace_uid.as_ref())
            || self.archive_name().is_some_and(|name| names::is_id(name) && record.id() == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{PV, class, plan, request, try_plan},
        kubernetes::objects::DataSourceRef,
    };

    #[test]
    fn a_class_can_refuse_claim_annotations() {
        let asking = request(&[("k8s-sigs.io/nfs-directory-uid", " 999")]);
        let under = |parameters| asked_permissions(&asking, &Parameters::parse(&class(parameters)).unwrap());
        assert_eq!(under(&[]).unwrap().uid, Some(999));
        assert!(under(&[("allowClaimPermissions", "False")]).is_err());
        assert!(under(&[("gidMin", "1"), ("gidMax", "2")]).is_err());
    }

    #[test]
    fn a_missing_annotation_is_empty_text_with_a_warning() {
        let partly = plan("${.PVC.namespace}/${.PVC.annotations.dir}");
        assert_eq!((partly.path.as_str(), partly.warnings.len()), ("app", 1));
        assert_eq!(plan("fixed/${.PVC.annotations.dir}").path.to_string(), format!("app-data-{PV}"));
    }

    #[test]
    fn only_a_fixed_pattern_hands_out_the_root() {
        assert!(plan("./").path.is_root());
        for value in ["/", ".", "../other", "a\nb", ".nfs-provisioner"] {
            let refused = try_plan("${.PVC.annotations.dir}", &request(&[("dir", value)])).unwrap_err();
            assert!(refused.to_string().contains(&quoted(value)), "{refused}");
        }
    }

    #[test]
    fn a_claim_with_a_source_is_never_served_empty() {
        let from = |group: &str, kind: &str| {
            let source = DataSourceRef { group: group.into(), kind: kind.into(), name: "old".into(), namespace: None };
            try_plan("", &Request { source: Some(source), ..request(&[]) }).map(|plan| plan.content)
        };
        assert_eq!(from("", "PersistentVolumeClaim"), Ok(InitialData::Clone("old".into())));
        assert_eq!(from("snapshot.storage.k8s.io", "VolumeSnapshot"), Ok(InitialData::VolumeSnapshot("old".into())));
        assert!(matches!(from("example.com", "Filler"), Err(PlanError::Populator(_))));
    }

    #[test]
    fn ignore_owners_is_on_by_its_presence_and_off_if_unreadable() {
        for (value, is_on, warnings) in [("", true, 0), (" Yes", true, 0), ("off", false, 0), ("maybe", false, 1)] {
            let plan = try_plan("", &request(&[("nfs-provisioner/Ignore-Owners", value)])).unwrap();
            assert_eq!((plan.ignores_owners, plan.warnings.len()), (is_on, warnings), "{value}");
        }
        assert!(!plan("").ignores_owners);
    }
}
