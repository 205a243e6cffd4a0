//! The provisioner's Deployment, its pods, and other Deployments with the same provisioner name.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    pods::{condition, is_ready, pod_object},
    roots,
};
use crate::doctor::{
    facts::{Facts, InstallFacts},
    finding::{Finding, Report, fault},
    install::{Install, Workload},
};

const NOT_RUNNING: &str = "not-running";

pub fn check(facts: &Facts, examined: &InstallFacts, report: &mut Report) {
    let install = &examined.install;
    report.findings.extend(facts.workloads.iter().filter_map(|other| name_conflict(install, other)));
    if let Some(workload) = install.workload.as_ref().filter(|workload| !install.elects && workload.replicas() > 1) {
        let cause =
            format!("leader election is off, so each of its {} replicas acts on the same data", workload.replicas());
        let fix = format!("Set leaderElection.enabled=true, or run: {} --replicas=1", workload.kubectl("scale"));
        report.add(fault("no-election", &install.object(), cause, fix));
    }
    let (Some(workload), Some(_)) = (&install.workload, &facts.pods) else { return };
    let pods: Vec<_> = facts.pods_of(workload).collect();
    if pods.is_empty() {
        report.add(podless(workload));
    }
    for pod in pods.iter().filter(|pod| !is_ready(pod)) {
        let mut findings = roots::findings(facts, install, pod);
        if findings.is_empty() {
            findings.push(unready(examined, workload, pod));
        }
        let is_served = pods.iter().any(|pod| is_ready(pod));
        report
            .findings
            .extend(findings.into_iter().map(|finding| if is_served { finding.softened() } else { finding }));
    }
}

fn name_conflict(install: &Install, other: &Workload) -> Option<Finding> {
    let name = other.provisioner().filter(|name| install.identity.answers_to(name) && other.replicas() > 0)?;
    let (check, cause, fix) = if !other.is_ours() {
        let outcome = if other.namespace() == install.namespace { "this install waits for it" } else { "both act" };
        let cause = format!("the older provisioner, {}, also serves {name}, so {outcome}", other.object());
        ("older-provisioner", cause, format!("{} --replicas=0", other.kubectl("scale")))
    } else if install.workload.as_ref().is_some_and(|own| own.object() != other.object()) {
        let cause =
            format!("{} also serves {name}, so a claim may land on the export of either install", other.object());
        ("shared-name", cause, "Give each install its own storageClass.provisionerName, or uninstall one".into())
    } else {
        return None;
    };
    Some(fault(check, &install.object(), cause, fix))
}

fn podless(workload: &Workload) -> Finding {
    let conditions = workload.deployment.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let refusal = conditions.filter(|found| found.type_ == "ReplicaFailure").find_map(|found| found.message.as_deref());
    let (cause, fix) = match refusal {
        _ if workload.replicas() == 0 => {
            ("the Deployment is scaled to zero".into(), format!("{} --replicas=1", workload.kubectl("scale")))
        }
        Some(message) if message.contains("PodSecurity") => (
            format!("its pod is refused: {message}"),
            "Set podSecurityContext to {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534}, or to other ids that \
             may write in the export's root"
                .into(),
        ),
        Some(message) => (
            format!("its pod is refused: {message}"),
            "Create what that message says is missing, or raise the limit that it names".into(),
        ),
        None => ("the Deployment has no pod".into(), workload.kubectl("describe")),
    };
    fault(NOT_RUNNING, &workload.object(), cause, fix)
}

fn unready(examined: &InstallFacts, workload: &Workload, pod: &Pod) -> Finding {
    let object = pod_object(pod);
    let kubectl = |verb: &str| format!("kubectl {verb} --namespace {} pod/{}", workload.namespace(), pod.name_any());
    let mut statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let status = statuses.find(|status| status.name == workload.container.name).cloned().unwrap_or_default();
    let state = status.state.unwrap_or_default();
    let last = status.last_state.unwrap_or_default();
    if state.running.is_some() {
        let logs = kubectl("logs");
        return match examined.statuses.get(&pod.name_any()).and_then(|status| status.troubles.first()) {
            Some(trouble) => {
                let fix = format!("Mend that, and the provisioner starts work by itself. Its log has more: {logs}");
                fault("not-ready", &object, format!("the provisioner runs, but cannot work: {trouble}"), fix)
            }
            None => fault(
                "not-ready",
                &object,
                "the provisioner runs, but is not ready",
                format!("Read its log, which says why: {logs}"),
            ),
        };
    }
    let waiting = state.waiting.unwrap_or_default();
    let reason = waiting.reason.unwrap_or_default();
    let message = waiting.message.unwrap_or_default();
    let (cause, fix) = if let Some((false, message)) = condition(pod, "PodScheduled") {
        (format!("no node takes the pod: {message}"), "Check nodeSelector, tolerations, affinity and resources".into())
    } else if reason.contains("Image") {
        let image = workload.container.image.as_deref().unwrap_or_default();
        let fix = "Build and push the image, and set image.repository, image.tag and imagePullSecrets to match";
        (format!("the node cannot pull {image} ({reason}): {message}"), fix.into())
    } else if let Some(end) = state.terminated.or(last.terminated) {
        let words = end.message.as_deref().and_then(|log| log.trim().lines().last()).or(end.reason.as_deref());
        let cause =
            format!("the provisioner ended with status {}: {}", end.exit_code, words.unwrap_or("it gave no reason"));
        (cause, format!("Correct what that message names. To read the whole log, run: {} --previous", kubectl("logs")))
    } else {
        (
            format!("the pod has not started. {reason} {message}").trim_end_matches(['.', ' ']).into(),
            kubectl("describe"),
        )
    };
    fault(NOT_RUNNING, &object, cause, fix)
}
