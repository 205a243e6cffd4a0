//! Rule 10 on a node: work that may hang has a thread of its own, and never a second one beside it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use super::error::{NodeError, Result, cannot};

static RUNNING: Mutex<BTreeSet<(Work, PathBuf)>> = Mutex::new(BTreeSet::new());

/// Work of different kinds on one place does not wait for each other, so that a hung look keeps no pod from ending.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Publish,
    SingleWriter,
    Attach,
    Watch,
    Copy,
    EndCopy,
    Stats,
    Look,
    Unmount,
    Force,
    Detach,
}

pub struct Turn((Work, PathBuf));

impl Drop for Turn {
    fn drop(&mut self) {
        RUNNING.lock().remove(&self.0);
    }
}

/// The same work on that place is refused until the turn is dropped.
pub fn take(work: Work, place: &Path) -> Result<Turn> {
    let key = (work, place.to_owned());
    let is_free = RUNNING.lock().insert(key.clone());
    if is_free { Ok(Turn(key)) } else { Err(NodeError::Busy) }
}

pub fn is_taken(work: Work, place: &Path) -> bool {
    RUNNING.lock().contains(&(work, place.to_owned()))
}

/// Waits for `job` until the deadline. A job that is late goes on, and the same work is refused until it has ended.
pub fn run<T: Send + 'static>(
    work: Work,
    place: &Path,
    deadline: Duration,
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = take(work, place)?;
    let (sender, outcome) = mpsc::channel();
    let take_turn = move || {
        let result = job();
        drop(turn);
        drop(sender.send(result));
    };
    thread::Builder::new().spawn(take_turn).map_err(cannot("start a thread"))?;
    outcome.recv_timeout(deadline).unwrap_or(Err(NodeError::Late(deadline)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hung_work_keeps_only_its_own_turn() {
        let (release, hang) = mpsc::channel::<()>();
        let hung = run(Work::Look, "a".as_ref(), Duration::from_millis(10), move || Ok(hang.recv()));
        assert!(matches!(hung, Err(NodeError::Late(_))));
        let quick = |work, place: &str| run(work, place.as_ref(), Duration::from_secs(60), || Ok(()));
        assert!(matches!(quick(Work::Look, "a"), Err(NodeError::Busy)));
        assert!(quick(Work::Look, "b").is_ok() && quick(Work::Unmount, "a").is_ok());
        drop(release);
        while quick(Work::Look, "a").is_err() {
            thread::yield_now();
        }
    }
}
