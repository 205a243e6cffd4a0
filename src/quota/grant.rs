//! Carries out what `model::quota::action` has chosen for one wish.

use parking_lot::Mutex;

use super::ids::Ids;
use crate::{
    export::{Export, ProjectDir, Quotas},
    model::quota::{
        action::{Action, Project, check_fit, next_action},
        amount::Amount,
        status::{Answer, Refusal},
        wish::LimitRequest,
    },
};

/// Nothing changes until the directory is known to fit. Returns the number of files that stay outside the project.
fn adopt(
    dir: &ProjectDir,
    quotas: &Quotas,
    ids: &Mutex<Ids>,
    known: Option<u32>,
    wish: &LimitRequest,
    limit: Amount,
) -> Result<u64, Refusal> {
    check_fit(dir.survey()?, limit)?;
    let id = match known {
        Some(id) => id,
        None => {
            // Until the directory has the id, that id looks unused, and could be freed.
            let mut ids = ids.lock();
            let id = ids.take(quotas)?;
            dir.join(id)?;
            ids.note_grant(id, wish.inode);
            id
        }
    };
    let uncounted = dir.enrol_files(id)?;
    check_fit(quotas.get(id)?.used, limit)?;
    quotas.set_limit(id, limit).map(|()| uncounted)
}

/// How far `grant` may go. For what needs more, its answer is `Counting`.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Look,
    /// All but a walk over a directory that has files.
    Quick,
    Walk,
}

pub fn grant(export: &Export, ids: &Mutex<Ids>, wish: &LimitRequest, effort: Effort) -> Answer {
    let path = wish.directory();
    let attempt = || {
        let quotas = export.quotas()?;
        let mut dir = export.open_project_dir(&path, wish.inode)?;
        let above = ids.lock().project(&quotas, dir.id_above)?;
        let own = ids.lock().project_of(&quotas, &dir, wish.inode)?;
        let mut action = next_action(wish.limit, above, own)?;
        let may_go_on = match action {
            Action::Nothing => true,
            Action::SetLimit { .. } => effort != Effort::Look,
            Action::Leave | Action::Adopt { .. } => effort == Effort::Walk || effort == Effort::Quick && dir.is_empty(),
        };
        if !may_go_on {
            return Ok(Answer::Counting);
        }
        if let Project::Ours { id, .. } = own {
            ids.lock().note_grant(id, wish.inode);
        }
        if action == Action::Leave {
            dir.leave()?;
            action = next_action(wish.limit, above, Project::None)?;
        }
        let uncounted = match action {
            Action::Nothing | Action::Leave => return Ok(Answer::Granted { uncounted: 0 }),
            Action::SetLimit { id, limit } => quotas.set_limit(id, limit).map(|()| 0)?,
            Action::Adopt { id, limit } => adopt(&dir, &quotas, ids, id, wish, limit)?,
        };
        tracing::info!(path = ?export.server_path(&path), limit = ?wish.limit, uncounted, "granted a wish");
        Ok(Answer::Granted { uncounted })
    };
    attempt().unwrap_or_else(|refusal: Refusal| {
        tracing::warn!(path = ?export.server_path(&path), cause = %refusal, "left a directory as it is");
        Answer::Refused(refusal.into())
    })
}
