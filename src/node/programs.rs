//! Runs the programs of the NFS client, of e2fsprogs and of device-mapper.

use std::{
    os::unix::process::CommandExt,
    process::{Command, Output, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::error::{NodeError, Result, cannot};

/// For a program that is not safe to kill in the middle, and that only waits while the server does.
pub const NO_DEADLINE: Duration = Duration::MAX;

/// Returns what the program has printed.
pub fn run(action: &str, command: &mut Command, deadline: Duration) -> Result<String> {
    let output = finish(action, command, deadline)?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(NodeError::Program { action: action.into(), output: complaint(&output) }),
    }
}

/// What a program that has failed says, in one line.
pub fn complaint(output: &Output) -> String {
    let said = String::from_utf8_lossy(&[&*output.stderr, &output.stdout].join(&b' ')).into_owned();
    let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
    if words.is_empty() { output.status.to_string() } else { words }
}

/// A program that is not done by the deadline is killed with all that it has started, and reaped.
pub fn finish(action: &str, command: &mut Command, deadline: Duration) -> Result<Output> {
    let start = format!("start {:?}, which the node plugin's image has", command.get_program());
    let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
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
    output.map_err(cannot(action))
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
