//! Starts restic with its credentials, in its directory, as its user, and perhaps confined.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, path_beneath_rules,
};
use nix::unistd::geteuid;

use crate::{
    export::Export,
    model::{
        acting::Acting,
        backups::{
            call::{Call, Place},
            secret::Credentials,
        },
        error::{Explain, Explanation},
    },
};

/// What restic reads to find and trust a server, and the loaders that some of its builds name.
const PUBLIC_FILES: [&str; 7] = [
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/ssl/certs",
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux-aarch64.so.1",
];

/// restic would have to read the files that these name, and then a tenant's symlink could lead it there too.
const KEY_FILES: [&str; 2] = ["GOOGLE_APPLICATION_CREDENTIALS", "RESTIC_TLS_CLIENT_CERT"];

pub struct Settings {
    pub socket: PathBuf,
    pub repository: String,
    /// Where the Secret is mounted. It is read for each run, so it may come late or change.
    pub secret: PathBuf,
}

fn failure(cause: String, fix: &str) -> Explanation {
    Explanation { cause, fix: Some(fix.into()) }
}

impl Settings {
    pub fn credentials(&self) -> Result<Credentials, Explanation> {
        let read =
            |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, fs::read_to_string(entry.path()).ok()?));
        Credentials::new(&self.repository, fs::read_dir(&self.secret).into_iter().flatten().flatten().filter_map(read))
    }
}

fn open(place: &Place) -> Result<File, Explanation> {
    let export = Export::new(place.mount_path.clone(), place.address.clone(), place.accepts_local);
    export.with_acting(Acting::of_this_process(true)).open_place(place).map_err(|error| error.explain())
}

/// Keeps this thread, and what it starts, out of all that a symlink in `tree` could lead to: other volumes, the Secret,
/// and `/proc`, which has the credentials too.
fn confine(tree: &File, program: &Path, credentials: &Credentials) -> Result<(), RulesetError> {
    let certificates = credentials.0.get("RESTIC_CACERT").into_iter().flat_map(|files| files.split(','));
    let readable = PUBLIC_FILES.into_iter().chain(certificates).map(Path::new).chain([program]);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))?
        .create()?
        .add_rule(PathBeneath::new(tree, AccessFs::ReadFile | AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(ABI::V1)))?
        .add_rules(path_beneath_rules([env::temp_dir()], AccessFs::from_all(ABI::V1)))?
        .restrict_self()
        .map(drop)
}

/// It may confine the calling thread for good.
pub fn launch(call: &Call, credentials: &Credentials) -> Result<Child, Explanation> {
    let places = env::var_os("PATH").unwrap_or_default();
    let program = env::split_paths(&places).map(|folder| folder.join("restic")).find(|program| program.is_file());
    let program = program.ok_or_else(|| {
        failure("the backup worker has no restic".into(), "Give backup.image the Dockerfile's target backup")
    })?;
    let (directory, input) =
        (call.directory.as_ref().map(open).transpose()?, call.input.as_ref().map(open).transpose()?);
    let uid = call.user.map_or(geteuid().as_raw(), |user| user.uid);
    let mut restic = Command::new(&program);
    restic
        .args(call.arguments.iter().map(|argument| OsStr::from_bytes(argument)))
        .envs(&credentials.0)
        // restic closes its cache to other users.
        .env("RESTIC_CACHE_DIR", env::temp_dir().join(format!("restic-{uid}")))
        .env("RESTIC_PROGRESS_FPS", "2")
        .stdin(input.map_or_else(Stdio::piped, Stdio::from))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    if let Some(user) = call.user {
        restic.uid(user.uid).gid(user.gid);
    }
    if let Some(directory) = &directory {
        // Its user may not pass the folders above, and a name may come to mean another directory. So it learns no path.
        restic.current_dir(format!("/proc/self/fd/{}", directory.as_raw_fd())).env("PWD", "/proc/self/cwd");
        if call.is_confined {
            if let Some(key) = KEY_FILES.iter().find(|key| credentials.0.contains_key(**key)) {
                let cause =
                    format!("backupFrom is volume, where restic may read no secret file, but the Secret sets {key}");
                return Err(failure(cause, "Set backupFrom to snapshot"));
            }
            confine(directory, &program, credentials).map_err(|error| {
                let cause = format!(
                    "backupFrom is volume, but this node's kernel cannot confine restic with Landlock ({error})"
                );
                failure(
                    cause,
                    "Set backupFrom to snapshot, or run the provisioner on a node that has Landlock turned on",
                )
            })?;
        }
    }
    let fix = "The container backup needs the capabilities SETUID, SETGID and KILL, which the chart gives it";
    let mut child =
        restic.spawn().map_err(|error| failure(format!("cannot start restic as the user {uid}: {error}"), fix))?;
    child.stdin.take().into_iter().for_each(|mut input| _ = input.write_all(b"\n"));
    Ok(child)
}
