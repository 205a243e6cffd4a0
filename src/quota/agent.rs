//! The agent's loop: it answers each wish as it comes, counts one tree at a time, and writes its status.

use std::{collections::BTreeMap, future::pending, ops::RangeInclusive, pin::Pin, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::errno::Errno;
use parking_lot::Mutex;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep_until},
};

use super::{
    grant::{Effort, grant},
    ids::Ids,
};
use crate::{
    export::{Change, Export, FsError, Threads, WishWatch},
    model::{
        error::Explain,
        quota::{
            status::{Answer, HEARTBEAT, Refusal, Status, status_file},
            unfit::{Filesystem, Unfit},
            wish::{Digest, LimitRequest, WishKey, key_of},
        },
    },
};

/// Further wishes get no answer, so that forged ones cannot take the server's memory.
const MAX_WISHES: usize = 100_000;
/// After a failure, and after a wish has gone, whose data may be going too.
const SOON: Duration = Duration::from_secs(3);

/// The status is written no more often than this for each answer in it, so that many changes share one write.
const STATUS_PAUSE: Duration = Duration::from_micros(20);

/// The walk over one directory's files.
struct Count {
    name: Digest,
    key: WishKey,
    wish: LimitRequest,
    answer: Pin<Box<dyn Future<Output = Answer>>>,
}

struct Agent {
    export: Export,
    watch: WishWatch,
    ids: Arc<Mutex<Ids>>,
    fitness: Result<Filesystem, Unfit>,
    /// By the name of each wish's file.
    answers: BTreeMap<Digest, (WishKey, Answer)>,
    /// The newest comes first, so that a new claim does not wait for all the volumes of a class.
    to_count: Vec<Digest>,
    count: Option<Count>,
    must_read_all: bool,
    /// The inodes that the filesystem had in use when ids were last freed.
    inodes_used: Option<u64>,
    next_round: Instant,
    /// The earliest time for the next status.
    next_status: Instant,
    has_news: bool,
}

impl Agent {
    fn come_back_soon(&mut self) {
        self.next_round = self.next_round.min(Instant::now() + SOON);
    }

    /// One that cannot be read gets no answer, and holds up no other.
    fn read_wish(&self, name: Digest) -> Option<Vec<u8>> {
        let read = self.export.read_wish_on_server(&name.file_name());
        read.inspect_err(|error| tracing::warn!(%name, cause = %error, "cannot read a wish")).ok()?
    }

    fn answer(&mut self, name: Digest, effort: Effort) {
        let Some(bytes) = self.read_wish(name) else {
            self.answers.remove(&name).inspect(|_| self.come_back_soon());
            return;
        };
        let known = self.answers.get(&name).map(|(_, answer)| answer);
        if known.is_none() && self.answers.len() >= MAX_WISHES {
            return;
        }
        let is_queued = known == Some(&Answer::Counting);
        let answer = match LimitRequest::decode(&name.file_name(), &bytes) {
            None => Answer::Refused(Refusal::Unreadable.into()),
            Some(wish) if self.count.as_ref().is_some_and(|it| it.wish.directory().may_overlap(&wish.directory())) => {
                Answer::Counting
            }
            Some(wish) => grant(&self.export, &self.ids, &wish, effort),
        };
        if answer == Answer::Counting && !is_queued {
            self.to_count.push(name);
        }
        self.answers.insert(name, (key_of(&bytes), answer));
    }

    fn start_count(&mut self) {
        while self.count.is_none() {
            let Some(name) = self.to_count.pop() else { break };
            let bytes = self.read_wish(name).unwrap_or_default();
            let Some(wish) = LimitRequest::decode(&name.file_name(), &bytes) else {
                self.answers.remove(&name);
                continue;
            };
            let export = self.export.clone();
            let ids = self.ids.clone();
            let asked = wish.clone();
            let answer = Box::pin(async move {
                let answer = Threads::background(1).run(move || Ok(grant(&export, &ids, &asked, Effort::Walk))).await;
                answer.unwrap_or_else(|error| Answer::Refused(Refusal::Failed(error.cause).into()))
            });
            self.count = Some(Count { name, key: key_of(&bytes), wish, answer });
        }
    }

    fn end_count(&mut self, answer: Answer) {
        let Some(count) = self.count.take() else { return };
        match self.answers.get_mut(&count.name) {
            Some((key, known)) if *key == count.key => *known = answer,
            Some(_) => self.to_count.push(count.name),
            None => {}
        }
    }

    /// What is as wished comes first, so that each id is known to be its directory's before any limit changes.
    fn read_all(&mut self) -> Result<(), FsError> {
        let names = if self.fitness.is_ok() { self.export.wish_names(MAX_WISHES)? } else { Vec::new() };
        self.answers.clear();
        self.to_count.clear();
        names.into_iter().for_each(|name| self.answer(name, Effort::Look));
        for name in std::mem::take(&mut self.to_count) {
            self.answers.remove(&name);
            self.answer(name, Effort::Quick);
        }
        self.must_read_all = false;
        Ok(())
    }

    /// While nothing changes, this makes a few calls whatever the number of volumes.
    fn round(&mut self) -> Result<(), FsError> {
        self.next_round = Instant::now() + HEARTBEAT;
        let fitness = self.export.fitness()?;
        if fitness != self.fitness {
            self.fitness = fitness;
            self.must_read_all = true;
            self.log_fitness();
        }
        self.must_read_all |= self.watch.follow(&self.export)?;
        self.watch.set_locked(&self.export, self.fitness.is_ok())?;
        let inodes_used = Some(self.export.inodes_used()?);
        if self.fitness.is_ok() && inodes_used != self.inodes_used {
            match self.export.quotas().and_then(|quotas| self.ids.lock().free_unused(&quotas)) {
                Ok(()) => self.inodes_used = inodes_used,
                Err(cause) => {
                    tracing::warn!(%cause, "cannot free project ids");
                    self.come_back_soon();
                }
            }
        }
        Ok(())
    }

    fn log_fitness(&self) {
        match &self.fitness {
            Ok(filesystem) => tracing::info!(?filesystem, "the filesystem enforces project quotas"),
            Err(unfit) => tracing::error!("the path cannot enforce sizes, because {}", unfit.explain()),
        }
    }

    fn write_status(&self, is_stopped: bool) -> Result<(), FsError> {
        let answers = self.answers.values().map(|(key, answer)| (key, answer));
        let mut status = Status::new(&self.fitness, answers, Timestamp::now());
        status.is_stopped = is_stopped;
        self.export.write_file(&status_file(), &status.encode())
    }

    /// On a full export this fails, and nothing else is done again for that.
    fn tell_news(&mut self) {
        let written = self.write_status(false).inspect_err(|error| tracing::warn!(cause = %error, "cannot answer now"));
        let pause = STATUS_PAUSE * u32::try_from(self.answers.len()).unwrap_or(0);
        self.has_news = written.is_err();
        self.next_status = Instant::now() + if self.has_news { SOON } else { pause };
    }

    fn take_in(&mut self, changes: &[Change]) -> Result<(), FsError> {
        self.must_read_all |= changes.iter().any(|change| matches!(change, Change::Unknown));
        for change in changes {
            if let Change::LimitRequest(name) = change
                && self.fitness.is_ok()
                && !self.must_read_all
            {
                self.answer(*name, Effort::Quick);
            }
        }
        if self.must_read_all || self.next_round <= Instant::now() {
            self.round()?;
        }
        if self.must_read_all {
            self.read_all()?;
        }
        self.start_count();
        self.has_news = true;
        Ok(())
    }
}

async fn end_of(count: &mut Option<Count>) -> Answer {
    match count {
        Some(count) => count.answer.as_mut().await,
        None => pending().await,
    }
}

/// Serves the export until it is told to stop. A filesystem that cannot enforce is reported in the status, from where
/// the reason reaches each claim.
pub async fn run(export: Export, ids: RangeInclusive<u32>) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut agent = Agent {
        fitness: export.fitness()?,
        watch: WishWatch::new().context("cannot use inotify")?,
        ids: Arc::new(Mutex::new(Ids::new(ids))),
        answers: BTreeMap::new(),
        to_count: Vec::new(),
        count: None,
        must_read_all: true,
        inodes_used: None,
        next_round: Instant::now(),
        next_status: Instant::now(),
        has_news: false,
        export,
    };
    agent.log_fitness();
    loop {
        let changes = tokio::select! {
            changes = agent.watch.changes() => match changes.context("cannot watch the wishes")? {
                changes if changes.is_empty() => continue,
                changes => changes,
            },
            answer = end_of(&mut agent.count) => {
                agent.end_count(answer);
                Vec::new()
            }
            () = sleep_until(agent.next_round) => Vec::new(),
            () = sleep_until(agent.next_status), if agent.has_news => {
                agent.tell_news();
                continue;
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        };
        match agent.take_in(&changes) {
            Ok(()) => {}
            Err(error) if error.errno == Errno::EALREADY => return Err(error.into()),
            Err(error) => {
                tracing::warn!(cause = %error, "cannot look at the export");
                agent.come_back_soon();
            }
        }
    }
    Ok(agent.write_status(true)?)
}
