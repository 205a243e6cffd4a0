//! A restic repository on a real server, with its Secret, and the worker that a controller reaches it through.

use std::{
    fs::{self, Permissions},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Mutex},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::{Controller, Launch, Outcome, Process, Wire, free_port, repository, run, scratch_dir, tool, until};

/// Some tests run restic as another user, who may not reach the checkout.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = scratch_dir("restic");
    run(Command::new("cp").arg(tool("backup", "restic")).arg(&folder)).ok();
    folder
});

pub struct Repository {
    /// As its server stores it.
    pub dir: PathBuf,
    pub url: String,
    pub port: u16,
    home: PathBuf,
    command: Command,
    server: Mutex<Option<Process>>,
}

impl Repository {
    pub const PASSWORD: &str = "correct-horse";
    pub const KEY_ID: &str = "the-access-key";
    pub const SECRET_KEY: &str = "the-secret-key";

    fn new(address: &str, url: impl Fn(&str) -> String, serve: impl Fn(&str, &Path) -> Command) -> Self {
        let (home, port) = (scratch_dir("repository"), free_port());
        let (dir, address) = (home.join("data"), format!("{address}:{port}"));
        [&dir, &home.join("secret"), &home.join("tmp")].iter().for_each(|dir| fs::create_dir(dir).expect("a folder"));
        fs::set_permissions(home.join("tmp"), Permissions::from_mode(0o777)).expect("the folder is ours");
        let mut command = serve(&address, &dir);
        command.env("HOME", &home);
        let repository = Self { url: url(&address), command, dir, port, home, server: Mutex::default() };
        // Without keys, restic would ask the machine's cloud for some.
        let keys = [
            ("RESTIC_PASSWORD", Self::PASSWORD),
            ("AWS_ACCESS_KEY_ID", Self::KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET_KEY),
        ];
        keys.iter().for_each(|(key, value)| repository.set_key(key, &format!("{value}\n")));
        *repository.server.lock().unwrap() =
            Some(Process::spawn(&repository.command, &repository.home.join("server.log")));
        until("the repository's server to listen", || TcpStream::connect(&address).is_ok());
        repository
    }

    /// One that exists, behind `rclone serve restic`. Its key is cheap to derive, which saves half a second for each run.
    pub fn served(address: &str, flags: &[&str]) -> Self {
        Self::new(
            address,
            |address| format!("rest:http://{address}/"),
            |address, dir| {
                run(Command::new("cp").arg("-r").arg(repository().join("e2e/fixtures/repository/.")).arg(dir)).ok();
                let mut rclone = Command::new(tool("backup", "rclone"));
                rclone
                    .args(["serve", "restic", "--config=", "--cache-objects=false", "--addr", address])
                    .args(flags)
                    .arg(dir);
                rclone
            },
        )
    }

    pub fn rest() -> Self {
        Self::served("127.0.0.1", &[])
    }

    /// As `rest`, with a key that costs what a real one does.
    pub fn with_real_key() -> Self {
        let repository = Self::rest();
        run(Command::new("rm").args(["-r", "config", "keys"]).current_dir(&repository.dir)).ok();
        repository.restic(&["init"]).ok();
        repository
    }

    /// A bucket of MinIO that has yet to be made.
    pub fn s3(address: &str) -> Self {
        let repository = Self::new(
            address,
            |address| format!("s3:http://{address}/bucket"),
            |address, dir| {
                let mut minio = Command::new(tool("backup", "minio"));
                minio.args(["server", "--quiet", "--address", address]).arg(dir);
                minio.envs([("MINIO_ROOT_USER", Self::KEY_ID), ("MINIO_ROOT_PASSWORD", Self::SECRET_KEY)]);
                minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
                minio
            },
        );
        let health = format!("http://{address}:{}/minio/health/cluster", repository.port);
        until("MinIO to be ready", || ureq::get(&health).config().proxy(None).build().call().is_ok());
        repository
    }

    /// Workers that start from now on reach the server through the result.
    pub fn behind_a_wire(&mut self) -> Wire {
        let wire = Wire::to(self.port);
        self.url = self.url.replace(&self.port.to_string(), &wire.port.to_string());
        wire
    }

    pub fn stop(&self) {
        self.server.lock().unwrap().take();
    }

    pub fn start(&self) {
        *self.server.lock().unwrap() = Some(Process::spawn(&self.command, &self.home.join("server.log")));
        until("the repository's server to listen", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    /// As when the pod is replaced.
    pub fn forget_caches(&self) {
        run(Command::new("sh").args(["-ec", "rm -rf tmp/* stock-cache"]).current_dir(&self.home)).ok();
    }

    /// Changes the Secret.
    pub fn set_key(&self, key: &str, value: &str) {
        fs::write(self.secret().join(key), value).expect("the folder is ours");
    }

    pub fn secret(&self) -> PathBuf {
        self.home.join("secret")
    }

    /// Stock restic, as an administrator would run it with nothing of ours left.
    pub fn restic_command(&self) -> Command {
        let mut restic = Command::new(PROGRAMS.join("restic"));
        restic.env_clear().env("RESTIC_REPOSITORY", &self.url).env("RESTIC_PASSWORD", Self::PASSWORD);
        restic.envs([("AWS_ACCESS_KEY_ID", Self::KEY_ID), ("AWS_SECRET_ACCESS_KEY", Self::SECRET_KEY)]);
        restic.env("RESTIC_CACHE_DIR", self.home.join("stock-cache"));
        restic
    }

    pub fn restic(&self, arguments: &[&str]) -> Outcome {
        run(self.restic_command().args(arguments))
    }

    /// restic's snapshots: two for each backup, and one for each note.
    #[track_caller]
    pub fn snapshots(&self) -> Vec<Value> {
        serde_json::from_value(self.restic(&["snapshots", "--json", "--no-lock"]).json()).expect("a list")
    }

    /// The worker in the pod of this controller.
    #[track_caller]
    pub fn worker(&self, controller: Launch) -> Controller {
        let places = format!("{}:{}", PROGRAMS.display(), std::env::var("PATH").unwrap_or_default());
        let launch =
            controller.backing_up(self).env("BACKUP_REPOSITORY", &self.url).env("BACKUP_SECRET_PATH", self.secret());
        let worker = launch.env("PATH", places).env("TMPDIR", self.home.join("tmp")).into_worker().spawn();
        worker.logged(&["started"]);
        worker
    }
}

impl Launch<'_> {
    /// As the site `home`.
    pub fn backing_up(self, repository: &Repository) -> Self {
        let socket = repository.home.join(format!("{}.socket", self.environment().id));
        self.env("BACKUP_SOCKET", socket).env("BACKUP_NAME", "home")
    }
}

impl Controller {
    /// The ids of the restics that this worker runs.
    pub fn children(&self) -> Vec<i32> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.id())).into_iter().flatten().flatten();
        let listed = tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
        listed.flat_map(|ids| Vec::from_iter(ids.split_whitespace().filter_map(|id| id.parse().ok()))).collect()
    }

    pub fn kill_children(&self) {
        self.children().into_iter().for_each(|id| _ = kill(Pid::from_raw(id), Signal::SIGKILL));
    }

    /// As when its container ends.
    pub fn kill_with_children(&self) {
        self.pause();
        self.kill_children();
        self.kill();
    }
}
