//! The StorageClasses of an install, and the cluster's default.

use super::{owners, server, spelling::nearest};
use crate::{
    doctor::{
        facts::{Facts, InstallFacts, Storage},
        finding::{Finding, Report, explained, fault, warning},
    },
    model::{
        error::Explain,
        kubernetes::objects::Class,
        settings::parameters::{Parameters, class_warnings},
        snapshots::schedule::Scheduled,
    },
};

pub fn check(facts: &Facts, storage: &Storage, report: &mut Report) {
    let focus = facts.focus.as_deref();
    let matters = |name: &str| focus.is_none() || storage.followed(focus).any(|claim| claim.request.class == name);
    for class in storage.classes.iter().filter(|class| matters(&class.name)) {
        if let Some(examined) = facts.serving(&class.provisioner) {
            let install = &examined.install;
            let export = install.export_of_class(class);
            let mut findings = of_class(class);
            if let (Ok(_), Err(cause)) = (Parameters::parse(class), Parameters::served(class, &install.identity)) {
                findings.push(explained("class-parameter", &object(class), cause.explain(), "Make the class again"));
            }
            if let Some(site) = export.map(|export| examined.site(export)) {
                findings.extend(owners::of_class(install, site, &object(class), class));
                findings.extend(server::conflict(site, &object(class), &class.mount_options));
            }
            report.findings.extend(findings.into_iter().map(|finding| finding.on(install.tag(export))));
        }
    }
    if focus.is_none() {
        report.findings.extend(facts.installs.iter().filter_map(|examined| classless(facts, storage, examined)));
    }
    if storage.default_classes.len() > 1 && storage.default_classes.iter().any(|name| matters(name)) {
        let cause = format!(
            "{} are each marked as the default class. A claim that names no class gets the newest of them. \
             Before Kubernetes 1.26, such a claim is refused",
            storage.default_classes.join(" and ")
        );
        report.add(warning(
            "two-default-classes",
            "the cluster",
            cause,
            format!("Keep one default, and run this for each of the others: {}", set_default("OTHER", false)),
        ));
    }
}

fn object(class: &Class) -> String {
    format!("StorageClass {}", class.name)
}

pub fn set_default(class: &str, default: bool) -> String {
    format!("kubectl annotate --overwrite storageclass {class} storageclass.kubernetes.io/is-default-class={default}")
}

/// What is wrong with a class's parameters.
pub fn of_class(class: &Class) -> Vec<Finding> {
    let object = object(class);
    let fix = match class.annotations.get("meta.helm.sh/release-name") {
        Some(release) => &format!("Correct it in the values of the Helm release {release}, and upgrade that"),
        None => "Correct it with the class's annotation nfs-provisioner/PARAMETER, or make the class again",
    };
    let unreadable = Parameters::parse(class).err().map(|cause| {
        let mut finding = explained("class-parameter", &object, cause.explain(), fix);
        finding.cause.push_str(". Until it is corrected, new claims of the class stay Pending");
        for (kind, name) in [(Scheduled::Snapshots, "snapshots"), (Scheduled::Backups, "backups")] {
            finding
                .cause
                .extend(kind.of_class(class).is_err().then(|| format!(". Its schedule of {name} has stopped")));
        }
        finding
    });
    let unknown = class_warnings(class).into_iter().map(|cause| warning("class-parameter", &object, cause, fix));
    unreadable.into_iter().chain(unknown).collect()
}

/// How to make a class's provisioner and an install's name agree.
pub fn rename_fix(class: &Class, provisioner: &str) -> String {
    format!(
        "If the class is meant for this install, delete it and make it again with `provisioner: {provisioner}`, or add \
         {} to provisionerAliases (PROVISIONER_ALIASES)",
        class.provisioner
    )
}

fn classless(facts: &Facts, storage: &Storage, examined: &InstallFacts) -> Option<Finding> {
    let identity = &examined.install.identity;
    if storage.classes.iter().any(|class| identity.owns_class(class)) {
        return None;
    }
    let name = &identity.provisioner;
    let is_served =
        |class: &Class| facts.workloads.iter().any(|other| other.provisioner().as_ref() == Some(&class.provisioner));
    let strays = || storage.classes.iter().filter(|class| !is_served(class));
    let near = nearest(name, strays().map(|class| &*class.provisioner));
    let cause = format!("no StorageClass has the provisioner {name}");
    let (cause, fix) = match strays().find(|class| near == Some(&class.provisioner)) {
        Some(class) => {
            (format!("{cause}. The nearest is {}, with {}", class.name, class.provisioner), rename_fix(class, name))
        }
        None => {
            (cause, format!("Make a class with `provisioner: {name}`, or set the chart's storageClass.create=true"))
        }
    };
    Some(fault("class-provisioner", &examined.install.object(), cause, fix))
}
