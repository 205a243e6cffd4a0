//! Why a claim has no volume.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;

use super::{
    classes::{rename_fix, set_default},
    pods::{condition, pod_object},
    spelling::nearest,
};
use crate::{
    doctor::{
        facts::{ClaimFacts, Facts, InstallFacts, Storage},
        finding::{Finding, explained, fault, warning},
    },
    model::{
        error::{Explain, Retry},
        kubernetes::objects::Class,
        provision::{error::PlanError, plan::ProvisionPlan},
        text::quoted,
    },
};

/// A claim that is younger may simply be on its way.
const PATIENCE: SignedDuration = SignedDuration::from_secs(60);
const FAILED: &str = "ProvisioningFailed";

pub fn explain(facts: &Facts, storage: &Storage, claim: &ClaimFacts, pods: &[&Pod]) -> Option<Finding> {
    let class = storage.class(&claim.request.class);
    if let Some((class, examined)) = class.and_then(|class| Some((class, facts.serving(&class.provisioner)?))) {
        return of_our_class(facts, examined, class, claim, pods);
    }
    let finding = match class {
        Some(class) => of_other_provisioner(facts, storage, class, claim, pods)?,
        None => classless(facts, storage, claim),
    };
    // The claim never reached the install, so it is only a warning unless the caller named it.
    Some(if facts.focus.is_some() { finding } else { finding.softened() })
}

fn our_class<'a>(facts: &Facts, storage: &'a Storage) -> &'a str {
    let ours = storage.classes.iter().find(|class| facts.serving(&class.provisioner).is_some());
    ours.map_or("CLASS", |class| &class.name)
}

fn classless(facts: &Facts, storage: &Storage, claim: &ClaimFacts) -> Finding {
    let object = claim.object();
    let name = &claim.request.class;
    let ours = our_class(facts, storage);
    let again = |class: &str| format!("Make the claim again with `storageClassName: {class}`");
    if !name.is_empty() {
        let near = nearest(name, storage.classes.iter().map(|class| &*class.name));
        let fix = near
            .map_or("Make that class".into(), |near| format!("{}, the nearest name, or make that class", again(near)));
        fault("class-missing", &object, format!("its class {} does not exist", quoted(name)), fix)
    } else if claim.names_class {
        fault("class-missing", &object, "its storageClassName is \"\", which asks for a PV made by hand", again(ours))
    } else if storage.default_classes.is_empty() {
        let fix = format!("{}, or make that the default: {}", again(ours), set_default(ours, true));
        fault("no-default-class", &object, "the claim names no class, and the cluster has no default class", fix)
    } else {
        fault(
            "no-default-class",
            &object,
            "the claim names no class, and was made before there was a default class",
            again(ours),
        )
    }
}

fn of_other_provisioner(
    facts: &Facts,
    storage: &Storage,
    class: &Class,
    claim: &ClaimFacts,
    pods: &[&Pod],
) -> Option<Finding> {
    let object = claim.object();
    let Class { name, provisioner, .. } = class;
    let is_nfs = provisioner.to_lowercase().contains("nfs")
        || facts.workloads.iter().any(|other| other.provisioner().as_ref() == Some(provisioner));
    let is_shared = claim.request.access_modes.iter().any(|mode| mode == "ReadWriteMany");
    let is_idle = class.waits_for_consumer && !claim.request.node_selected;
    if is_shared && !is_nfs && storage.default_classes.contains(name) && (facts.focus.is_some() || !is_idle) {
        let ours = our_class(facts, storage);
        let cause = format!(
            "the claim asks for ReadWriteMany and landed on the default class {name}, whose provisioner \
             {provisioner} has not served it. Block storage cannot give ReadWriteMany"
        );
        let fix = format!(
            "Make the claim again with `storageClassName: {ours}`. To change the default: {} && {}",
            set_default(name, false),
            set_default(ours, true)
        );
        return Some(fault("block-default-class", &object, cause, fix));
    }
    // Another provisioner's claim is reported only if the caller named it.
    facts.focus.as_ref()?;
    if is_idle && !is_nfs {
        return Some(waiting_for_pod(facts, class, claim, pods));
    }
    let ours = nearest(provisioner, facts.installs.iter().map(|examined| &*examined.install.identity.provisioner))?;
    let cause = format!(
        "its class {name} names the provisioner {provisioner}, but this install's \
             storageClass.provisionerName (PROVISIONER_NAME) is {ours}"
    );
    Some(fault("class-provisioner", &object, cause, rename_fix(class, ours)))
}

fn of_our_class(
    facts: &Facts,
    examined: &InstallFacts,
    class: &Class,
    claim: &ClaimFacts,
    pods: &[&Pod],
) -> Option<Finding> {
    let object = claim.object();
    let id = &claim.id;
    let describe = format!("kubectl describe --namespace {} pvc/{}", id.namespace, id.name);
    let waiting =
        |cause: &str| warning("claim-waiting", &object, cause, format!("Read the claim's events: {describe}"));
    match ProvisionPlan::new(id, &claim.request, class, &examined.install.identity) {
        Ok(None) => facts.focus.as_ref().map(|_| waiting_for_pod(facts, class, claim, pods)),
        Err(cause) if cause.retry() == Retry::Wait => Some(waiting(&cause.explain().to_string())),
        // The class has a finding of its own.
        Err(PlanError::Class(_)) => None,
        Err(cause) => Some(Finding {
            stands_alone: true,
            ..explained("claim-refused", &object, cause.explain(), "Correct the claim")
        }),
        Ok(Some(_)) => match facts.warnings_of(&id.uid, FAILED).last() {
            Some(message) => Some(fault("claim-refused", &object, message, describe.as_str())),
            None if facts.focus.is_none() && facts.now.duration_since(claim.created_at) < PATIENCE => None,
            None => Some(waiting("the claim is Pending, though it and its class are in order")),
        },
    }
}

fn waiting_for_pod(facts: &Facts, class: &Class, claim: &ClaimFacts, pods: &[&Pod]) -> Finding {
    let mode = format!("its class {} has volumeBindingMode WaitForFirstConsumer", class.name);
    let start = "Start a pod that uses the claim, or use a class with volumeBindingMode Immediate";
    let (cause, fix) = match pods.first() {
        None if facts.pods.is_some() => ("no pod uses it".into(), start),
        None => ("no pod that uses it has been scheduled".into(), start),
        Some(pod) if pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) => (
            format!("{} sets nodeName, which bypasses the scheduler", pod_object(pod)),
            "Use a nodeSelector for kubernetes.io/hostname instead",
        ),
        Some(pod) => {
            let why = condition(pod, "PodScheduled").map(|(_, message)| format!(": {message}")).unwrap_or_default();
            (
                format!("{} has not been scheduled{why}", pod_object(pod)),
                "Make room for the pod on a node that the class allows",
            )
        }
    };
    fault("waiting-for-pod", &claim.object(), format!("{mode}, and {cause}"), fix)
}
