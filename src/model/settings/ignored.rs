//! Explains annotations that people set, and that cannot do what they expect.

use super::policy::Policy;
use crate::model::{
    kubernetes::objects::{Claim, Class, ScheduleOverride, Volume},
    paths::names::{BACKUP_EVERY, ON_DELETE, RESTORE_FROM, SNAPSHOT_EVERY},
};

pub fn of_bound_claim(claim: &Claim, volume: &Volume) -> Vec<String> {
    let policy = claim.has_policy.then(|| {
        format!(
            "the annotation {ON_DELETE} has no effect on a claim, since only an administrator chooses what happens to \
             data. An administrator can set it on the PV {}",
            volume.name
        )
    });
    let restore = claim.restores_too_late.then(|| {
        format!(
            "the annotation {RESTORE_FROM} has no effect on a claim that is already Bound, and its data is unchanged. An \
             administrator can give it a snapshot or an archive with `nfs-provisioner restore`. Or make a new claim that \
             has the annotation from the start"
        )
    });
    let schedules = [(claim.snapshots, SNAPSHOT_EVERY), (claim.backups, BACKUP_EVERY)];
    let schedule = schedules.into_iter().filter(|(asked, _)| *asked == ScheduleOverride::Ignored).map(|(_, key)| {
        format!(
            "on a claim, the annotation {key} can only be never, so the schedule of its class applies. An \
             administrator can set it on the class {}",
            volume.spec.class
        )
    });
    policy.into_iter().chain(restore).chain(schedule).collect()
}

/// Rule 6: why the policy on a PV does not apply, if its class has a gentler one.
pub fn overruled_policy(volume: &Volume, class: Option<&Class>) -> Option<String> {
    let promised = Policy::promised(volume, class).ok()?;
    let effective = Policy::effective(volume, class).ok().filter(|effective| *effective < promised)?;
    Some(format!(
        "the PV's annotation {ON_DELETE} says {promised}, but its class {} says {effective}, and the gentler of \
         the two applies (retain before archive, archive before delete)",
        class?.name
    ))
}
