//! What a volume's owner must hear of, although it stops nothing.

use std::sync::Arc;

use super::{error::GRANT_NAMESPACES, step::Attempt};
use crate::model::{
    error::Explanation,
    kubernetes::{identity::Identity, objects::Class},
    records::{
        holder::{Hold, Holder},
        record::{Record, State},
    },
    settings::{parameters::retention_for, policy::Policy},
};

/// The number of lasting archives of copies of one volume that shows a tool at work.
const PILE: usize = 3;

pub fn namespace_unread() -> String {
    format!(
        "the provisioner may not read namespaces, so this volume's archive can be restored by a later namespace of the \
         same name. {GRANT_NAMESPACES}"
    )
}

/// A class that retains data on a stable path gives it back by name, even to a later namespace of that name.
pub fn earlier_namespaces_data(attempt: &Attempt, near: &[Arc<Record>], identity: &Identity) -> Option<String> {
    let Attempt { plan, holders, .. } = attempt;
    let is_earlier = |record: &&Arc<Record>| {
        record.state == State::Retained
            && record.namespace() == Some(&plan.claim.namespace)
            && !plan.may_know(record, identity)
            && holders.iter().any(|holder| holder.pv == record.pv)
    };
    let earlier = near.iter().find(is_earlier).filter(|_| plan.namespace_uid.is_some())?;
    Some(format!(
        "the directory has the retained data of PV {}, which was of an earlier namespace of this name. If that was \
         somebody else's, tell an administrator",
        earlier.pv
    ))
}

/// For a new `copy`, if it will add to the archives of earlier ones. `neighbours` are the records of its namespace.
pub fn piling_up<'a>(
    copy: &Record,
    class: &Class,
    neighbours: impl Iterator<Item = &'a Arc<Record>>,
) -> Option<String> {
    let will_last = Policy::of_class(class) == Ok(Policy::Archive) && retention_for(class, &copy.spec).is_none();
    let source = copy.copied_from().filter(|_| will_last)?;
    let lasting = neighbours.filter(|record| record.state == State::Archived && record.retention_seconds.is_none());
    let count = lasting.filter(|record| record.copied_from() == Some(source)).count();
    (count >= PILE).then(|| {
        format!(
            "{count} earlier copies of PV {source} are archives that never expire, and this one will be another. Give such \
             copies a class whose onDelete is delete, or set an archiveRetention on class {}. `nfs-provisioner archives \
             delete` frees the space",
            class.name
        )
    })
}

/// The holders of a volume's path that are of another namespace than its own.
pub fn strangers<'a>(namespace: &'a str, holders: &'a [Holder]) -> impl Iterator<Item = &'a Holder> {
    let has_data = |holder: &&Holder| matches!(holder.hold, Hold::Live | Hold::Retained);
    holders.iter().filter(has_data).filter(move |holder| holder.namespace.as_deref().is_some_and(|it| it != namespace))
}

pub fn shared_across_namespaces(path: &str, passed: &str, stranger: &Holder) -> Explanation {
    let cause = format!(
        "PV {passed} has passed to another claim, and its directory {path} overlaps {}, so two namespaces have the same \
         files",
        stranger.describe()
    );
    let fix = "Copy each one's data to a new claim. If this is meant, set the class's annotation \
         nfs-provisioner/allowSharing to true";
    Explanation { cause, fix: Some(fix.into()) }
}
