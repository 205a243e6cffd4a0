//! The quota agent, and the volumes whose size is not a limit or is nearly reached.

use crate::{
    doctor::{
        facts::{Facts, InstallFacts, LimitFacts, Storage},
        finding::{Report, explained},
    },
    model::{
        kubernetes::objects::Volume, quota::unfit::root_is_not_limited, settings::parameters::enforces_size,
        text::counted,
    },
};

pub fn check(facts: &Facts, storage: &Storage, examined: &InstallFacts, report: &mut Report) {
    let Some(export) = &examined.export else { return };
    let Some(LimitFacts { agent_trouble, spares_root, enforced, unenforced, nearly_full }) = &export.limits else {
        return;
    };
    let identity = &examined.install.identity;
    let focus = facts.focus.as_deref();
    let matters = |name: &str| focus.is_none() || storage.followed(focus).any(|claim| claim.request.class == name);
    let mut classes = storage.classes.iter().filter(|class| identity.owns_class(class) && matters(&class.name));
    if enforced.is_empty() && !classes.any(|class| enforces_size(class) == Ok(Some(true))) {
        return;
    }
    let object = format!("export {}", identity.address);
    report
        .notes
        .push(format!("On the {object}, {} a size limit.", counted(enforced.len(), "volume has", "volumes have")));
    report.findings.extend(agent_trouble.clone().map(|trouble| explained("quota-agent", &object, trouble, "")));
    if *spares_root && export.anonymous.is_none() {
        report.add(explained("root-not-limited", &object, root_is_not_limited(), "").softened());
    }
    let claim_of = |pv: &str| {
        let at = storage.volumes.binary_search_by(|volume| (*volume.name).cmp(pv)).ok();
        format!("PersistentVolumeClaim {}", at.map(|at| &storage.volumes[at]).map_or(pv.into(), Volume::subject))
    };
    for (pv, explanation) in unenforced {
        report.add(explained("size-not-enforced", &claim_of(pv), explanation.clone(), "Wait until it has").softened());
    }
    for (pv, explanation) in nearly_full {
        report.add(explained("volume-nearly-full", &claim_of(pv), explanation.clone(), "").softened());
    }
}
