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
pub struct WriteGate {
    is_open: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Whether `settled` waits for its writes.
    is_awaited: bool,
}

impl WriteGate {
    pub fn new(is_open: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_open: Arc::new(is_open), is_awaited: true }
    }

    pub fn and(&self, is_open: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let outer = self.clone();
        Self { is_awaited: self.is_awaited, ..Self::new(move || outer.is_open() && is_open()) }
    }

    /// For writes that may hang with a former export, which must not hold up a change of leader.
    pub fn unawaited(&self) -> Self {
        Self { is_awaited: false, ..self.clone() }
    }

    pub fn is_open(&self) -> bool {
        (self.is_open)()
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
        WRITES_IN_FLIGHT.fetch_add(self.is_awaited.into(), SeqCst);
        let result = self.check().and_then(|()| call());
        #[cfg(feature = "failpoints")]
        let result = result.and_then(|done| super::failpoints::ask("after", &describe).map(|()| done));
        WRITES_IN_FLIGHT.fetch_sub(self.is_awaited.into(), SeqCst);
        result
    }
}
