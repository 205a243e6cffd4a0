//! `cp`: brings a file or a folder of a snapshot or an archive to this machine.

use std::{
    ffi::OsString,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;

use super::{
    destination::Destination,
    output,
    parser::id_and_path,
    responder::Responder,
    settings::{OneExport, Target},
};
use crate::model::{
    commands::files::Reading,
    text::{counted, printable},
};

const REPORT_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(
    after_help = "The copy is yours. It keeps times and modes, less your umask and the setuid, setgid and sticky bits."
)]
pub struct Args {
    /// A snapshot or an archive, and a path from the top of its volume
    #[arg(value_name = "ID:PATH")]
    source: OsString,
    /// The name of the copy, which must not exist yet
    #[arg(value_name = "DEST")]
    destination: PathBuf,
    #[command(flatten)]
    export: OneExport,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (id, path) = id_and_path(&args.source)?;
    let shown = args.destination.display();
    ensure!(
        args.destination.symlink_metadata().is_err(),
        "{shown} exists, and nothing is replaced or added to. Give the copy a new name, such as {}",
        if args.destination.is_dir() {
            args.destination.join(if path.0.is_root() { &id } else { path.0.name() })
        } else {
            args.destination.with_added_extension(&id)
        }
        .display()
    );
    let mut destination = Destination::new(&args.destination)?;
    let mut reported_at = Instant::now();
    let take = |piece| {
        destination.take(piece)?;
        if reported_at.elapsed() >= REPORT_PAUSE {
            reported_at = Instant::now();
            output::show_progress(&format!(
                "Copying: {} files, {}",
                destination.entries,
                ByteSize(destination.bytes())
            ));
        }
        Ok(())
    };
    let reading = Reading { id, path, export: args.export.name(), is_whole: true };
    let read = tokio::select! {
        read = Responder::read_files(&args.target, reading, take) => read,
        Ok(()) = tokio::signal::ctrl_c() => Err(anyhow!("the command was interrupted")),
    };
    match read.and_then(|()| destination.finish()) {
        Err(error) if destination.entries == 0 => return Err(error),
        copied => copied.with_context(|| format!("{shown} is incomplete, so remove it"))?,
    }
    if destination.left_out > 0 {
        let special = counted(destination.left_out, "pipe, socket or device is", "pipes, sockets or devices are");
        output::advise(&format!("Warning: {special} left out."));
    }
    ensure!(destination.entries > 0, "there was nothing to copy");
    let files = counted(destination.entries, "file or folder", "files and folders");
    output::print(&printable(&format!("Copied {files} ({}) to {shown}.", ByteSize(destination.bytes()))))?;
    Ok(ExitCode::SUCCESS)
}
