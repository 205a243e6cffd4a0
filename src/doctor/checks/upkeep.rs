//! Scans that do not happen, archives that do not expire, and erases that did not finish.

use std::time::Duration;

use crate::{
    doctor::{
        facts::{Facts, Site, Tally, Upkeep},
        finding::{Report, fault, warning},
        install::Install,
    },
    model::{kubernetes::objects::Volume, settings::parameters::measures_usage, text::counted},
};

/// Scans are slow on purpose, and take turns.
const GRACE: Duration = Duration::from_hours(24);

pub fn check(facts: &Facts, install: &Install, site: &Site, report: &mut Report) {
    let Some(Upkeep { usage, overdue, leftovers }) = site.export.as_ref().and_then(|it| it.upkeep.as_ref()) else {
        return;
    };
    let object = site.object();
    let describe = |Tally { count, example }: &Tally, one, many| {
        example.as_ref().map(|(id, path)| (format!("{}, such as {path}", counted(*count, one, many)), id.clone()))
    };
    if let Some((what, id)) = describe(overdue, "archive", "archives") {
        report.add(fault(
            "archive-overdue",
            &object,
            format!("archiveRetention has passed more than a day ago for {what}"),
            format!(
                "An archive stays while a claim may need it, and until one leader has run for up to 6 hours. The \
                 provisioner's log has any other cause. To erase that one now: nfs-provisioner archives delete {id}"
            ),
        ));
    }
    if let Some((what, id)) = describe(leftovers, "directory", "directories") {
        report.add(fault(
            "erase-unfinished",
            &object,
            format!("an erase has ended and left data in {what}"),
            format!(
                "`nfs-provisioner volumes` lists them as leftover. To try again: nfs-provisioner archives delete {id}"
            ),
        ));
    }

    let is_scanned = |volume: &Volume| {
        !install.usage_interval.is_zero()
            && facts.class_of(install, volume).is_none_or(|class| measures_usage(class) == Ok(true))
    };
    let scanned = || {
        facts.served(install, site.named.id).filter(|(it, path)| !path.is_root() && is_scanned(it)).map(|(it, _)| it)
    };
    let some = |is_chosen: &dyn Fn(&Volume) -> bool| {
        let mut chosen = scanned().filter(|volume| is_chosen(volume));
        let first = chosen.next()?.subject();
        Some(format!("{}, such as {first}", counted(1 + chosen.count(), "volume", "volumes")))
    };
    let is_stale = |volume: &Volume| {
        let since = usage.get(&volume.name).map_or(volume.created_at, |usage| usage.measured_at);
        Duration::try_from(facts.now.duration_since(since))
            .is_ok_and(|it| it > install.usage_interval.saturating_add(GRACE))
    };
    let measure = "Run `nfs-provisioner volumes --measure`, which says what fails";
    if let Some(what) = some(&is_stale) {
        let fix = format!(
            "{measure}. If the scans are only slow, raise usageInterval, or set the class's measureUsage to false"
        );
        report.add(fault(
            "usage-stale",
            &object,
            format!("a scan of the size is more than a day late for {what}"),
            fix,
        ));
    }
    if let Some(what) = some(&|volume| usage.get(&volume.name).is_some_and(|usage| usage.partial)) {
        report.add(warning(
            "usage-partial",
            &object,
            format!("the last scan could not read all of {what}. A snapshot or an erase would meet the same folders"),
            "Give the provisioner access to them on the server, and then run `nfs-provisioner volumes --measure`",
        ));
    }
}
