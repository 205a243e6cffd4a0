//! One run of restic: asks the worker for it, and follows it to its end.

use std::{
    io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    path::Path,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::model::{
    backups::{
        call::{Answer, Call, Complaint},
        failure::{Complaints, ResticError, Trouble},
    },
    error::Explanation,
};

const LOOK_PAUSE: Duration = Duration::from_millis(100);
/// The worker kills a restic that has not ended by then.
const TIME_TO_END: Duration = Duration::from_secs(8);
/// restic pauses for less before it sends a request again.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_mins(2);

#[derive(Clone, Copy)]
pub struct Restic<'a> {
    pub socket: &'a Path,
    /// Once this is false, restic is ended.
    pub is_wanted: &'a dyn Fn() -> bool,
    /// It is given the files and the bytes that are done.
    pub report: &'a dyn Fn(u64, u64),
}

/// How a run is judged.
#[derive(Clone, Copy)]
pub struct Terms {
    /// Follows "cannot".
    pub doing: &'static str,
    /// How long the back end may fail. restic itself would try for 15 minutes.
    pub patience: Duration,
    pub is_harmless: fn(&str) -> bool,
}

/// restic's output.
struct Session<'a> {
    restic: Restic<'a>,
    terms: Terms,
    stream: BufReader<UnixStream>,
    line: Vec<u8>,
    unread: Cursor<Vec<u8>>,
    complaints: Complaints,
    /// When the first and the last of the failures in a row came.
    failing: Option<(Instant, Instant)>,
    end: Option<Result<(), ResticError>>,
}

fn no_worker(cause: impl std::fmt::Display) -> ResticError {
    let fix = "If this lasts, read the state and the log of the container backup in the provisioner's pod";
    let explanation =
        Explanation { cause: format!("the backup worker does not answer: {cause}"), fix: Some(fix.into()) };
    ResticError { trouble: Trouble::Other, explanation }
}

impl Session<'_> {
    /// `None` if there is none yet.
    fn next_answer(&mut self) -> io::Result<Option<Answer>> {
        match self.stream.read_until(b'\n', &mut self.line) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => Ok(None),
            Ok(0) => Err(io::Error::other("it has ended")),
            read => read.and_then(|_| Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.line))?))),
        }
    }

    fn note(&mut self, kind: Complaint, text: String) -> Result<(), ResticError> {
        self.complaints.add(kind, text, self.terms.is_harmless);
        let earlier = self.failing.filter(|(_, last)| last.elapsed() < LONGEST_RETRY_PAUSE);
        self.failing = match kind {
            Complaint::Retry => Some((earlier.map_or_else(Instant::now, |(first, _)| first), Instant::now())),
            Complaint::Recovered => None,
            _ => return Ok(()),
        };
        let Some((first, last)) = self.failing else { return Ok(()) };
        let failure = self.complaints.failure(self.terms.doing, None);
        // restic waits even for a bucket that does not exist.
        if last - first >= self.terms.patience || failure.trouble == Trouble::NoRepository {
            Err(failure)
        } else {
            Ok(())
        }
    }

    fn advance(&mut self) -> Result<(), ResticError> {
        if !(self.restic.is_wanted)() {
            return Err(ResticError::new(Trouble::Cancelled, "restic was stopped".into()));
        }
        match self.next_answer().map_err(no_worker)? {
            None => {}
            Some(Answer::Output(text)) => self.unread = Cursor::new(BASE64_STANDARD.decode(text).map_err(no_worker)?),
            Some(Answer::Complaint(kind, text)) => self.note(kind, text)?,
            Some(Answer::Ended(code)) => self.end = Some(self.complaints.judge(self.terms.doing, code)),
            Some(Answer::Refused(explanation)) => return Err(ResticError { trouble: Trouble::Other, explanation }),
        }
        Ok(())
    }

    /// Waits for restic to remove its lock, and to leave the directory that the caller is about to erase.
    fn hang_up(&mut self) {
        let give_up_at = Instant::now() + TIME_TO_END;
        _ = self.stream.get_ref().shutdown(Shutdown::Write);
        while Instant::now() < give_up_at && self.next_answer().is_ok() {}
    }
}

impl Read for Session<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.fill_buf()?.is_empty() && self.end.is_none() {
            if let Err(error) = self.advance() {
                self.end = Some(Err(error));
            }
        }
        self.unread.read(buffer)
    }
}

impl Restic<'_> {
    /// `read` is given restic's output. What it returns counts only if restic has succeeded.
    pub(super) fn run<T>(
        self,
        call: &Call,
        terms: Terms,
        read: impl FnOnce(&mut dyn BufRead) -> io::Result<T>,
    ) -> Result<(T, Complaints), ResticError> {
        let connect = || {
            let mut stream = UnixStream::connect(self.socket)?;
            stream.set_read_timeout(Some(LOOK_PAUSE))?;
            stream.write_all(&[serde_json::to_vec(call)?, b"\n".to_vec()].concat())?;
            io::Result::Ok(BufReader::new(stream))
        };
        let mut session = Session {
            restic: self,
            terms,
            stream: connect().map_err(no_worker)?,
            line: Vec::new(),
            unread: Cursor::default(),
            complaints: Complaints::default(),
            failing: None,
            end: None,
        };
        let value = read(&mut BufReader::new(&mut session));
        let value = value.and_then(|value| io::copy(&mut session, &mut io::sink()).map(|_| value));
        session.hang_up();
        session.end.transpose()?;
        let unread = |error| ResticError::new(Trouble::Other, format!("cannot {}: {error}", terms.doing));
        Ok((value.map_err(unread)?, session.complaints))
    }
}
