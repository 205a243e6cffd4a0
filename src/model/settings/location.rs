//! The parameters `export`, `server` and `share`, with which a class says where its data goes.

use std::collections::BTreeMap;

use super::{
    lookup::{look_up, read},
    values::{self, clean},
};
use crate::model::{
    error::{Explain, InvalidSetting, Retry},
    kubernetes::objects::Class,
    paths::{
        address::Unserved,
        export_path::ExportPath,
        exports::{Exports, Location, NamedExport, UnknownExport},
        names::PREFIX,
    },
    text::quoted,
};

pub const EXPORT: &str = "export";
pub const SERVER: &str = "server";
pub const SHARE: &str = "share";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Elsewhere {
    #[error("the parameters server and share name {}, which is neither this install's export {ours} nor a folder that it can use there", quoted(.named))]
    Unserved { named: String, ours: String, cause: Box<Unserved> },
    #[error("the parameters server and share name {0}, and the parameter export names {1}")]
    TwoExports(String, String),
    #[error(transparent)]
    Unknown(#[from] UnknownExport),
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    #[error("new volumes would go to {0}, which is draining and gets no new data")]
    Draining(String),
    #[error("new volumes would go to {export}, which is not mounted")]
    Unmounted { export: String, chart_key: String },
}

impl Explain for Elsewhere {
    fn fix(&self) -> Option<String> {
        let choose = format!("give the class the annotation {PREFIX}{EXPORT}, with the name of another export");
        let hint = match self {
            Self::Unserved { cause, .. } => match &**cause {
                Unserved::Server { .. } => {
                    "If both names are one server, add the class's to the chart's value nfs.serverAliases \
                     (NFS_SERVER_ALIASES). Another server goes in extraExports (EXTRA_EXPORTS). "
                        .into()
                }
                Unserved::Refused { cause, .. } => format!("The path is refused because {cause}. "),
                _ => String::new(),
            },
            Self::TwoExports(..) => String::new(),
            Self::Unknown(unknown) => return unknown.fix(),
            Self::Setting(_) => return None,
            Self::Draining(_) => return Some(format!("Make the class again, or {choose}")),
            Self::Unmounted { chart_key, .. } => return Some(format!("Set {chart_key}.mounted to true, or {choose}")),
        };
        Some(format!("{hint}To use this export, make the class again without those parameters"))
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

fn root_of(export: &NamedExport) -> Location {
    Location { export: export.id, path: ExportPath::default() }
}

/// The folder that `server` and `share` name. One that is unset stands for that of `usual`, or of the server's export.
pub fn of_parameters(
    parameters: &BTreeMap<String, String>,
    exports: &Exports,
    usual: &NamedExport,
) -> Result<Location, Elsewhere> {
    let server = look_up(parameters, SERVER).map_or(&*usual.address.server, clean);
    let mut candidates = [usual].into_iter().chain(exports.iter().map(|export| &**export));
    let of_server = candidates.find(|export| export.address.is_server(server)).unwrap_or(usual);
    let share = look_up(parameters, SHARE).map_or(&*of_server.address.path, clean);
    exports.locate(server, share).map_err(|cause| Elsewhere::Unserved {
        named: format!("{server}:{share}"),
        ours: Vec::from_iter(exports.iter().map(|export| export.address.to_string())).join(" or "),
        cause: cause.into(),
    })
}

/// The export and folder that a class names, whether or not that export can have new volumes.
pub fn named_by(class: &Class, exports: &Exports) -> Result<Location, Elsewhere> {
    let Some(name) = read(class, EXPORT, values::text)? else {
        return of_parameters(&class.parameters, exports, exports.default());
    };
    let export = exports.named(&name)?;
    match of_parameters(&class.parameters, exports, export) {
        Ok(location) if location.export == export.id => Ok(location),
        // Parameters cannot be changed, so the annotation overrides them.
        _ if look_up(&class.annotations, &format!("{PREFIX}{EXPORT}")).is_some() => Ok(root_of(export)),
        other => Err(Elsewhere::TwoExports(exports.get(other?.export).to_string(), export.to_string())),
    }
}

/// Where a class's new volumes go.
pub fn of_class(class: &Class, exports: &Exports) -> Result<Location, Elsewhere> {
    let location = named_by(class, exports)?;
    let export = exports.get(location.export);
    match export.check_serving() {
        Ok(()) => Ok(location),
        Err(Unserved::Draining(export)) => Err(Elsewhere::Draining(export)),
        Err(_) => Err(Elsewhere::Unmounted { export: export.to_string(), chart_key: export.chart_key.clone() }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{class, exports_with, map},
        paths::exports::Mode,
    };

    #[test]
    fn a_class_names_an_export_or_a_folder_in_one() {
        let exports = exports_with("b:/data", Mode::Serving);
        let cases: [(&[_], _); 13] = [
            (&[], Some((0, ""))),
            (&[("Server", " NAS "), ("share", "\"/srv/nfs/k8s/\"")], Some((0, "k8s"))),
            (&[("export", " Second ")], Some((1, ""))),
            (&[("server", "b")], Some((1, ""))),
            (&[("server", "b"), ("share", "/data/k8s")], Some((1, "k8s"))),
            (&[("export", "second"), ("share", "/data/k8s")], Some((1, "k8s"))),
            (&[("export", "default"), ("server", "b")], None),
            (&[("export", "third")], None),
            (&[("server", "c")], None),
            (&[("share", "/srv")], None),
            (&[("share", "/srv/nfs/.nfs-provisioner-snapshots")], None),
            (&[("share", "/srv/nfs2")], None),
            (&[("share", "/srv/nfs/../etc")], None),
        ];
        for (parameters, expected) in cases {
            let found = of_class(&class(parameters), &exports).ok();
            assert_eq!(found.as_ref().map(|it| (it.export.0, it.path.as_str())), expected, "{parameters:?}");
        }
    }

    #[test]
    fn a_class_that_names_a_draining_export_is_refused_until_an_annotation_names_another() {
        let exports = exports_with("b:/data", Mode::Draining);
        let old = class(&[("server", "b"), ("share", "/data/k8s")]);
        assert!(matches!(of_class(&old, &exports), Err(Elsewhere::Draining(_))));
        let annotated = Class { annotations: map(&[("nfs-provisioner/export", "default")]), ..old };
        assert_eq!(of_class(&annotated, &exports), Ok(Location::default()));
    }
}
