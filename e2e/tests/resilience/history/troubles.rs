//! What befalls the leader, while a standby is running.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use e2e::TestEnv;
use fastrand::Rng;
use nix::sys::signal::Signal;

use crate::replica::{Replica, SHORT_LEASE, lease_field};
use crate::trap::{self, Fault};

const WATCHED: [&str; 3] = ["persistentvolumes", "persistentvolumeclaims", "storageclasses"];

pub struct Replicas<'a> {
    env: &'a TestEnv,
    replicas: [Replica<'a>; 2],
    /// When each one's trouble ends.
    troubled_until: [Option<Instant>; 2],
}

impl<'a> Replicas<'a> {
    pub fn new(env: &'a TestEnv) -> Self {
        Self { env, replicas: Replica::pair_with(env, e2e::Launch::as_unsquashed_root), troubled_until: [None; 2] }
    }

    pub fn make_trouble(&mut self, rng: &mut Rng) -> Option<String> {
        let holder = lease_field(self.env, "holderIdentity");
        let index = self.replicas.iter().position(|replica| replica.name == holder)?;
        let leader = &self.replicas[index];
        // Some troubles end within the Lease, and some outlast it.
        let period = rng.choice([Duration::ZERO, SHORT_LEASE / 4, SHORT_LEASE / 2, SHORT_LEASE * 3 / 2])?;
        let (resource, fault, mut writes) = (rng.choice(WATCHED)?, rng.choice(Fault::ALL)?, rng.u32(1..12));
        let what = match rng.u8(..8) {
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

    /// Ends the troubles whose time is up, and restarts a replica that was killed.
    pub fn revive(&mut self) {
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
