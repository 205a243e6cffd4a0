//! Makes one chosen write go wrong, whether it is to the API or to the export.

use std::sync::{Arc, Mutex};

use e2e::{Answer, FsWrite, Phase, Request, Verdict, text};
use nix::errno::Errno;
use serde_json::Value;

use crate::replica::Replica;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    CrashBefore,
    CrashAfter,
    /// The write is made, and the caller gets a broken connection or EIO.
    ReplyLost,
    /// The write is made, and the caller gets the error that an NFS server gives to the same call sent again.
    Retransmitted,
}

impl Fault {
    pub const ALL: [Self; 4] = [Self::CrashBefore, Self::CrashAfter, Self::ReplyLost, Self::Retransmitted];

    pub fn phase(self) -> Phase {
        if self == Self::CrashBefore { Phase::Before } else { Phase::After }
    }

    pub fn is_crash(self) -> bool {
        matches!(self, Self::CrashBefore | Self::CrashAfter)
    }

    pub fn can_befall(self, write: &str) -> bool {
        self != Self::Retransmitted || error_when_repeated(write).is_some()
    }
}

fn error_when_repeated(write: &str) -> Option<Errno> {
    match write.split(' ').next()? {
        "mkdir" | "link" | "symlink" => Some(Errno::EEXIST),
        "rename" | "unlink" | "rmdir" => Some(Errno::ENOENT),
        _ => None,
    }
}

/// Nothing for a read, or for a renewal of the Lease, which comes by the clock.
pub fn describe_request(request: &Request) -> Option<String> {
    if !request.is_write() || (request.resource() == "leases" && request.method == "PUT") {
        return None;
    }
    let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
    let path = request.path.split('?').next().unwrap_or_default();
    Some(format!("{} {path} {}", request.method, text(&body["reason"])).trim_end().into())
}

pub fn describe_write(write: &FsWrite) -> String {
    format!("{} {}", write.operation, write.path)
}

/// Shows each write to `choose`, before and after it is made, and carries out the fault that it gives.
pub fn set(replica: &Replica, choose: impl FnMut(&str, Phase) -> Option<Fault> + Send + 'static) {
    let choose = Mutex::new(choose);
    let slot = replica.slot.clone();
    let spring = Arc::new(move |write: &str, phase| {
        // Held until the process is dead, so that no other write slips through.
        let mut choose = choose.lock().unwrap();
        let fault = choose(write, phase)?;
        if fault.is_crash() {
            slot.lock().unwrap().as_ref()?.kill();
        }
        Some(fault)
    });
    let on_api = spring.clone();
    replica.proxy.intercept(move |request, phase| {
        describe_request(request).and_then(|write| on_api(&write, phase)).map_or(Verdict::Pass, |_| Verdict::Disconnect)
    });
    replica.faults.intercept(move |write| {
        let description = describe_write(write);
        match spring(&description, write.phase) {
            None => Answer::Go,
            Some(Fault::Retransmitted) => Answer::Fail(error_when_repeated(&description).unwrap_or(Errno::EIO)),
            Some(_) => Answer::Fail(Errno::EIO),
        }
    });
}
