//! Carries out what `model::quota::action` has chosen for one wish.

use parking_lot::Mutex;

use super::ids::Ids;
use crate::{
    export::{Export, ProjectDir, Quotas},
    model::quota::{
        action::{Action, Project, check_fit, next_action},
        amount::Amount,
        status::{Answer, Refusal},
        wish::Wish,
    },
};

/// Nothing changes until the directory is known to fit. Returns the number of files that stay outside the project.
fn adopt(
    dir: &ProjectDir,
    quotas: &Quotas,
    ids: &Mutex<Ids>,
    known: Option<u32>,
    wish: &Wish,
    limit: Amount,
) -> Result<u64, Refusal> {
    check_fit(dir.survey()?, limit)?;
    let id = match known {
        Some(id) => id,
        None => {
            // Until the directory has the id, that id looks unused, and could be freed.
            let mut ids = ids.lock();
            let id = ids.take(quotas)?;
            dir.join(id).and_then(|()| ids.claim(id, wish.inode))?;
            id
        }
    };
    let uncounted = dir.enrol_files(id)?;
    check_fit(quotas.get(id)?.used, limit)?;
    quotas.set_limit(id, limit).map(|()| uncounted)
}

/// Unless it `may_walk`, the answer for a directory whose files have yet to be counted is `Counting`.
pub fn grant(export: &Export, ids: &Mutex<Ids>, wish: &Wish, may_walk: bool) -> Answer {
    let path = wish.directory();
    let attempt = || {
        let quotas = export.quotas()?;
        let dir = export.open_project_dir(&path, wish.inode)?;
        let above = ids.lock().project(&quotas, dir.id_above)?;
        let own = ids.lock().project(&quotas, dir.id)?;
        let action = next_action(wish.limit, above, own)?;
        if let Project::Ours { id, .. } = own {
            ids.lock().claim(id, wish.inode)?;
        }
        let uncounted = match action {
            Action::Nothing => return Ok(Answer::Granted { uncounted: 0 }),
            Action::SetLimit { id, limit } => quotas.set_limit(id, limit).map(|()| 0)?,
            Action::Adopt { .. } if !may_walk && !dir.is_empty() => return Ok(Answer::Counting),
            Action::Adopt { id, limit } => adopt(&dir, &quotas, ids, id, wish, limit)?,
        };
        tracing::info!(path = ?export.server_path(&path), limit = ?wish.limit, uncounted, "set a limit");
        Ok(Answer::Granted { uncounted })
    };
    attempt().unwrap_or_else(|refusal: Refusal| {
        tracing::warn!(path = ?export.server_path(&path), cause = %refusal, "left a directory as it is");
        Answer::Refused(refusal)
    })
}
