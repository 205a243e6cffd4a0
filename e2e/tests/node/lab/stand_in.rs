//! Stand-ins for the NFS servers that people have. `e2e/nodelab/guest-server.sh` makes them, on the first node.

use std::sync::{Mutex, PoisonError};

use super::{Export, NODE, on_node};

#[derive(Clone, Copy, PartialEq)]
pub struct StandIn {
    kind: &'static str,
    pub address: &'static str,
}

impl StandIn {
    /// Like a Synology: btrfs, NFS 4.1 at most, and `root_squash` to 1025:100.
    pub const APPLIANCE: Self = Self { kind: "appliance", address: "10.78.1.2" };
    /// Like Unraid, or TrueNAS with "mapall": XFS, NFS 3 and 4.2, and `all_squash` to 1000:100.
    pub const MAPPED: Self = Self { kind: "mapped", address: "10.78.2.2" };
    /// Like TrueNAS: a ZFS dataset for each export, and `root_squash`.
    pub const ZFS: Self = Self { kind: "zfs", address: "10.78.3.2" };
    /// A server outside the kernel: NFS-Ganesha on XFS, with `root_squash`.
    pub const GANESHA: Self = Self { kind: "ganesha", address: "10.78.4.2" };

    /// A share as a new user has it. As the README says, it belongs to the anonymous user, and has the mode 0755.
    #[track_caller]
    pub fn export(self, name: &str) -> Export {
        let export = Export { path: format!("/export/{}/{name}", self.kind), guest: NODE, server: self.address };
        self.set_squash(&export, "");
        export
    }

    /// Gives an export this option for squashing, in place of the stand-in's own.
    #[track_caller]
    pub fn set_squash(self, export: &Export, option: &str) {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let script = include_str!("../../../nodelab/guest-server.sh");
        on_node(&format!(
            "set -- {} {} {} {option}\n{{\n{script}\n}} </dev/null",
            self.kind, self.address, export.path
        ));
    }
}
