//! Bound claims that have lost what serves them: their driver, their provisioner's name or their class.

use std::collections::BTreeMap;

use super::plugin::NODE_PLUGIN;
use crate::{
    doctor::{
        facts::{ClaimFacts, Facts},
        finding::{Finding, Report, fault},
        install::Install,
    },
    model::text::counted,
};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Loss<'a> {
    Driver(&'a str),
    Provisioner(&'a str),
    Class(&'a str),
}

/// One finding for each loss, however many claims it has hit.
pub fn check(facts: &Facts, install: &Install, report: &mut Report) {
    let mut losses = BTreeMap::<_, Vec<_>>::new();
    for (claim, volume) in facts.bound() {
        let class = &*volume.spec.class;
        let loss = if facts.has_abandoned(install, volume) {
            volume.spec.driver.as_deref().map(Loss::Driver).or(volume.provisioner.as_deref().map(Loss::Provisioner))
        } else {
            // A PV that was made by hand may name a class only in order to meet its claim.
            let had_class = install.identity.owns_volume(volume) && volume.provisioner.is_some() && !class.is_empty();
            (had_class && facts.class_of(install, volume).is_none()).then_some(Loss::Class(class))
        };
        if let Some(loss) = loss {
            losses.entry(loss).or_default().push(claim);
        }
    }
    report.findings.extend(losses.iter().filter_map(|(loss, claims)| finding(facts, install, loss, claims)));
}

fn finding(facts: &Facts, install: &Install, loss: &Loss, claims: &[&ClaimFacts]) -> Option<Finding> {
    let who =
        format!("{}, such as {},", counted(claims.len(), "bound claim", "bound claims"), claims.first()?.id.key());
    Some(match *loss {
        Loss::Driver(driver) => fault(
            NODE_PLUGIN,
            &format!("CSIDriver {driver}"),
            format!(
                "the node plugin {driver} is not installed, so {who} can be neither mounted by a new pod, nor resized, \
                 given a snapshot or reclaimed"
            ),
            format!("Set csi.enabled=true and csi.driverName={driver}, and keep them until those PVs are gone"),
        ),
        Loss::Provisioner(name) => fault(
            "volume-provisioner",
            &format!("provisioner {name}"),
            format!(
                "no install has this name any more, so {who} can be neither resized, given a snapshot nor reclaimed"
            ),
            format!("Add {name} to provisionerAliases (PROVISIONER_ALIASES) of {}", install.object()),
        ),
        Loss::Class(name) => {
            let other = facts.storage.as_ref()?.class(name);
            let state =
                other.map_or("is gone".into(), |class| format!("now has the provisioner {}", class.provisioner));
            fault(
                "class-missing",
                &format!("StorageClass {name}"),
                format!(
                    "the class {state}, so none of its settings applies to {who} and there are no scheduled snapshots"
                ),
                format!(
                    "Make the class again with `provisioner: {}` and the parameters that it had. In the chart, that is \
                     storageClass or an entry of extraStorageClasses",
                    install.identity.provisioner
                ),
            )
        }
    })
}
