//! A real control plane on loopback: etcd, kube-apiserver and kube-controller-manager.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::json;

use crate::requirements::assert_room_for_snapshots;
use crate::{Api, PATIENCE, Process, free_port, kube_program, run, scratch_dir, text, within};

const CERTIFICATE: &str = "apiserver.crt";
const DEFAULT_ACCOUNT: &str = "/api/v1/namespaces/default/serviceaccounts/default";

pub struct Cluster {
    /// An administrator's client.
    pub api: Api,
    /// An administrator's kubeconfig.
    pub kubeconfig: PathBuf,
    pub etcd_url: String,
    etcd_peer_url: String,
    api_port: u16,
    dir: PathBuf,
    /// The controller manager is the last.
    processes: Mutex<Vec<Process>>,
}

/// A snapshot of a cluster's etcd.
pub struct EtcdBackup(PathBuf);

impl Cluster {
    /// The control plane that all tests of this process share.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(Cluster::start);
        assert_room_for_snapshots();
        SHARED.clone()
    }

    /// A control plane of one's own, which ends when it is dropped.
    pub fn start() -> Arc<Self> {
        let dir = scratch_dir("cluster");
        let token: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        fs::write(dir.join("tokens.csv"), format!("{token},admin,admin,system:masters\n")).expect("a token file");

        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let etcd_peer_url = format!("http://127.0.0.1:{}", free_port());
        let api_port = free_port();
        let processes = vec![start_etcd(&dir, &etcd_url, &etcd_peer_url), start_api_server(&dir, &etcd_url, api_port)];
        let url = format!("https://127.0.0.1:{api_port}");
        let api = await_start(&processes, "the API server", || {
            let api = Api::new(&url, &fs::read(dir.join(CERTIFICATE)).ok()?, &token);
            is_ready(&api).then_some(api)
        });

        let processes = Mutex::new(processes);
        let mut cluster = Self { api, kubeconfig: PathBuf::new(), etcd_url, etcd_peer_url, api_port, dir, processes };
        cluster.kubeconfig = cluster.kubeconfig_with(&url, &token, "default");
        let processes = cluster.processes.get_mut().unwrap();
        processes.push(start_controller_manager(&cluster.dir, &cluster.kubeconfig));
        await_start(processes, "the controller manager", || cluster.api.get(DEFAULT_ACCOUNT));
        Arc::new(cluster)
    }

    /// Does `work` unseen by the controller manager, and then starts a new one without waiting for it.
    pub fn without_controller_manager(&self, work: impl FnOnce()) {
        let mut processes = self.processes.lock().unwrap();
        processes.pop();
        work();
        processes.push(start_controller_manager(&self.dir, &self.kubeconfig));
    }

    #[track_caller]
    pub fn backup(&self) -> EtcdBackup {
        let snapshot = scratch_dir("etcd-backup").join("snapshot.db");
        run(self.etcdctl().args(["--endpoints", &self.etcd_url, "snapshot", "save"]).arg(&snapshot)).ok();
        EtcdBackup(snapshot)
    }

    /// Restores etcd, and restarts the control plane at the same address. Resource versions go back too.
    /// Tokens stay valid if their ServiceAccount is in the backup. Never call this on the shared cluster.
    #[track_caller]
    pub fn restore(&self, backup: &EtcdBackup) {
        let mut processes = self.processes.lock().unwrap();
        processes.clear();
        let data = self.dir.join("etcd");
        fs::remove_dir_all(&data).expect("etcd's data is ours");
        let mut restore = self.etcdctl();
        restore.args(["snapshot", "restore"]).arg(&backup.0).arg("--data-dir").arg(&data);
        restore.arg(format!("--initial-cluster=default={}", self.etcd_peer_url));
        run(restore.args(["--initial-advertise-peer-urls", &self.etcd_peer_url])).ok();

        processes.push(start_etcd(&self.dir, &self.etcd_url, &self.etcd_peer_url));
        processes.push(start_api_server(&self.dir, &self.etcd_url, self.api_port));
        await_start(&processes, "the API server", || is_ready(&self.api).then_some(()));
        // The controller manager shows that it is at work by making this account again.
        self.api.delete(DEFAULT_ACCOUNT);
        processes.push(start_controller_manager(&self.dir, &self.kubeconfig));
        await_start(&processes, "the controller manager", || self.api.get(DEFAULT_ACCOUNT));
    }

    fn etcdctl(&self) -> Command {
        let mut command = Command::new(kube_program("etcdctl"));
        command.env_clear();
        command
    }

    /// The UID of `kube-system`.
    pub fn id(&self) -> String {
        text(&self.api.request("GET", "/api/v1/namespaces/kube-system", None).ok()["metadata"]["uid"]).into()
    }

    /// The 34 of Kubernetes 1.34.
    pub fn minor_version(&self) -> u32 {
        let version = self.api.request("GET", "/version", None).ok();
        text(&version["gitVersion"]).split('.').nth(1).and_then(|minor| minor.parse().ok()).expect("a version")
    }

    pub fn token(&self, namespace: &str, service_account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token");
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        text(&self.api.request("POST", &path, Some(&request)).ok()["status"]["token"]).into()
    }

    /// Writes a kubeconfig for `url`: the API server's or a proxy's.
    pub fn kubeconfig_with(&self, url: &str, token: &str, namespace: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "e2e",
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e", "namespace": namespace}}],
            "clusters": [{"name": "e2e", "cluster": {"server": url, "certificate-authority": self.dir.join(CERTIFICATE)}}],
            "users": [{"name": "e2e", "user": {"token": token}}],
        });
        let path = scratch_dir("client").join("kubeconfig");
        fs::write(&path, config.to_string()).expect("a kubeconfig");
        path
    }

    /// A command with an administrator's `KUBECONFIG` and a home of its own.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", &self.kubeconfig).env("HOME", &self.dir);
        command
    }

    pub fn kubectl(&self) -> Command {
        self.command(&kube_program("kubectl"))
    }

    pub fn helm(&self) -> Command {
        self.command(&kube_program("helm"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Once it has started, the control plane's logs would only bury the controller's.
        let processes = std::mem::take(&mut self.processes);
        std::thread::scope(|scope| drop(scope.spawn(|| drop(processes))));
    }
}

fn await_start<T>(processes: &[Process], what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    within(3 * PATIENCE, what, || {
        for process in processes {
            assert!(process.status().is_none(), "part of the control plane ended:\n{}", process.log());
        }
        probe()
    })
}

fn is_ready(api: &Api) -> bool {
    api.try_request("GET", "/readyz", None).is_ok_and(|reply| reply.status == 200)
}

fn start_etcd(dir: &Path, url: &str, peer: &str) -> Process {
    let mut command = Command::new(kube_program("etcd"));
    command
        .arg(format!("--data-dir={}/etcd", dir.display()))
        .args(["--listen-client-urls", url, "--advertise-client-urls", url])
        .args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer])
        .args([&format!("--initial-cluster=default={peer}"), "--unsafe-no-fsync"]);
    Process::spawn(&command, &dir.join("etcd.log"))
}

fn start_api_server(dir: &Path, etcd_url: &str, port: u16) -> Process {
    let folder = dir.display();
    let mut command = Command::new(kube_program("kube-apiserver"));
    command
        .args([format!("--etcd-servers={etcd_url}"), format!("--secure-port={port}"), format!("--cert-dir={folder}")])
        .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
        .args([&format!("--token-auth-file={folder}/tokens.csv"), "--authorization-mode=RBAC", "--allow-privileged"])
        .args(["--service-cluster-ip-range=10.96.0.0/24", "--service-account-issuer=https://kubernetes.default.svc"])
        // It makes this key for its own certificate before it reads these flags.
        .arg(format!("--service-account-key-file={folder}/apiserver.key"))
        .arg(format!("--service-account-signing-key-file={folder}/apiserver.key"))
        .arg("--enable-priority-and-fairness=false")
        .env("GOGC", "400");
    Process::spawn(&command, &dir.join("kube-apiserver.log"))
}

fn start_controller_manager(dir: &Path, kubeconfig: &Path) -> Process {
    let mut command = Command::new(kube_program("kube-controller-manager"));
    command
        .arg(format!("--kubeconfig={}", kubeconfig.display()))
        .arg(format!("--flex-volume-plugin-dir={}/flex", dir.display()))
        .args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=5000", "--kube-api-burst=5000"])
        // The binder leaves some orders of events to its next pass, which by default is 15 s away.
        .arg("--pvclaimbinder-sync-period=3s")
        .env("GOGC", "400");
    Process::spawn(&command, &dir.join("kube-controller-manager.log"))
}
