//! The command's half of every change: it asks each install for a plan, and later to carry out the steps of that.

use std::collections::HashMap;

use anyhow::Result;

use super::responder::{Failures, Responder};
use crate::model::commands::protocol::{Change, Outcome, PlanRow, Reply, Request, StepKey};

/// A step, and which of the responders can carry it out.
#[derive(Clone)]
pub struct Offer {
    pub key: StepKey,
    pub responder: usize,
}

/// The steps of all installs, and why those that have none have none.
pub async fn ask(
    responders: &[Responder<'_>],
    change: &Change,
    failures: &mut Failures,
) -> (Vec<(Offer, PlanRow)>, Vec<String>) {
    let mut plan = Vec::new();
    let mut not_found = Vec::new();
    for (responder, asked) in responders.iter().enumerate() {
        let take = |reply| {
            match reply {
                Reply::Planned { key, row } => plan.push((Offer { key, responder }, row)),
                Reply::NotFound(cause) if !not_found.contains(&cause) => not_found.push(cause),
                _ => {}
            }
            Ok(())
        };
        failures.note(asked.ask(&Request::Plan(change.clone()), take).await);
    }
    (plan, not_found)
}

/// What is said while the steps are carried out. A step is known by its place in the list that was agreed to.
pub enum Report {
    Finished(usize, Outcome),
    /// The install no longer has this step, or the command was cut off.
    Unanswered {
        step: usize,
        is_cut_off: bool,
    },
    Other(Reply),
}

/// Every step that is `Some` gets one `Finished` or `Unanswered`.
pub async fn apply(
    responders: &[Responder<'_>],
    change: &Change,
    agreed: &[Option<Offer>],
    failures: &mut Failures,
    mut take: impl FnMut(Report) -> Result<()>,
) {
    for (index, responder) in responders.iter().enumerate() {
        let own = || {
            agreed
                .iter()
                .enumerate()
                .filter_map(|(step, it)| Some((step, &it.as_ref().filter(|it| it.responder == index)?.key)))
        };
        let mut pending: HashMap<_, _> = own().map(|(step, key)| (&*key.subject, step)).collect();
        if pending.is_empty() {
            continue;
        }
        let agreed = own().map(|(_, key)| (key.subject.clone(), key.facts.clone())).collect();
        let pass_on = |reply| match reply {
            Reply::Finished { subject, outcome } => {
                pending.remove(&*subject).map_or(Ok(()), |step| take(Report::Finished(step, outcome)))
            }
            other => take(Report::Other(other)),
        };
        let asked = responder.ask(&Request::Apply { change: change.clone(), agreed }, pass_on).await;
        let is_cut_off = asked.is_err();
        failures
            .note(asked.and(pending.into_values().try_for_each(|step| take(Report::Unanswered { step, is_cut_off }))));
    }
}
