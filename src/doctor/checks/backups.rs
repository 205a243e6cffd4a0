//! The backup repository, and the claims that do not get the backups which their class promises.

use jiff::SignedDuration;

use super::schedules::is_overdue;
use crate::{
    doctor::{
        facts::{Facts, InstallFacts},
        finding::{Report, explained, fault},
    },
    model::{
        backups::error::BackupError, commands::protocol::BackupStatus, error::Explain,
        settings::parameters::backs_up_live, snapshots::schedule::Scheduled, text::counted,
    },
};

const REPOSITORY: &str = "backup-repository";
const SECOND_COPY: &str = "Backups are sent from snapshots, and the last of each volume stays. Unless the server can clone files, \
                           that is a second copy of the volume. A directory, unlike a disk, needs none with backupFrom: volume.";

fn summary(site: &str, status: &BackupStatus) -> String {
    let checked = status
        .checked_at
        .map_or("No data has been read back yet".into(), |at| format!("Data was last read back at {at:.0}"));
    let kept = if status.refuses_deletions { " The repository refuses to delete, so none is thinned." } else { "" };
    format!("The site {site} has {}. {checked}.{kept}", counted(status.backups, "backup", "backups"))
}

pub fn check(facts: &Facts, examined: &InstallFacts, report: &mut Report) {
    let install = &examined.install;
    let classes =
        facts.storage.iter().flat_map(|storage| &storage.classes).filter(|class| install.identity.owns_class(class));
    let mut promising = classes.filter(|class| matches!(Scheduled::Backups.of_class(class), Ok(Some(_))));
    let Some(site) = &install.backup_name else {
        for class in promising {
            let cause = format!("it has a backupEvery, but {}", BackupError::NotSet);
            report.add(fault(
                REPOSITORY,
                &format!("StorageClass {}", class.name),
                cause,
                BackupError::NotSet.fix().unwrap_or_default(),
            ));
        }
        return;
    };
    let Some(status) = examined.statuses.values().find_map(|status| status.backups.as_ref()) else {
        return report.skip("the backups", "the leading replica could not be asked");
    };
    let found = [(REPOSITORY, &status.trouble), ("backup-damaged", &status.damage)];
    let found = found.into_iter().filter_map(|(check, cause)| {
        Some(explained(check, &install.object(), cause.clone()?, "Read the provisioner's log"))
    });
    report.findings.extend(found);
    report.notes.extend(status.trouble.is_none().then(|| summary(site, status)));
    match promising.clone().next() {
        None => report.notes.push("No class has a backupEvery, so backups are taken only by `backups create`.".into()),
        Some(_) => {
            report.notes.extend(promising.any(|class| backs_up_live(class) == Ok(false)).then(|| SECOND_COPY.into()))
        }
    }
    for (claim, volume) in facts.bound().filter(|(claim, _)| !claim.terminating) {
        let Some(&(age, interval)) = status.ages.get(&volume.name) else { continue };
        let failure = facts.warnings_of(&claim.id.uid, Scheduled::Backups.reason_of_failure()).last();
        if is_overdue(interval, Some(age), failure.is_some()) {
            let why = failure.map(|failure| format!(". The last attempt has failed: {failure}")).unwrap_or_default();
            let age = SignedDuration::from_secs(age.as_secs().try_into().unwrap_or(i64::MAX));
            let cause = format!("its class promises backups, and one is due, but it has had none for {age:#}{why}");
            let fix = format!(
                "Mend what its events name, and see that it works: nfs-provisioner backups create {}",
                claim.id.key()
            );
            report.add(fault("backup-overdue", &claim.object(), cause, fix));
        }
    }
}
