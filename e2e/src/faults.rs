//! The other end of the `failpoints` feature: sees each filesystem write before and after it is made.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use nix::errno::Errno;

use crate::{Gate, Phase, scratch_dir};

#[derive(Clone, Debug)]
pub struct FsWrite {
    pub phase: Phase,
    /// Such as `mkdir`, `rename` or `unlink`.
    pub operation: String,
    pub path: String,
}

impl FsWrite {
    pub fn is_of_records(&self) -> bool {
        self.path.contains(".nfs-provisioner/") || self.path.ends_with(".nfs-provisioner")
    }
}

#[derive(Clone, Copy)]
pub enum Answer {
    Go,
    /// Before a write, skips it. After a write, hides its success.
    Fail(Errno),
}

type Hook = Arc<dyn Fn(&FsWrite) -> Answer + Send + Sync>;

#[derive(Default)]
struct Shared {
    hook: Mutex<Option<Hook>>,
    writes: Mutex<Vec<FsWrite>>,
}

pub struct FaultServer {
    pub(crate) socket: PathBuf,
    shared: Arc<Shared>,
}

impl FaultServer {
    pub fn start() -> Self {
        let socket = scratch_dir("faults").join("socket");
        let listener = UnixListener::bind(&socket).expect("a Unix socket");
        let shared = Arc::<Shared>::default();
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(shared) = weak.upgrade() else { return };
                thread::spawn(move || answer(&shared, &stream));
            }
        });
        Self { socket, shared }
    }

    /// Replaces the hook that decides each write. It may block.
    pub fn intercept(&self, hook: impl Fn(&FsWrite) -> Answer + Send + Sync + 'static) {
        *self.shared.hook.lock().unwrap() = Some(Arc::new(hook));
    }

    /// Replaces the hook with one that holds the chosen writes at a gate.
    pub fn hold(&self, chosen: impl Fn(&FsWrite) -> bool + Send + Sync + 'static) -> Gate {
        let gate = Gate::default();
        let held = gate.clone();
        self.intercept(move |write| {
            if chosen(write) {
                held.pass();
            }
            Answer::Go
        });
        gate
    }

    /// Every write that was about to be made.
    pub fn writes(&self) -> Vec<FsWrite> {
        self.shared.writes.lock().unwrap().clone()
    }
}

impl Drop for FaultServer {
    fn drop(&mut self) {
        // The listener ends at the first connection after the state is gone.
        self.shared = Arc::default();
        drop(UnixStream::connect(&self.socket));
    }
}

fn answer(shared: &Shared, mut stream: &UnixStream) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    let mut words = line.trim_end().splitn(3, ' ');
    let phase = match words.next() {
        Some("before") => Phase::Before,
        Some("after") => Phase::After,
        _ => return Ok(()),
    };
    let mut word = || words.next().unwrap_or_default().to_owned();
    let write = FsWrite { phase, operation: word(), path: word() };
    if phase == Phase::Before {
        shared.writes.lock().unwrap().push(write.clone());
    }
    let hook = shared.hook.lock().unwrap().clone();
    match hook.map_or(Answer::Go, |hook| hook(&write)) {
        Answer::Go => stream.write_all(b"go\n"),
        Answer::Fail(errno) => stream.write_all(format!("errno {}\n", errno as i32).as_bytes()),
    }
}
