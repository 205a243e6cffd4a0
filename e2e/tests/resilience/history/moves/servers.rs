//! The two exports of a history, and what the install's settings say of them.

use e2e::{Export, Launch, TestEnv, merged};
use serde_json::{Value, json};

use crate::tenant::is_on;

pub struct Servers {
    pub exports: [Export; 2],
    /// The index of the export `default`.
    pub default: usize,
    pub is_other_draining: bool,
    pub lost: Vec<Export>,
}

impl Servers {
    pub fn new(env: &TestEnv) -> Self {
        let exports = [env.export.clone(), env.extra_export("second")];
        Self { exports, default: 0, is_other_draining: false, lost: Vec::new() }
    }

    pub fn name(&self, index: usize) -> &'static str {
        if index == self.default { "default" } else { "other" }
    }

    pub fn is_draining(&self, index: usize) -> bool {
        self.is_other_draining && index != self.default
    }

    /// The index of the export that has this path of the server.
    pub fn having(&self, path: &Value) -> Option<usize> {
        self.exports.iter().position(|export| is_on(export, path))
    }

    /// Calls an export lost, and puts an empty one in its place.
    pub fn replace(&mut self, env: &TestEnv, index: usize) {
        let new = env.extra_export(&format!("spare-{}", self.lost.len()));
        self.lost.push(std::mem::replace(&mut self.exports[index], new));
    }

    pub fn settings<'a>(&self, launch: Launch<'a>) -> Launch<'a> {
        let other =
            merged(self.exports[1 - self.default].as_extra("other"), &json!({"draining": self.is_other_draining}));
        let lost = |(number, export): (usize, &Export)| {
            merged(export.as_extra(&format!("lost-{number}")), &json!({"lost": true}))
        };
        let extra = [other].into_iter().chain(self.lost.iter().enumerate().map(lost));
        // A move of many volumes outlasts many renewals, and the other histories have the changes of leader.
        launch.env("LEASE_DURATION", "15s").serving(&self.exports[self.default]).with_extra_exports(extra)
    }
}
