//! A wall clock that a test can set, for the programs that preload `clock.c`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};

use crate::{Launch, preloadable, scratch_dir};

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| preloadable("e2e/src/clock.c"));

/// It can be set while the controller runs, and keeps ticking. The monotonic clock and files' times stay right.
pub struct Clock {
    path: PathBuf,
    offset: File,
}

impl Clock {
    /// A clock that is right until it is set.
    pub fn right() -> Self {
        let path = scratch_dir("clock").join("offset");
        let offset = File::create_new(&path).expect("a scratch file");
        let clock = Self { path, offset };
        clock.set_off_by(SignedDuration::ZERO);
        clock
    }

    /// A negative offset puts it behind the true time.
    pub fn set_off_by(&self, offset: SignedDuration) {
        self.offset.write_all_at(&offset.as_secs().to_ne_bytes(), 0).expect("the offset is written");
    }

    pub fn set_to(&self, time: Timestamp) {
        self.set_off_by(time.duration_since(Timestamp::now()));
    }
}

impl Launch<'_> {
    /// Use `via` too: by a wrong clock the API server's certificate is not valid, and a proxy has none.
    pub fn with_clock(self, clock: &Clock) -> Self {
        self.env("LD_PRELOAD", &*LIBRARY).env("CLOCK_OFFSET_FILE", &clock.path)
    }
}
