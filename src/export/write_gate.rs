//! The one gate that every write passes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use nix::errno::Errno;

/// Process-wide, because a hung call outlives the leadership under which it began.
static WRITES_IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);

/// Says whether we may still write.
#[derive(Clone)]
pub struct WriteGate(Arc<dyn Fn() -> bool + Send + Sync>);

impl WriteGate {
    pub fn new(is_open: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(is_open))
    }

    pub fn and(&self, is_open: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let outer = self.clone();
        Self::new(move || outer.is_open() && is_open())
    }

    pub fn is_open(&self) -> bool {
        (self.0)()
    }

    /// Waits until no write is in flight. If every gate is closed by then, no write can follow.
    pub async fn settled() {
        while WRITES_IN_FLIGHT.load(SeqCst) > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub(super) fn check(&self) -> nix::Result<()> {
        if self.is_open() { Ok(()) } else { Err(Errno::ECANCELED) }
    }

    #[cfg_attr(not(feature = "failpoints"), expect(unused_variables))]
    pub(super) fn write<T>(
        &self,
        describe: impl Fn() -> String,
        call: impl FnOnce() -> nix::Result<T>,
    ) -> nix::Result<T> {
        #[cfg(feature = "failpoints")]
        super::failpoints::ask("before", &describe)?;
        WRITES_IN_FLIGHT.fetch_add(1, SeqCst);
        let result = self.check().and_then(|()| call());
        #[cfg(feature = "failpoints")]
        let result = result.and_then(|done| super::failpoints::ask("after", &describe).map(|()| done));
        WRITES_IN_FLIGHT.fetch_sub(1, SeqCst);
        result
    }
}
