//! Makes an export as slow as a busy server, for the programs that preload `slow.c`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::{Export, Launch, TestEnv, preloadable, scratch_dir};

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| preloadable("e2e/src/slow.c"));

pub struct SlowExport {
    pub variables: [(&'static str, OsString); 4],
    /// Grows by a byte for each delayed call.
    tally: PathBuf,
}

impl SlowExport {
    pub fn new(export: &Export, milliseconds: usize) -> Self {
        Self::below(&export.dir, milliseconds)
    }

    /// For several exports in one folder.
    pub fn below(folder: &Path, milliseconds: usize) -> Self {
        let tally = scratch_dir("slow").join("tally");
        fs::write(&tally, "").expect("a scratch file");
        let variables = [
            ("LD_PRELOAD", LIBRARY.clone().into()),
            ("SLOW_ROOT", folder.canonicalize().expect("the export's folder").into()),
            ("SLOW_MILLISECONDS", milliseconds.to_string().into()),
            ("SLOW_TALLY", tally.clone().into()),
        ];
        Self { variables, tally }
    }

    pub fn controller<'a>(&self, env: &'a TestEnv) -> Launch<'a> {
        self.variables.iter().fold(env.controller(), |launch, (name, value)| launch.env(name, value))
    }

    /// The number of calls on the export since this was last asked.
    pub fn take_calls(&self) -> usize {
        let calls = fs::read(&self.tally).expect("the tally").len();
        fs::write(&self.tally, "").expect("the tally");
        calls
    }

    /// Checks that each of `items` can have met a delay since the last check. A static binary would meet none.
    #[track_caller]
    pub fn assert_delayed(&self, items: usize) {
        let calls = self.take_calls();
        assert!(calls >= items, "only {calls} calls were delayed for {items} items: is the program linked statically?");
    }
}
