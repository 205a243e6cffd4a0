//! Rule 4: which holders stand in the way of what. The differences are on purpose, and the table below shows them.

use super::holder::{Hold, Holder};
use crate::model::paths::export_path::{ExportPath, Relation};

/// What is to be done with a directory.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// It is archived or erased.
    Reclaim { has_proof: bool },
    /// It is an archive, and is renamed for a new claim.
    Undelete,
    /// A restore or a move makes it an archive while its volume lives on. Or it is adopted, so that they may.
    Replace,
    /// It gets a quota project, which takes in all that is inside it.
    Limit,
    /// It gets a disk's image, which no other volume's pods may reach.
    Disk,
}

fn blocks(purpose: Purpose, holder: &Holder, relation: Relation) -> bool {
    use {Hold::*, Purpose::*, Relation::*};
    match (purpose, holder.hold, relation) {
        (Reclaim { .. }, Left | Erasing, _) => false,
        (Reclaim { has_proof }, _, Above) => !has_proof,
        (Undelete, Left, _) | (Undelete, _, Above) | (Disk, Left, _) => false,
        // Retained data at the same path is what this volume was given.
        (Replace, Left | Retained, At | Above) => holder.cluster.is_some(),
        (Limit, Left, At | Above) | (Limit, Retained, At) | (Disk, Retained, At | Above) => false,
        _ => true,
    }
}

/// The holder that keeps this from being done to the directory at `path`. One above it is named last.
pub fn blocker<'a>(purpose: Purpose, path: &ExportPath, holders: &'a [Holder]) -> Option<&'a Holder> {
    let is_blocking = |holder: &&Holder| path.relation(&holder.path).is_some_and(|it| blocks(purpose, holder, it));
    holders.iter().filter(is_blocking).min_by_key(|holder| holder.is_above(path))
}

#[cfg(test)]
mod tests {
    use super::{Hold::*, *};
    use crate::model::fixtures::{holder, path};

    #[test]
    fn each_purpose_has_its_own_blockers() {
        // For each hold, whether one above, at and inside the path blocks.
        let holds = [Live, AwaitsReclaim, Unknown, Archive, Retained, Erasing, Left];
        let table = [
            (Purpose::Reclaim { has_proof: true }, ".xx .xx .xx .xx .xx ... ..."),
            (Purpose::Reclaim { has_proof: false }, "xxx xxx xxx xxx xxx ... ..."),
            (Purpose::Undelete, ".xx .xx .xx .xx .xx .xx ..."),
            (Purpose::Replace, "xxx xxx xxx xxx ..x xxx ..x"),
            (Purpose::Limit, "xxx xxx xxx xxx x.x xxx ..x"),
            (Purpose::Disk, "xxx xxx xxx xxx ..x xxx ..."),
        ];
        for (purpose, expected) in table {
            let mark = |hold, at| blocker(purpose, &path("a/b"), &[holder(hold, at)]).map_or('.', |_| 'x');
            let row = holds.map(|hold| String::from_iter(["a", "a/b", "a/b/c"].map(|at| mark(hold, at))));
            assert_eq!(row.join(" "), expected, "{purpose:?}");
        }
        let of_another_cluster = [Holder { cluster: Some("other".into()), ..holder(Retained, "a") }];
        assert!(blocker(Purpose::Replace, &path("a"), &of_another_cluster).is_some());
    }
}
