//! The hidden commands by which a command on a workstation reaches into the pod. Each reads one line of JSON.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, stdin};

use super::{
    local, output,
    settings::{OtherExports, Target},
};
use crate::{
    doctor::{self, ExamineRequest},
    model::commands::protocol::{MAX_REQUEST_BYTES, Reply},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    others: OtherExports,
}

async fn read<T: DeserializeOwned>() -> Result<T> {
    let mut line = String::new();
    BufReader::new(stdin().take(MAX_REQUEST_BYTES)).read_line(&mut line).await?;
    ensure!(line.ends_with('\n'), "the request is incomplete, or longer than {MAX_REQUEST_BYTES} bytes");
    serde_json::from_str(&line)
        .map_err(|error| anyhow::anyhow!("it may run an older release than this command ({error})"))
}

fn write(value: &impl Serialize) -> Result<()> {
    output::print(&serde_json::to_string(value)?)
}

/// Passes a request to the controller, and its replies back.
pub async fn relay(args: Args) -> Result<ExitCode> {
    let request = read().await?;
    let stream = match local::connect(&args.target).await {
        Ok(stream) => stream,
        Err(error) => return write(&Reply::Unavailable(format!("{error:#}"))).map(|()| ExitCode::SUCCESS),
    };
    let mut input = stdin();
    tokio::select! {
        asked = local::ask_controller(stream, &request, |reply| drop(write(&reply))) => asked?,
        // A container runtime does not end this process when its caller has gone. It only closes the input.
        _ = input.read_u8() => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// Looks at one export and its server for `doctor`. It needs no controller, which may be what is broken.
pub async fn examine(args: Args) -> Result<ExitCode> {
    let settings = &args.target.export;
    let exports = args.others.beside(settings.address()?, settings.mount_path())?;
    let question: ExamineRequest = read().await?;
    let named = question.export.as_deref().map_or(Ok(exports.default()), |name| exports.named(name))?;
    let mounted = settings.mounted(&exports).into_iter().find(|(id, _)| *id == named.id);
    let (_, export) = mounted.with_context(|| format!("{named} is not mounted in it"))?;
    write(&doctor::examine_for(question, export, named.address.host()).await)?;
    Ok(ExitCode::SUCCESS)
}
