//! The one gate that every write passes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use nix::errno::Errno;

/// An export keeps this count, not a gate, because a hung call outlives the leadership under which it began.
#[derive(Clone, Default)]
pub(super) struct WritesInFlight(Arc<AtomicUsize>);

impl WritesInFlight {
    pub async fn ended(&self) {
        while self.0.load(SeqCst) > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Says whether we may still write.
#[derive(Clone)]
pub struct WriteGate {
    is_open: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Whether `Export::settled` waits for its writes.
    is_awaited: bool,
    in_flight: WritesInFlight,
}

impl WriteGate {
    pub fn new(is_open: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_open: Arc::new(is_open), is_awaited: true, in_flight: WritesInFlight::default() }
    }

    pub fn and(&self, is_open: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let outer = self.clone();
        Self { is_open: Arc::new(move || outer.is_open() && is_open()), ..self.clone() }
    }

    /// For writes that may hang with another export, which must not hold up a change of leader.
    pub fn unawaited(&self) -> Self {
        Self { is_awaited: false, ..self.clone() }
    }

    pub fn is_open(&self) -> bool {
        (self.is_open)()
    }

    pub(super) fn counting_in(self, in_flight: &WritesInFlight) -> Self {
        Self { in_flight: in_flight.clone(), ..self }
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
        self.in_flight.0.fetch_add(self.is_awaited.into(), SeqCst);
        let result = self.check().and_then(|()| call());
        #[cfg(feature = "failpoints")]
        let result = result.and_then(|done| super::failpoints::ask("after", &describe).map(|()| done));
        self.in_flight.0.fetch_sub(self.is_awaited.into(), SeqCst);
        result
    }
}
