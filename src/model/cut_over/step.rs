//! The next step of a cut-over, for a command and for the leader that finds one open after a crash.

use super::intent::{Kind, Stage};

/// How far a cut-over may have come. It lives only in memory, and its intent stores a `Stage`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CutOverState {
    Prepared,
    /// Its PVs may be gone.
    Closed,
    /// No pod can write.
    Drained,
    Synced,
    MaybeRenamed,
    /// A write that is reported as failed may have been made, and the next leader would go by the file.
    MaybeCommitted,
    Committed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    RemovePvs,
    AwaitPods,
    LastPass,
    /// Both under one lock on the paths.
    CheckAndRename,
    Commit,
    ReadIntent,
    /// It ends the cut-over, and so does `Undo`.
    CreateNewPvs,
    Undo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UndoStep {
    PutBackPvs,
    ReverseRenames,
    EraseCopy,
}

impl From<Stage> for CutOverState {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Preparing => Self::Prepared,
            Stage::Closed => Self::MaybeRenamed,
            Stage::Committed => Self::Committed,
        }
    }
}

/// `has_failed`: after a timeout, a lost command, a PV that was made again, or a change of leader.
pub fn next_step(state: CutOverState, has_failed: bool, has_renames: bool) -> Step {
    use CutOverState::*;
    match state {
        Committed => Step::CreateNewPvs,
        MaybeCommitted => Step::ReadIntent,
        _ if has_failed => Step::Undo,
        Prepared => Step::RemovePvs,
        Closed => Step::AwaitPods,
        Drained => Step::LastPass,
        Synced if has_renames => Step::CheckAndRename,
        Synced | MaybeRenamed => Step::Commit,
    }
}

/// A restore's old PV names the path, so it comes back only after the old data. That of a move does not depend on the
/// new export, so it comes back before anything is done there. A move's copy stays, for the next to go on with.
pub fn undo_steps(kind: Kind, state: CutOverState) -> Vec<UndoStep> {
    let put_back = (state >= CutOverState::Closed).then_some(UndoStep::PutBackPvs);
    let reverse = (state >= CutOverState::MaybeRenamed).then_some(UndoStep::ReverseRenames);
    let steps = match kind {
        Kind::Restore => [reverse, put_back, Some(UndoStep::EraseCopy)],
        Kind::Move | Kind::Adopt => [put_back, reverse, None],
    };
    steps.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::{CutOverState::*, Step::*, UndoStep::*, *};

    #[test]
    fn no_failure_leads_back_from_a_commit_that_may_have_been_made() {
        let states = [Prepared, Closed, Drained, Synced, MaybeRenamed, MaybeCommitted, Committed];
        let forward = [RemovePvs, AwaitPods, LastPass, CheckAndRename, Commit, ReadIntent, CreateNewPvs];
        assert_eq!(states.map(|state| next_step(state, false, true)), forward);
        assert_eq!(
            states.map(|state| next_step(state, true, true)),
            [Undo, Undo, Undo, Undo, Undo, ReadIntent, CreateNewPvs]
        );
        assert_eq!(next_step(Synced, false, false), Commit);
    }

    #[test]
    fn only_what_may_have_been_done_is_undone_and_no_pv_comes_back_onto_new_data() {
        let cases: [(_, _, &[_]); 6] = [
            (Kind::Restore, Stage::Preparing.into(), &[EraseCopy]),
            (Kind::Restore, Synced, &[PutBackPvs, EraseCopy]),
            (Kind::Restore, Stage::Closed.into(), &[ReverseRenames, PutBackPvs, EraseCopy]),
            (Kind::Move, Prepared, &[]),
            (Kind::Move, Closed, &[PutBackPvs]),
            (Kind::Move, MaybeRenamed, &[PutBackPvs, ReverseRenames]),
        ];
        for (kind, state, expected) in cases {
            assert_eq!(undo_steps(kind, state), expected, "{kind:?} in {state:?}");
        }
    }
}
