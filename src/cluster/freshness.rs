//! Tells whether a watch can vouch for what the cache holds.

use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

/// A watch that has been silent for longer may be dead. A working one gets a bookmark every minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Freshness {
    /// When the server last sent something. Absent while the watch lists, is broken, or catches up.
    heard_at: watch::Sender<Option<Instant>>,
    list_wanted: Notify,
}

fn longest_silence() -> Duration {
    #[cfg(feature = "failpoints")]
    if let Ok(text) = std::env::var("NFS_PROVISIONER_WATCH_SILENCE") {
        return humantime::parse_duration(&text).unwrap_or(LONGEST_SILENCE);
    }
    LONGEST_SILENCE
}

impl Freshness {
    pub fn vouch(&self, heard_at: Instant) {
        self.heard_at.send_replace(Some(heard_at));
    }

    pub fn doubt(&self) {
        self.heard_at.send_replace(None);
    }

    /// Ends when the watch works and has spoken lately. A silent one is replaced by a new list.
    pub async fn current(&self) {
        let mut changes = self.heard_at.subscribe();
        let is_silent = |heard_at: &mut Instant| heard_at.elapsed() > longest_silence();
        loop {
            drop(changes.wait_for(Option::is_some).await);
            if !self.heard_at.send_if_modified(|heard_at| heard_at.take_if(is_silent).is_some()) {
                return;
            }
            self.list_wanted.notify_one();
        }
    }

    pub async fn list_wanted(&self) {
        self.list_wanted.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_broken_watch_does_not_vouch_and_needs_no_list() {
        let freshness = Freshness::default();
        freshness.vouch(Instant::now());
        assert!(freshness.current().now_or_never().is_some());
        freshness.doubt();
        assert!(freshness.current().now_or_never().is_none());
        assert!(freshness.list_wanted().now_or_never().is_none());
    }
}
