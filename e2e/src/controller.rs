//! Runs the binary under test: as the controller, or as a command.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use nix::unistd::geteuid;
use serde_json::Value;

use crate::process::BY_PATH;
use crate::{
    Export, FaultServer, Outcome, PATIENCE, Process, Proxy, TestEnv, provisioner_program, run_with_input, scratch_dir,
    until,
};

/// Settings for one run. They start as an environment's, with the ServiceAccount's token.
/// The binary has no capabilities, as without `actAsOwner`, so file modes apply to it as they do under `root_squash`.
#[derive(Clone)]
pub struct Launch<'a> {
    env: &'a TestEnv,
    program: PathBuf,
    variables: BTreeMap<String, OsString>,
    wrapper: Vec<OsString>,
    arguments: Vec<OsString>,
    capabilities: Vec<&'static str>,
    /// Whether the wrapper ends as root, here or in a user namespace, and so has capabilities to drop.
    is_root: bool,
}

impl<'a> Launch<'a> {
    pub(crate) fn new(env: &'a TestEnv) -> Self {
        let launch = Self {
            env,
            program: provisioner_program(),
            variables: BTreeMap::new(),
            wrapper: Vec::new(),
            arguments: Vec::new(),
            capabilities: Vec::new(),
            is_root: geteuid().is_root(),
        };
        let launch = env.driver.iter().fold(launch, |launch, driver| launch.env("CSI_DRIVER_NAME", driver));
        launch
            .env("PROVISIONER_NAME", &env.provisioner)
            .env("NFS_SERVER", "127.0.0.1")
            .env("NFS_PATH", &env.export.server_path)
            .env("MOUNT_PATH", &env.export.dir)
            .env("LOCAL_EXPORT", "true")
            .env("POD_NAMESPACE", &env.id)
            .env("POD_NAME", "replica-0")
            .env("HTTP_ADDR", "127.0.0.1:0")
            .env("USAGE_INTERVAL", "0")
            .talking_to(&env.api.url)
    }

    pub fn environment(&self) -> &TestEnv {
        self.env
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(Into::into));
        self
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().into());
        self
    }

    /// Runs it through a program that ends by executing its arguments, such as `prlimit` or `unshare`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper.extend(wrapper.iter().map(Into::into));
        self
    }

    /// Runs it in a mount namespace of its own, after a shell command has run there. Needs `has_user_namespaces`.
    pub fn after_mounting(mut self, command: &str) -> Self {
        let script = format!(r#"cd "$MOUNT_PATH" && {command} && exec "$@""#);
        self.is_root = true;
        self.under(&["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"])
    }

    /// Gives it what the chart's pod has, with which it can act as a file's owner. Needs `has_root`.
    pub fn as_squashed_root(mut self) -> Self {
        self.capabilities.extend(["setuid", "setgid"]);
        self
    }

    /// Stands in for a server with `no_root_squash`, which lets root read, write and `chown` any file. Needs `has_root`.
    pub fn as_unsquashed_root(mut self) -> Self {
        self.capabilities.extend(["chown", "dac_override", "fsetid"]);
        self
    }

    /// Also lets it set the mode and times of another user's file, as such a server does. On a local folder that takes
    /// `CAP_FOWNER`, which hides two checks that a real node makes: the sticky bit, and protected hard links.
    pub fn as_owner_of_all(mut self) -> Self {
        self.capabilities.push("fowner");
        self.as_unsquashed_root()
    }

    /// The backup worker's container has these too, if it can act as owners.
    pub(crate) fn into_worker(mut self) -> Self {
        self.capabilities
            .extend(self.capabilities.contains(&"setuid").then_some(["kill", "fowner"]).into_iter().flatten());
        self.args(&["backup-worker"])
    }

    /// Serves this export in place of the environment's.
    pub fn serving(self, export: &Export) -> Self {
        self.env("NFS_PATH", &export.server_path).env("MOUNT_PATH", &export.dir)
    }

    /// Has this export as its former one, mounted.
    pub fn leaving(self, former: &Export) -> Self {
        self.env("FORMER_NFS_PATH", &former.server_path).env("FORMER_MOUNT_PATH", &former.dir)
    }

    /// Also serves these exports, under these names.
    pub fn beside(self, exports: &[(&str, &Export)]) -> Self {
        self.with_extra_exports(exports.iter().map(|(name, export)| export.as_extra(name)))
    }

    pub fn with_extra_exports(self, items: impl IntoIterator<Item = Value>) -> Self {
        self.env("EXTRA_EXPORTS", Value::from_iter(items).to_string())
    }

    pub fn via(self, proxy: &Proxy) -> Self {
        self.talking_to(&proxy.url)
    }

    pub fn with_faults(self, server: &FaultServer) -> Self {
        self.env("NFS_PROVISIONER_FAULT_SOCKET", &server.socket)
    }

    /// For commands that people run from a workstation, never for the controller.
    pub fn as_administrator(self) -> Self {
        let kubeconfig = self.env.cluster.kubeconfig.clone();
        self.env("KUBECONFIG", kubeconfig)
    }

    /// Starts the controller and waits for nothing.
    pub fn spawn(&self) -> Controller {
        Controller(Process::spawn(&self.command(), &scratch_dir(&self.env.id).join("controller.log")))
    }

    /// Starts the controller and waits until it leads.
    #[track_caller]
    pub fn start(&self) -> Controller {
        let controller = self.spawn();
        controller.logged(&["leading"]);
        controller
    }

    /// Runs it with these arguments to its end, which must come soon.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.run_typing(arguments, "")
    }

    pub fn run_typing(&self, arguments: &[&str], input: &str) -> Outcome {
        let limited = ["timeout", "--signal=KILL", &PATIENCE.as_secs().to_string()];
        run_with_input(&mut self.clone().under(&limited).args(arguments).command(), input)
    }

    fn talking_to(self, url: &str) -> Self {
        let kubeconfig = self.env.cluster.kubeconfig_with(url, &self.env.token, &self.env.id);
        self.env("KUBECONFIG", kubeconfig)
    }

    fn dropping_capabilities(&self) -> Vec<OsString> {
        if !self.is_root {
            return Vec::new();
        }
        let kept: String = self.capabilities.iter().flat_map(|name| [",+", name]).collect();
        ["setpriv", "--no-new-privs", "--inh-caps=-all", &format!("--bounding-set=-all{kept}")].map(Into::into).into()
    }

    fn command(&self) -> Command {
        let program = [self.program.clone().into()];
        let words = [&self.wrapper[..], &self.dropping_capabilities(), &program, &self.arguments].concat();
        let mut command = Command::new(BY_PATH);
        command.args(words).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(&self.variables);
        command
    }
}

/// A running controller. Signals and the log are those of its `Process`.
pub struct Controller(Process);

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl Controller {
    /// Where it serves HTTP, as `127.0.0.1:PORT`.
    #[track_caller]
    pub fn address(&self) -> String {
        let line = self.logged(&["serving HTTP"]);
        let (_, rest) = line.split_once("127.0.0.1:").expect("it serves on loopback");
        format!("127.0.0.1:{}", rest.chars().take_while(char::is_ascii_digit).collect::<String>())
    }

    /// The status and body of a GET.
    #[track_caller]
    pub fn http(&self, path: &str) -> (u16, String) {
        let request = ureq::get(format!("http://{}{path}", self.address())).config();
        let request = request.proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE)).build();
        let mut response = request.call().unwrap_or_else(|error| panic!("GET {path}: {error}"));
        (response.status().as_u16(), response.body_mut().read_to_string().expect("a body of text"))
    }

    #[track_caller]
    pub fn ready(&self) {
        until("the controller to be ready", || self.http("/readyz").0 == 200);
    }

    /// The value of the series `nfs_provisioner_<name>` that has all of `labels`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.http("/metrics").1.lines().find_map(|line| {
            let rest = line.strip_prefix("nfs_provisioner_")?.strip_prefix(name)?;
            let has = |(label, value): &(&str, &str)| rest.contains(&format!("{label}=\"{value}\""));
            (rest.starts_with([' ', '{']) && labels.iter().all(has)).then(|| rest.rsplit(' ').next()?.parse().ok())?
        })
    }

    #[track_caller]
    pub fn metric_becomes(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        until(&format!("{name}{labels:?} to be {value}"), || self.metric(name, labels) == Some(value));
    }
}
