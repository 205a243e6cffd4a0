//! The source server's clock, by which its files are dated. Ours may differ from it by any amount.

use std::time::{Duration, Instant};

use nix::sys::time::TimeSpec;

use crate::{
    export::{dir::Stat, error::FsError, root::Export},
    model::paths::export_path::{ExportPath, RESERVED},
};

/// A server's clock may be this coarse, so a file can change again within this time and keep its ctime.
const TICK: Duration = Duration::from_secs(2);
/// A ctime that is further ahead was given before the clock was set back.
const LONGEST_LEAD: Duration = Duration::from_secs(60);

pub struct ServerClock {
    start: TimeSpec,
    started_at: Instant,
}

impl ServerClock {
    /// Has the server date the folder of the records.
    pub fn start(export: &Export) -> Result<Self, FsError> {
        let folder = export.root()?.open_or_make(RESERVED, 0o1777);
        let dated = folder.and_then(|folder| folder.touch().and_then(|()| folder.stat_afresh("".as_ref())));
        let start = dated.map_err(export.cannot("set the time of", &ExportPath::default().child(RESERVED)))?.changed;
        Ok(Self { start, started_at: Instant::now() })
    }

    pub fn now(&self) -> TimeSpec {
        self.start + self.started_at.elapsed().into()
    }

    /// Whether any further change must give the entry another ctime.
    pub fn is_settled(&self, stat: &Stat) -> bool {
        stat.changed <= self.now() - TICK.into()
    }

    pub fn has_changed_since_start(&self, stat: &Stat) -> bool {
        (self.start..self.now() + LONGEST_LEAD.into()).contains(&stat.changed)
    }
}
