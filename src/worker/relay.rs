//! Serves one call: passes on what restic writes, and ends it when its caller goes.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    process::Child,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::launch::{Settings, launch};
use crate::model::backups::call::{Answer, Call, Complaint};

const LOOK_PAUSE: Duration = Duration::from_millis(100);
/// restic removes its lock in this time, unless the back end fails.
pub const TIME_TO_END: Duration = Duration::from_secs(3);

/// Ends when the caller has hung up, or the worker is stopping.
fn await_hang_up(mut stream: &UnixStream, is_stopping: &AtomicBool) {
    let is_silent = |read: io::Result<usize>| {
        read.is_err_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted))
    };
    while is_silent(stream.read(&mut [0])) && !is_stopping.load(Relaxed) {}
}

/// A process that has not been waited for keeps its id.
fn end(child: &Mutex<Child>) {
    let signal = |signal| {
        let mut child = child.lock();
        matches!(child.try_wait(), Ok(None)) && signal_to(&child, signal)
    };
    let kill_at = Instant::now() + TIME_TO_END;
    if signal(Signal::TERM) {
        while Instant::now() < kill_at && matches!(child.lock().try_wait(), Ok(None)) {
            thread::sleep(LOOK_PAUSE);
        }
        signal(Signal::KILL);
    }
}

fn signal_to(child: &Child, signal: Signal) -> bool {
    kill_process(Pid::from_child(child), signal)
        .inspect_err(|error| tracing::warn!(%error, "cannot end restic"))
        .is_ok()
}

pub fn relay(stream: &UnixStream, settings: &Settings, is_stopping: &AtomicBool) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    let call: Call = serde_json::from_str(&line)?;
    let writer = Mutex::new(stream);
    // restic dies, and leaves its lock, if nobody reads what it writes. So a caller that has gone changes nothing here.
    let send = |answer| {
        _ = writer.lock().write_all(&[serde_json::to_vec(&answer).unwrap_or_default(), b"\n".to_vec()].concat());
    };
    stream.set_read_timeout(Some(LOOK_PAUSE))?;
    let (mut child, credentials) = match settings.credentials().and_then(|it| Ok((launch(&call, &it)?, it))) {
        Ok(started) => started,
        Err(refusal) => {
            send(Answer::Refused(refusal));
            return Ok(());
        }
    };
    let (mut output, errors) = child.stdout.take().zip(child.stderr.take()).ok_or(ErrorKind::BrokenPipe)?;
    let child = Mutex::new(child);
    thread::scope(|threads| {
        threads.spawn(|| {
            await_hang_up(stream, is_stopping);
            end(&child);
        });
        let complaints = threads.spawn(|| {
            for line in BufReader::new(errors).split(b'\n').map_while(Result::ok) {
                let (kind, text) = Complaint::read(&String::from_utf8_lossy(&line));
                send(Answer::Complaint(kind, credentials.redact(text)));
            }
        });
        let mut buffer = vec![0; 48 << 10];
        while let Ok(length @ 1..) = output.read(&mut buffer) {
            send(Answer::Output(BASE64_STANDARD.encode(&buffer[..length])));
        }
        drop(complaints.join());
        let ended = child.lock().wait();
        send(Answer::Ended(ended.ok().and_then(|status| status.code())));
        stream.shutdown(Shutdown::Both)
    })
}
