//! What a claim and its class ask for, or why that cannot be served.

use super::{
    address::Address,
    archive::means_restore,
    identity::Identity,
    names::{self, PREFIX, RESTORE_FROM},
    objects::{ClaimRef, Class, Offer, Request},
    obstacle::{Obstacle, refuse, wait},
    parameters::{Parameters, look_up, unknown_names},
    path::{ExportPath, MAX_PATH_BYTES, PathError},
    pattern::Pattern,
    permissions::Permissions,
    record::{Filling, Record, State, VERSION},
    text::quoted,
    values::clean,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Empty,
    /// A copy of this claim of the same namespace.
    Clone(String),
    /// The archive of this claim or PV.
    Restore(String),
    /// The archive of the claim's own name, if there is one.
    RestoreIfArchived,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub claim: ClaimRef,
    pub pv: String,
    pub path: ExportPath,
    pub has_default_path: bool,
    pub content: Content,
    pub parameters: Parameters,
    /// From the claim's annotations alone.
    pub asked: Permissions,
    pub warnings: Vec<String>,
}

fn refuse_unsupported(request: &Request) -> Result<(), Obstacle> {
    let (field, instead) = if request.block {
        ("volumeMode: Block", "with volumeMode: Filesystem, or in a class of block storage")
    } else if request.has_selector {
        ("a selector", "without it, or create a PV that matches it")
    } else if request.has_attributes_class {
        ("a volumeAttributesClassName", "without it, or in a class of a CSI driver")
    } else {
        return Ok(());
    };
    refuse(format!("a claim with {field} cannot be given an NFS directory. Make the claim again {instead}"))
}

/// Warnings of annotations that look like ours and are not. One that was meant to restore must not give an empty volume.
fn unknown_annotations(request: &Request) -> Result<Vec<String>, Obstacle> {
    let mut warnings = Vec::new();
    for key in request.annotations.keys().filter(|key| !key.eq_ignore_ascii_case(RESTORE_FROM)) {
        let shown = quoted(key);
        if means_restore(key) {
            return refuse(format!("the annotation {shown} is unknown. Change it to {RESTORE_FROM}, or remove it"));
        }
        if key.starts_with(PREFIX) {
            warnings.push(format!("the annotation {shown} has no effect on a claim, which takes only {RESTORE_FROM} and k8s-sigs.io/nfs-directory-mode, -uid and -gid"));
        }
    }
    Ok(warnings)
}

fn content(claim: &ClaimRef, request: &Request, parameters: &Parameters) -> Result<Content, Obstacle> {
    let restore = look_up(&request.annotations, RESTORE_FROM).map(|name| clean(name).to_ascii_lowercase());
    let Some(source) = &request.source else {
        let unasked = if parameters.auto_restore { Content::RestoreIfArchived } else { Content::Empty };
        return Ok(restore.map_or(unasked, Content::Restore));
    };
    match (source.group.as_str(), source.kind.as_str()) {
        _ if restore.is_some() => refuse(format!("the claim has both a dataSource and {RESTORE_FROM}: remove one")),
        ("", "PersistentVolumeClaim")
            if source.namespace.as_deref().is_some_and(|other| *other != *claim.namespace) =>
        {
            refuse("the dataSourceRef names another namespace. Make the claim in the namespace of its source")
        }
        ("", "PersistentVolumeClaim") => Ok(Content::Clone(source.name.clone())),
        ("snapshot.storage.k8s.io", "VolumeSnapshot") => refuse(format!(
            "a dataSource of kind VolumeSnapshot needs a CSI driver. Make the claim again with a \
             PersistentVolumeClaim as its dataSource, or with the annotation {RESTORE_FROM}"
        )),
        (_, kind) => wait(format!(
            "waiting for the populator of kind {} that dataSourceRef names. If nothing happens, check that it is installed",
            quoted(kind)
        )),
    }
}

/// The pattern's path, or `None` for the default name.
fn patterned(
    pattern: &Pattern,
    claim: &ClaimRef,
    request: &Request,
    pv: &str,
    warnings: &mut Vec<String>,
) -> Result<Option<ExportPath>, Obstacle> {
    let rendered = pattern.render(claim, request, pv);
    let outcome = if rendered.every_variable_empty { "the directory has the default name" } else { "it is left out" };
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
    let cause = match parsed {
        Ok(path) if path.is_root() && pattern.has_variable() => "it is the export's root".to_owned(),
        Ok(path) => return Ok(Some(path)),
        Err(cause) => cause.to_string(),
    };
    refuse(format!(
        "pathPattern gives the path {}, which is refused because {cause}. Change the name, label or annotation that it comes from",
        quoted(&rendered.text)
    ))
}

impl Order {
    /// `None` while the claim waits for its first pod, which Kubernetes explains itself.
    pub fn place(
        claim: &ClaimRef,
        request: &Request,
        class: &Class,
        address: &Address,
    ) -> Result<Option<Self>, Obstacle> {
        refuse_unsupported(request)?;
        if class.waits_for_consumer && !request.node_selected {
            return Ok(None);
        }
        let parameters = Parameters::parse(class)?;
        let content = content(claim, request, &parameters)?;
        let pv = names::volume_name(&claim.uid);
        let mut warnings = [unknown_names(class), unknown_annotations(request)?].concat();
        let custom = parameters.pattern.as_ref().map(|pattern| patterned(pattern, claim, request, &pv, &mut warnings));
        let custom = custom.transpose()?.flatten();
        let has_default_path = custom.is_none();
        let path = custom.unwrap_or_else(|| names::default_path(&claim.namespace, &claim.name, &pv));
        let whole = address.server_path(&path);
        if whole.len() > MAX_PATH_BYTES {
            return refuse(format!(
                "the path {} is refused because {}. Shorten it",
                quoted(&whole),
                PathError::LongPath
            ));
        }
        let asked = Permissions::of_claim(request, &parameters)?;
        Ok(Some(Self { claim: claim.clone(), pv, path, has_default_path, content, parameters, asked, warnings }))
    }

    /// An empty volume with the default name and no group of its own, which depends on no other volume.
    pub fn is_plain(&self) -> bool {
        self.has_default_path && self.content == Content::Empty && self.parameters.gid_range.is_none()
    }

    /// Whether an earlier attempt was at the same thing. `archive` is the one to restore now.
    pub fn continues(&self, earlier: &Record, archive: Option<&Record>) -> bool {
        earlier.path == self.path
            && match &earlier.filling {
                Some(Filling::Restoring { archive: begun, .. }) => archive == Some(begun),
                Some(_) => matches!(self.content, Content::Clone(_)),
                None => true,
            }
    }

    /// The volume's first record, still without time, proof, group or filling.
    pub fn record(&self, request: &Request, class: &Class, identity: &Identity) -> Record {
        let offer = Offer {
            class: class.name.as_str().into(),
            size: request.size.as_str().into(),
            access_modes: request.access_modes.as_slice().into(),
            mount_options: class.mount_options.as_slice().into(),
            reclaim_policy: class.reclaim_policy,
            on_delete: Some(self.parameters.policy.to_string().into()),
            gid: None,
        };
        Record {
            version: VERSION,
            provisioner: class.provisioner.as_str().into(),
            cluster: identity.cluster.clone(),
            pv: self.pv.as_str().into(),
            claim: Some(self.claim.clone().into()),
            offer: offer.into(),
            path: self.path.clone(),
            state: State::Creating,
            ..Record::default()
        }
    }

    /// Whether the path may meet another namespace's: a fixed pattern is shared on purpose.
    pub fn may_share(&self) -> bool {
        self.parameters.allow_sharing || self.parameters.pattern.as_ref().is_some_and(|pattern| !pattern.has_variable())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{PV, order, request, try_order},
        objects::DataSource,
    };

    #[test]
    fn a_missing_annotation_is_empty_text_with_a_warning() {
        let partly = order("${.PVC.namespace}/${.PVC.annotations.dir}");
        assert_eq!((partly.path.as_str(), partly.warnings.len()), ("app", 1));
        assert_eq!(order("fixed/${.PVC.annotations.dir}").path.to_string(), format!("app-data-{PV}"));
    }

    #[test]
    fn only_a_fixed_pattern_hands_out_the_root() {
        assert!(order("./").path.is_root());
        for value in ["/", ".", "../other", "a\nb", ".nfs-provisioner"] {
            let refused = try_order("${.PVC.annotations.dir}", &request(&[("dir", value)])).unwrap_err();
            assert!(refused.to_string().contains(&quoted(value)), "{refused}");
        }
    }

    #[test]
    fn a_claim_with_a_source_is_never_served_empty() {
        let from = |group: &str, kind: &str| {
            let source = DataSource { group: group.into(), kind: kind.into(), name: "old".into(), namespace: None };
            try_order("", &Request { source: Some(source), ..request(&[]) }).map(|order| order.content)
        };
        assert_eq!(from("", "PersistentVolumeClaim"), Ok(Content::Clone("old".into())));
        assert!(matches!(from("snapshot.storage.k8s.io", "VolumeSnapshot"), Err(Obstacle::Refused(_))));
        assert!(matches!(from("example.com", "Filler"), Err(Obstacle::Waiting(_))));
    }
}
