//! The worker's socket. A wrong setting does not end the worker, since that would keep its pod from being ready.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};

use super::{
    launch::Settings,
    relay::{TIME_TO_END, relay},
};

/// Ends at SIGTERM or SIGINT.
pub async fn serve(settings: Settings) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    drop(fs::remove_file(&settings.socket));
    umask(Mode::from_bits_truncate(0o177));
    let listener = UnixListener::bind(&settings.socket)
        .with_context(|| format!("cannot listen on BACKUP_SOCKET {:?}", settings.socket))?;
    umask(Mode::from_bits_truncate(0o077));
    match settings.credentials() {
        Ok(_) => tracing::info!("started"),
        Err(cause) => tracing::warn!(%cause, "started, but cannot run restic"),
    }
    let shared = Arc::new((settings, AtomicBool::new(false)));
    loop {
        let stream = tokio::select! {
            accepted = listener.accept() => accepted?.0.into_std()?,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        };
        stream.set_nonblocking(false)?;
        let shared = shared.clone();
        // Each call has a new thread, since it may confine that.
        thread::Builder::new().spawn(move || {
            relay(&stream, &shared.0, &shared.1).inspect_err(|error| tracing::debug!(%error, "a call has ended early"))
        })?;
    }
    shared.1.store(true, Relaxed);
    let give_up_at = Instant::now() + TIME_TO_END * 2;
    while Arc::strong_count(&shared) > 1 && Instant::now() < give_up_at {
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
