//! The parameters `server` and `share`, with which a class says where its data goes.

use std::collections::BTreeMap;

use super::{lookup::look_up, values::clean};
use crate::model::{
    error::{Explain, Retry},
    paths::{
        address::{Address, Unserved},
        export_path::ExportPath,
    },
    text::quoted,
};

pub const SERVER: &str = "server";
pub const SHARE: &str = "share";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the parameters server and share name {}, which is neither this install's export {ours} nor a folder that it can use there", quoted(.named))]
pub struct Elsewhere {
    named: String,
    ours: String,
    cause: Box<Unserved>,
}

impl Explain for Elsewhere {
    fn fix(&self) -> Option<String> {
        let hint = match &*self.cause {
            Unserved::Server { .. } => {
                "If both names are one server, add the class's to the chart's value nfs.serverAliases \
                 (NFS_SERVER_ALIASES). Another server needs an install of its own. "
                    .into()
            }
            Unserved::Former(_) => "That is the former export, which gets no new data. ".into(),
            Unserved::Refused { cause, .. } => format!("The path is refused because {cause}. "),
            Unserved::Path { .. } | Unserved::NotNfs => String::new(),
        };
        Some(format!("{hint}To use this export, make the class again without those parameters"))
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

/// The folder of our export that these parameters name. One that is unset stands for the export's own.
pub fn folder(parameters: &BTreeMap<String, String>, address: &Address) -> Result<ExportPath, Elsewhere> {
    let server = look_up(parameters, SERVER).map_or(&*address.server, clean);
    let share = look_up(parameters, SHARE).map_or(&*address.path, clean);
    address.locate(server, share).map_err(|cause| Elsewhere {
        named: format!("{server}:{share}"),
        ours: address.to_string(),
        cause: cause.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::map;

    #[test]
    fn server_and_share_must_name_the_export_or_a_folder_in_it() {
        let address = Address::new("nas".into(), "/srv/nfs".into(), vec!["[fd00::1]".into()]);
        let address = address.with_former(Some("old".into()), None, Vec::new()).unwrap();
        let cases = [
            ("", "", Some("")),
            (" NAS. ", "", Some("")),
            ("fd00:0::1", "srv//nfs/", Some("")),
            ("", "\"/srv/nfs/a/b\"", Some("a/b")),
            ("other", "/srv/nfs", None),
            ("old", "/srv/nfs", None),
            ("nas", "/srv", None),
            ("nas", "/srv/nfs2", None),
            ("nas", "/srv/nfs/../etc", None),
            ("nas", "/srv/nfs/.nfs-provisioner-snapshots", None),
        ];
        for (server, share, expected) in cases {
            let found = folder(&map(&[("Server", server), ("share", share)]), &address);
            assert_eq!(found.as_ref().ok().map(ExportPath::as_str), expected, "{server}:{share}");
        }
    }
}
