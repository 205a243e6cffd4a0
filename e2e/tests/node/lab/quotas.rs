//! Exports with project quotas, and the quota agent on the node.

use std::fs::{self, File};
use std::process::Command;
use std::sync::Once;

use e2e::{provisioner_program, repository};
use serde_json::Value;

use super::{Export, lab_file, on_node, until};

const PROGRAM: &str = "/usr/local/bin/nfs-provisioner";
pub const XFS: (&str, &str) = ("mkfs.xfs -q", "prjquota");
pub const EXT4: (&str, &str) = ("mkfs.ext4 -q -E nodiscard -O project,quota", "prjquota");

/// The command that runs the image's binary with the capabilities of the systemd unit. The node has no systemd.
pub fn agent_command() -> String {
    static COPIED: Once = Once::new();
    COPIED.call_once(|| {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(lab_file("ssh_config")).args([super::NODE, &format!("cat >{PROGRAM} && chmod +x {PROGRAM}")]);
        assert!(ssh.stdin(File::open(provisioner_program()).unwrap()).status().unwrap().success());
    });
    let unit = fs::read_to_string(repository().join("deploy/nfs-provisioner-quota@.service")).unwrap();
    let line = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    let kept = line.to_lowercase().replace(' ', "").replace("cap_", ",+");
    format!("setpriv --no-new-privs --inh-caps=-all --bounding-set=-all{kept} {PROGRAM} quota-agent")
}

pub struct Agent {
    pub id: String,
    log: String,
}

impl Export {
    /// A filesystem of 600 MiB, made by a command and mounted with options.
    pub fn on_disk(name: &str, (make, options): (&str, &str)) -> Self {
        let disk = format!("../{name}.img");
        let prepare = format!(r#"truncate -s 600M {disk}; {make} {disk}; mount -o loop,{options} {disk} "$PWD""#);
        Self::new(name, &prepare, "no_root_squash")
    }

    pub fn agent_status(&self) -> Value {
        serde_json::from_str(&self.run("cat .nfs-provisioner-quotas/status.json 2>/dev/null || true"))
            .unwrap_or_default()
    }

    pub fn spawn_agent(&self, flags: &str) -> Agent {
        let log = format!("{}.log", self.path);
        let id =
            on_node(&format!("{} --path {} {flags} </dev/null >>{log} 2>&1 & echo $!", agent_command(), self.path));
        Agent { id, log }
    }

    #[track_caller]
    pub fn start_agent(&self, flags: &str) -> Agent {
        let before = self.agent_status();
        let agent = self.spawn_agent(flags);
        until("the agent's status", || {
            on_node(&format!("kill -0 {}", agent.id));
            self.agent_status() != before
        });
        agent
    }

    /// The project of each path, with a P if it passes that on.
    pub fn projects(&self, paths: &str) -> Vec<String> {
        let project = |line: &str| {
            let mut words = line.split_whitespace();
            format!("{}{}", words.next().unwrap(), if words.next().unwrap().contains('P') { "P" } else { "" })
        };
        self.run(&format!("lsattr -pd {paths}")).lines().map(project).collect()
    }

    /// The size that `df` shows of a directory, in MiB.
    pub fn size_of(&self, path: &str) -> u64 {
        self.run(&format!("df -m --output=size {path} | tail -1")).parse().unwrap()
    }

    /// The projects that have a limit, each as its id and its hard limits in KiB and inodes.
    pub fn limits(&self) -> Vec<String> {
        let report = self.run("xfs_quota -f -x -c 'report -p -n -N -bi' \"$PWD\"");
        let limits = report.lines().filter_map(|line| {
            let words: Vec<_> =
                line.split_whitespace().filter(|word| word.starts_with(|c: char| c == '#' || c.is_numeric())).collect();
            (words.len() >= 9 && (words[3], words[7]) != ("0", "0"))
                .then(|| format!("{} {} {}", words[0], words[3], words[7]))
        });
        limits.collect()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let log = on_node(&format!(
            "kill -9 {0} || true; while [ -e /proc/{0}/fd/2 ]; do sleep 0.1; done; tail -30 {1}",
            self.id, self.log
        ));
        if std::thread::panicking() {
            eprintln!("--- the agent's log\n{log}");
        }
    }
}
