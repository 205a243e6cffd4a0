//! Runs the programs of the NFS client and of e2fsprogs.

use std::{
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::error::{NodeError, Result, cannot};

/// A program that is not done by the deadline is killed with all that it has started, and reaped.
pub fn run(action: &str, command: &mut Command, deadline: Duration) -> Result<()> {
    let start = format!("start {:?}, which the node plugin's image has", command.get_program());
    let command = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
    let child = command.spawn().map_err(cannot(start))?;
    let group = Pid::from_raw(child.id().cast_signed());
    let (sender, ended) = mpsc::channel();
    thread::Builder::new()
        .spawn(move || drop(sender.send(child.wait_with_output())))
        .map_err(cannot("start a thread"))?;
    let Ok(output) = ended.recv_timeout(deadline) else {
        _ = killpg(group, Signal::SIGKILL);
        return Err(NodeError::Program { action: action.into(), output: format!("it timed out after {deadline:?}") });
    };
    let output = output.map_err(cannot(action))?;
    if output.status.success() {
        return Ok(());
    }
    let words = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    Err(NodeError::Program {
        action: action.into(),
        output: if words.is_empty() { output.status.to_string() } else { words },
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_program_that_times_out_is_killed_and_reaped() {
        let folder = tempfile::tempdir().unwrap();
        let mut hanging = Command::new("sh");
        hanging.args(["-c", "echo $$ >pid; exec sleep 600"]).current_dir(&folder);
        let error = run("mount", &mut hanging, Duration::from_secs(2)).unwrap_err();
        assert!(error.to_string().contains("timed out"), "{error}");
        let process = format!("/proc/{}", std::fs::read_to_string(folder.path().join("pid")).unwrap().trim());
        let is_reaped = (0..500).any(|_| {
            thread::sleep(Duration::from_millis(20));
            !Path::new(&process).exists()
        });
        assert!(is_reaped);
    }
}
