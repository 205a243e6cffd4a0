//! The quota agent, and the volumes whose size is not a limit or is nearly reached.

use crate::{
    doctor::{
        facts::{Facts, LimitFacts, Site, Storage},
        finding::{Report, explained},
        install::Install,
    },
    model::{error::Explain, kubernetes::objects::Volume, settings::parameters::enforces_size, text::counted},
};

pub fn check(facts: &Facts, storage: &Storage, install: &Install, site: &Site, report: &mut Report) {
    let Some(export) = &site.export else { return };
    let Some(LimitFacts { agent_trouble, root, enforced, unenforced, awaited, nearly_full }) = &export.limits else {
        return;
    };
    let focus = facts.focus.as_deref();
    let matters = |name: &str| focus.is_none() || storage.followed(focus).any(|claim| claim.request.class == name);
    let mut classes = facts.classes_on(install, site.named.id).filter(|class| matters(&class.name));
    // A volume need not be on the export that its class has now.
    let is_asked_for = classes.any(|class| enforces_size(class) == Ok(Some(true)))
        || !facts.to_be_limited(install, site.named.id).is_empty();
    if enforced.is_empty() && !is_asked_for {
        return;
    }
    let object = site.object();
    let limited = counted(enforced.len(), "volume has", "volumes have");
    let gap = if root.check().is_err() { " that root can pass" } else { "" };
    report.notes.push(format!("On the {object}, {limited} a size limit{gap}."));
    report.findings.extend(agent_trouble.clone().map(|trouble| explained("quota-agent", &object, trouble, "")));
    report.findings.extend(root.check().err().map(|error| explained("root-not-limited", &object, error.explain(), "")));
    report.findings.extend(root.doubt().map(|doubt| explained("root-not-limited", &object, doubt, "").softened()));
    let claim_of = |pv: &str| {
        let at = storage.volumes.binary_search_by(|volume| (*volume.name).cmp(pv)).ok();
        format!("PersistentVolumeClaim {}", at.map(|at| &storage.volumes[at]).map_or(pv.into(), Volume::subject))
    };
    for (pv, explanation) in unenforced {
        report.add(explained("size-not-enforced", &claim_of(pv), explanation.clone(), "Read the claim's events"));
    }
    for (pv, explanation) in awaited {
        report.add(explained("size-not-enforced", &claim_of(pv), explanation.clone(), "Wait until it has").softened());
    }
    for (pv, explanation) in nearly_full {
        report.add(explained("volume-nearly-full", &claim_of(pv), explanation.clone(), "").softened());
    }
}
