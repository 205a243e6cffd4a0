//! The released binary and today's, of which one at a time serves an environment.

use std::path::{Path, PathBuf};

use e2e::{Claim, Controller, FaultServer, FsWrite, Launch, TestEnv, Volume, released_program, text};
use serde_json::Value;

use crate::data::filled;

pub struct Turns<'a> {
    pub env: &'a TestEnv,
    /// The binary whose turn it is comes first.
    programs: [PathBuf; 2],
    controller: Controller,
    faults: FaultServer,
    claims_made: usize,
}

impl<'a> Turns<'a> {
    pub fn start(env: &'a TestEnv, programs: [PathBuf; 2]) -> Self {
        let faults = FaultServer::start();
        let controller = env.controller().program(&programs[0]).with_faults(&faults).start();
        Self { env, programs, controller, faults, claims_made: 0 }
    }

    /// Runs a command with the binary whose turn it is.
    pub fn launch(&self) -> Launch<'a> {
        self.env.controller().program(&self.programs[0])
    }

    /// A claim whose name is `name` and a number, since each story is played more than once.
    pub fn claim(&mut self, name: &str, patch: Value) -> Claim {
        self.claims_made += 1;
        self.env.claim_with(&format!("{name}-{}", self.claims_made), patch)
    }

    /// A bound claim whose files are marked with its name.
    #[track_caller]
    pub fn volume(&mut self, name: &str, patch: Value) -> Volume {
        filled(self.env, &self.claim(name, patch))
    }

    /// Stops one binary, as an upgrade or a rollback does, and starts the other.
    #[track_caller]
    pub fn switch(&mut self) {
        assert!(self.controller.terminate().success());
        self.start_other();
    }

    /// Gives the turn to `program`, unless it has it.
    pub fn switch_to(&mut self, program: &Path) {
        if self.programs[0] != program {
            self.switch();
        }
    }

    /// Sets some work off, kills the binary at the chosen write, and starts the other.
    #[track_caller]
    pub fn switch_at<T>(&mut self, write: fn(&FsWrite) -> bool, set_off: impl FnOnce(&mut Self) -> T) -> T {
        let gate = self.faults.hold(write);
        let result = set_off(self);
        gate.reached();
        self.controller.kill();
        self.start_other();
        result
    }

    /// Checks that the binary whose turn it is can explain every directory on the export.
    #[track_caller]
    pub fn assert_all_is_understood(&self) {
        let program = self.programs[0].display();
        assert!(!self.controller.log().contains("ignoring"), "{program} ignores a record");
        let volumes = self.launch().run(&["volumes", "-o", "json"]).json();
        // The released binary calls these two folders leftovers, and leaves them alone.
        let is_newer = |row: &Value| {
            let is_named = |folder| text(&row["path"]).ends_with(folder);
            self.programs[0] == released_program()
                && ["/.nfs-provisioner-snapshots", "/.nfs-provisioner-cut-overs"].into_iter().any(is_named)
        };
        let is_understood =
            |row: &Value| is_newer(row) || !["unexplained", "foreign", "leftover"].contains(&text(&row["state"]));
        assert!(volumes.as_array().unwrap().iter().all(is_understood), "{program} lists {volumes:#}");
        let archives = self.launch().run(&["archives", "-o", "json"]).json();
        assert!(archives.as_array().unwrap().iter().all(|row| row["recorded"] == true), "{program} lists {archives:#}");
    }

    #[track_caller]
    fn start_other(&mut self) {
        assert!(!self.controller.log().contains("ignoring"), "{} ignores a record", self.programs[0].display());
        self.programs.swap(0, 1);
        println!("  the turn of {}", self.programs[0].display());
        self.faults = FaultServer::start();
        self.controller = self.launch().with_faults(&self.faults).start();
    }
}
