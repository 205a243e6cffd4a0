//! Something fails at each step of a snapshot of a disk that is in use. The pod loses no write, and nothing is left over.

use std::thread;

use e2e::text;

use crate::fencing::{Writer, assert_whole};
use crate::lab::*;

/// Patterns for the plugin's calls of `dmsetup`, in their order.
const STEPS: [&str; 8] = [
    "*create*notable*",
    "*load*\\ snapshot\\ *",
    "*load*snapshot-origin*",
    "*suspend*",
    COPYING,
    "*status*",
    "*load*linear*",
    "*resume*nolockfs*",
];
/// The plugin's container sees this folder, from which it gets a `dmsetup` that can wait.
const HOOK: &str = "/var/lib/kubelet/hook";
const COPYING: &str = "*resume*-snapshot*";

struct Scene<'a> {
    install: &'a Install,
    volume: Volume,
    writer: Writer<'a>,
    node: &'a str,
}

impl<'a> Scene<'a> {
    fn on(node: &'a str, tenant: &Tenant, install: &'a Install) -> Self {
        let volume = tenant.disk("data", &install.disk_class(), "128Mi");
        let writer = Writer::start(tenant, "data", "first", node);
        writer.pod.run("seq 500000 >/data/large; sync").ok();
        on_guest(APART, "seq 500000 >/tmp/large");
        install.snapshot(&volume.claim);
        Self { install, volume, writer, node }
    }

    /// Asks for a snapshot, holds the plugin after that step, and gives `fault` its process id. Returns what the command says.
    fn fail_at(&self, step: &str, fault: impl FnOnce(&str)) -> e2e::Outcome {
        let plugin = self.install.plugin_process(self.node);
        on_guest(
            self.node,
            &format!(
                r#"mkdir -p {HOOK}/real; cd {HOOK}; cp -n /bin/busybox /proc/{plugin}/root/sbin/dmsetup real/ || true; rm -f held
            cat >wrapper <<'END'
#!{HOOK}/real/busybox sh
{HOOK}/real/dmsetup "$@" || exit
case "$*" in {step}) [ -e {HOOK}/armed ] && : >{HOOK}/held && while [ -e {HOOK}/armed ]; do {HOOK}/real/busybox sleep 0.5; done; esac
exit 0
END
            chmod +x wrapper; touch armed
            nsenter --target {plugin} --mount {HOOK}/real/busybox mount --bind {HOOK}/wrapper /sbin/dmsetup"#
            ),
        );
        let claim = &self.volume.claim;
        let order = ["snapshots", "create", &claim.name, "-n", &claim.namespace, "--yes"];
        thread::scope(|scope| {
            let command = scope
                .spawn(|| workstation(&[&order[..], &["--provisioner-name", &self.install.provisioner()]].concat()));
            on_guest(self.node, &format!("timeout 300 sh -c 'until [ -e {HOOK}/held ]; do sleep 1; done'"));
            fault(&plugin);
            let outcome = command.join().unwrap();
            println!("At {step}: {}{}", outcome.stdout, outcome.stderr);
            outcome
        })
    }

    fn resume(&self) {
        on_guest(self.node, &format!("rm {HOOK}/armed"));
    }

    #[track_caller]
    fn assert_well(&self) {
        self.writer.goes_on();
        let files = format!(
            "ls -A {} | grep -v stop-; find . -name '.nfs0*' -o -name '.nfs-provisioner-disk-cow*'",
            self.volume.path
        );
        until("no file to be left", || self.install.export.run(&files) == ".nfs-provisioner-disk-holder\ndisk.img");
        let devices = "dmsetup table | grep -v -e ' linear ' -e '^No devices' || true; grep -l '\\.nfs0' /sys/block/loop*/loop/backing_file || true";
        until("no device to be left", || on_guest(self.node, devices).is_empty());
        let snapshots = format!("for image in .nfs-provisioner-snapshots/*/{}/*/disk.img", self.volume.claim.name);
        self.install.export.run(&format!(
            "{snapshots}; do [ ! -e $image ] || {{ e2fsck -fn $image >&2; debugfs -R 'cat large' $image 2>/dev/null | cmp - /tmp/large; }}; done"
        ));
    }
}

#[test]
#[ignore = "needs two nodes"]
fn the_plugin_is_killed_at_each_step() {
    let tenant = Tenant::alone("copy-kills");
    let install = &Install::on_both_nodes(&tenant.name);
    let scene = Scene::on(NODE, &tenant, install);
    for step in STEPS {
        let outcome = scene.fail_at(step, |plugin| {
            let pod = install.plugin_on(NODE);
            on_node(&format!("kill -KILL {plugin}"));
            scene.resume();
            // A new pod starts at once, where kubelet would back off.
            tenant.kubectl(&["delete", "pod", text(&pod["metadata"]["name"])]).ok();
        });
        assert!(!outcome.success);
        scene.assert_well();
    }
    assert_whole(install, &scene.volume, &[scene.writer.end()]);
    install.remove_plugin();
}

#[test]
#[ignore = "needs two nodes"]
fn the_server_restarts_or_fills() {
    let tenant = Tenant::alone("copy-faults");
    let install = &Install::on_both_nodes(&tenant.name);
    let scene = Scene::on(SECOND_NODE, &tenant, install);

    scene.fail_at(COPYING, |_| {
        on_guest(APART, "rpc.nfsd 0; sleep 5; rpc.nfsd");
        scene.resume();
    });
    scene.assert_well();

    // The pod must not write meanwhile: on this server a full export stops any disk.
    let outcome = scene.fail_at(COPYING, |_| {
        on_guest(SECOND_NODE, "pkill -STOP -f '^sh -c number=0'; sync");
        install.export.run("dd if=/dev/zero of=most bs=1M 2>/dev/null || true; sync -f .; dd if=/dev/zero of=rest bs=4k 2>/dev/null || true");
        scene.resume();
    });
    install.export.run("rm most rest; sync -f .");
    on_guest(SECOND_NODE, "pkill -CONT -f '^sh -c number=0'");
    assert!(!outcome.success);
    scene.assert_well();
    assert_whole(install, &scene.volume, &[scene.writer.end()]);
    install.remove_plugin();
}

#[test]
#[ignore = "needs two nodes"]
fn the_leader_is_killed_at_each_step() {
    let tenant = Tenant::alone("copy-leader");
    let install = &Install::on_both_nodes(&tenant.name);
    let scene = Scene::on(SECOND_NODE, &tenant, install);
    for step in STEPS {
        scene.fail_at(step, |_| {
            let pod = install.pod();
            let leader = text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
            on_node(&format!("ctr -n k8s.io task kill --signal KILL {leader}"));
            scene.resume();
            tenant.kubectl(&["delete", "pod", text(&pod["metadata"]["name"])]).ok();
            // The next leader need not wait for the dead one's Lease.
            tenant.kubectl(&["delete", "leases", "--all"]).ok();
        });
        install.await_ready();
        scene.assert_well();
    }
    assert_whole(install, &scene.volume, &[scene.writer.end()]);
    install.remove_plugin();
}

/// After each step the node comes back and gets the disk again. At last the other node gets it.
#[test]
#[ignore = "needs two nodes"]
fn the_node_dies_at_each_step() {
    let tenant = Tenant::alone("copy-node");
    let install = &Install::on_both_nodes(&tenant.name);
    let mut scene = Scene::on(SECOND_NODE, &tenant, install);
    let mut writers = Vec::new();
    for (step, next_node) in STEPS.map(|step| (step, SECOND_NODE)).into_iter().chain([(COPYING, NODE)]) {
        let mut next = None;
        let outcome = scene.fail_at(step, |_| {
            let (dead, rejoin) = scene.writer.die_with_its_node();
            writers.push(dead);
            next = Some(Writer::start(&tenant, "data", format!("after-{}", writers.len()).leak(), next_node));
            rejoin();
        });
        assert!(!outcome.success);
        (scene.writer, scene.node) = (next.unwrap(), next_node);
        scene.assert_well();
    }
    install.snapshot(&scene.volume.claim);
    scene.assert_well();
    writers.push(scene.writer.end());
    assert_whole(install, &scene.volume, &writers);
    install.remove_plugin();
}
