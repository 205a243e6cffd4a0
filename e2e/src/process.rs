//! Child processes that cannot outlive this one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::eventually;

const LOG_LINES_SHOWN: usize = 60;
/// Runs its arguments. With a bare name and a changed `PATH`, Rust would fork this large process, which is slow.
pub(crate) const BY_PATH: &str = "/usr/bin/env";

type SpawnRequest = (Command, mpsc::Sender<io::Result<Child>>);

/// The kernel signals a child when the *thread* that started it ends, so one immortal thread starts them all.
static SPAWNER: LazyLock<mpsc::Sender<SpawnRequest>> = LazyLock::new(|| {
    let (requests, queue) = mpsc::channel::<SpawnRequest>();
    thread::spawn(move || queue.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.spawn()))));
    requests
});

/// A program in the background. It is killed when dropped, and shows the end of its log if a test is failing.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    /// Takes the program, arguments and variables of `command`. Of our own environment, only `PATH` is inherited.
    pub fn spawn(command: &Command, log: &Path) -> Self {
        let output = File::create(log).expect("a log file");
        let mut guarded = Command::new(BY_PATH);
        guarded
            .args(["setpriv", "--pdeathsig", "KILL"])
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .stdin(Stdio::null())
            .stdout(output.try_clone().expect("a second handle on the log"))
            .stderr(output);
        let (reply, spawned) = mpsc::channel();
        SPAWNER.send((guarded, reply)).expect("the spawner runs");
        let child = spawned.recv().expect("the spawner answers").expect("env starts");
        Self { child: Mutex::new(child), log: log.into() }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// All that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a line that has all of `words`.
    #[track_caller]
    pub fn logged(&self, words: &[&str]) -> String {
        eventually(&format!("a log line with {words:?}"), || {
            let status = self.status();
            let line = self.log().lines().find(|line| words.iter().all(|word| line.contains(word))).map(String::from);
            assert!(line.is_some() || status.is_none(), "the process ended ({status:?}) without logging {words:?}");
            line
        })
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().expect("the child is ours")
    }

    #[track_caller]
    pub fn exited(&self) -> ExitStatus {
        eventually("the process to end", || self.status())
    }

    /// SIGTERM, and waits for the end.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exited()
    }

    /// SIGKILL, and waits for the end.
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
        self.child.lock().unwrap().wait().expect("the child is ours");
    }

    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().unwrap();
        // The id of a reaped child may be another process's by now.
        if matches!(child.try_wait(), Ok(None)) {
            kill(Pid::from_raw(child.id().cast_signed()), signal).expect("the child is ours");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- end of {}\n{}", self.log.display(), tail.join("\n"));
        }
    }
}

/// What a finished command did.
#[derive(Debug)]
pub struct Outcome {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The errors of a command that must have failed.
    #[track_caller]
    pub fn refused(self) -> String {
        assert!(!self.success, "the command succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        let output = self.ok();
        serde_json::from_str(&output).unwrap_or_else(|error| panic!("not JSON ({error}):\n{output}"))
    }
}

pub fn run(command: &mut Command) -> Outcome {
    run_with_input(command, "")
}

pub fn run_with_input(command: &mut Command, input: &str) -> Outcome {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("{command:?} does not start: {error}"));
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let output = thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().expect("the child is ours")
    });
    let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome { success: output.status.success(), stdout: lossy(&output.stdout), stderr: lossy(&output.stderr) }
}
