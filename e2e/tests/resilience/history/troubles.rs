//! What befalls the leader, while a standby is running.

use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use e2e::{Answer, Clock, FsWrite, Gate, Launch, PATIENCE, Phase, TestEnv, eventually, until, within};
use fastrand::Rng;
use nix::errno::Errno;
use nix::sys::signal::Signal;

use crate::replica::{Replica, SHORT_LEASE, lease_field};
use crate::trap::{self, Fault};

/// A leader notices within this time that its command has gone.
const QUIET: Duration = Duration::from_millis(1200);
const WATCHED: [&str; 3] = ["persistentvolumes", "persistentvolumeclaims", "storageclasses"];

const NEED_NO_SPACE: [&str; 5] = ["rename", "unlink", "rmdir", "chmod", "chown"];

/// A copy that waits at a gate.
pub struct HeldCopy {
    pub gate: Gate,
    arrivals: mpsc::Receiver<()>,
}

impl HeldCopy {
    pub fn is_reached_within(&self, limit: Duration) -> bool {
        self.arrivals.recv_timeout(limit).is_ok()
    }
}

pub struct Replicas<'a> {
    env: &'a TestEnv,
    replicas: [Replica<'a>; 2],
    /// When each one's trouble ends.
    troubled_until: [Option<Instant>; 2],
    /// They are paused or stopped until `carry_on`.
    are_halted: bool,
}

impl<'a> Replicas<'a> {
    pub fn new(env: &'a TestEnv, clock: &Clock) -> Self {
        Self::with(env, |launch| launch.as_unsquashed_root().with_clock(clock))
    }

    pub fn with(env: &'a TestEnv, change: impl Fn(Launch<'a>) -> Launch<'a>) -> Self {
        Self { env, replicas: Replica::pair_with(env, change), troubled_until: [None; 2], are_halted: false }
    }

    fn holder(&self) -> Option<usize> {
        let holder = lease_field(self.env, "holderIdentity");
        self.replicas.iter().position(|replica| replica.name == holder)
    }

    pub fn leader(&self) -> Option<&Replica<'a>> {
        Some(&self.replicas[self.holder()?])
    }

    /// A fault at a chosen write would replace the hook that keeps the export full, so `may_trap` can forbid it.
    pub fn make_trouble(&mut self, may_trap: bool, rng: &mut Rng) -> Option<String> {
        let index = self.holder()?;
        let leader = &self.replicas[index];
        let holder = &leader.name;
        // Some troubles end within the Lease, and some outlast it.
        let period = rng.choice([Duration::ZERO, SHORT_LEASE / 4, SHORT_LEASE / 2, SHORT_LEASE * 3 / 2])?;
        let resource = rng.choice(WATCHED)?;
        let fault = rng.choice(Fault::ALL)?;
        let mut writes = rng.u32(1..12);
        let what = match rng.u8(..if may_trap { 8 } else { 5 }) {
            0 => {
                leader.process().kill();
                format!("is killed for {period:?}")
            }
            1 | 2 => {
                leader.process().pause();
                format!("is paused for {period:?}")
            }
            3 => {
                leader.proxy.hold_watches(resource);
                format!("hears nothing of {resource} for {period:?}")
            }
            4 => {
                leader.proxy.expire_watches();
                return Some(format!("{holder} has its watches expired"));
            }
            _ => {
                let what = format!("{holder} will meet {fault:?} in {writes} writes");
                trap::set(leader, move |write, phase| {
                    (phase == fault.phase() && fault.can_befall(write)).then_some(())?;
                    writes = writes.checked_sub(1)?;
                    (writes == 0).then_some(fault)
                });
                return Some(what);
            }
        };
        self.troubled_until[index] = Some(Instant::now() + period);
        Some(format!("{holder} {what}"))
    }

    pub fn disturb(&mut self, rng: &mut Rng) {
        println!("  {}", self.make_trouble(true, rng).unwrap_or_default());
    }

    /// Gives a command, disturbs it or not, and says whether it reported success.
    pub fn order(&mut self, arguments: &[&str], rng: &mut Rng) -> bool {
        println!("{}", arguments.join(" "));
        let disturbance = rng.u8(..5);
        if disturbance == 0 {
            self.disturb(rng);
        }
        let command = eventually("a leader", || self.leader()).spawn_command(&[arguments, &["--yes"]].concat());
        sleep(Duration::from_millis(rng.u64(..900)));
        match disturbance {
            1 | 2 => self.disturb(rng),
            3 => command.kill(),
            _ => {}
        }
        let status = within(3 * PATIENCE, "the command to end", || {
            self.revive();
            command.status()
        });
        println!("  {status}: {}", command.log().lines().last().unwrap_or_default());
        status.success()
    }

    /// Takes back a fault that has not been met, and waits until all has been well for a while.
    pub fn await_cut_overs(&mut self, have_ended: impl Fn() -> bool) {
        self.replicas.iter().for_each(|replica| trap::set(replica, |_, _| None));
        let mut since = Instant::now();
        until("every claim to be Bound, and every cut-over to end", || {
            self.revive();
            if !self.is_well() || !have_ended() {
                since = Instant::now();
            }
            since.elapsed() > QUIET
        });
    }

    pub fn pause(&mut self) {
        self.replicas.iter().for_each(|replica| replica.process().pause());
        self.are_halted = true;
    }

    pub fn stop(&mut self) {
        self.replicas.iter().for_each(|replica| replica.process().kill());
        self.are_halted = true;
    }

    /// Ends a pause or a stop, and any other trouble.
    pub fn carry_on(&mut self) {
        self.are_halted = false;
        self.troubled_until = [Some(Instant::now()); 2];
        self.revive();
    }

    fn intercept(&self, hook: impl Fn(&FsWrite) -> Answer + Clone + Send + Sync + 'static) {
        self.replicas.iter().for_each(|replica| replica.faults.intercept(hook.clone()));
    }

    pub fn fill_export(&self) {
        self.intercept(|write| {
            let fails = write.phase == Phase::Before && !NEED_NO_SPACE.contains(&&*write.operation);
            if fails { Answer::Fail(Errno::ENOSPC) } else { Answer::Go }
        });
    }

    pub fn make_room(&self) {
        self.intercept(|_| Answer::Go);
    }

    /// Holds any copy just before it makes the file with this name.
    pub fn hold_copy_of(&self, name: &str) -> HeldCopy {
        let (arrived, arrivals) = mpsc::channel();
        let copy = HeldCopy { gate: Gate::default(), arrivals };
        let gate = copy.gate.clone();
        let ending = format!("/{name}");
        self.intercept(move |write| {
            if write.phase == Phase::Before && write.operation == "create" && write.path.ends_with(&ending) {
                // Nobody listens once the gate is open.
                _ = arrived.send(());
                gate.pass();
            }
            Answer::Go
        });
        copy
    }

    /// Ends the troubles whose time is up, and restarts a replica that was killed.
    pub fn revive(&mut self) {
        if self.are_halted {
            return;
        }
        for (replica, until) in self.replicas.iter().zip(&mut self.troubled_until) {
            if until.take_if(|until| *until <= Instant::now()).is_some() {
                replica.proxy.release_watches();
                replica.process().resume();
            }
            if let (None, Some(status)) = (until, replica.process().status()) {
                assert_eq!(status.signal(), Some(Signal::SIGKILL as i32), "{} ended by itself", replica.name);
                replica.spawn();
            }
        }
    }

    /// Whether nobody is in trouble, and somebody is at work.
    pub fn is_well(&self) -> bool {
        let is_leading = |replica: &Replica| {
            let log = replica.process().log();
            log.rfind("leading") > log.rfind("lost the Lease")
        };
        self.troubled_until == [None; 2]
            && !self.replicas.iter().any(Replica::has_ended)
            && self.replicas.iter().any(is_leading)
    }

    pub fn writes(&self) -> Vec<String> {
        self.replicas.iter().flat_map(Replica::writes).collect()
    }
}
