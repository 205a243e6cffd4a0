//! Reads the exports from the variables that describe them, for the controller, the node plugin and `doctor` alike.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use super::values::{self, Expected, Parse, clean};
use crate::model::{
    error::InvalidSetting,
    paths::{
        address::{self, Address},
        exports::{ExportId, Exports, Mode, NamedExport},
    },
};

/// Each export has threads of its own.
pub const MAX_EXTRA: usize = 14;
const FORMER: &str = "former";

/// The `FORMER_*` variables. A server or path that is not given is that of the export `default`.
#[derive(Clone, Default)]
pub struct Former {
    pub server: Option<String>,
    pub path: Option<String>,
    pub aliases: Vec<String>,
    pub mount_path: Option<String>,
    pub is_lost: bool,
}

/// An item of `EXTRA_EXPORTS`. People write a list as one text, and a boolean in quotes.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Extra {
    name: Value,
    server: Value,
    path: Value,
    server_aliases: Value,
    mount_path: Value,
    lost: Value,
    draining: Value,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExportsError {
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    #[error("EXTRA_EXPORTS must be a JSON list of objects that each have a name, a server and a path: {0}")]
    NotAList(String),
    #[error("EXTRA_EXPORTS has {0} exports, and at most {MAX_EXTRA} are allowed")]
    TooMany(usize),
    #[error("FORMER_MOUNT_PATH is set, but neither FORMER_NFS_SERVER nor FORMER_NFS_PATH is. Set one of them")]
    FormerWithoutAddress,
    #[error(
        "two exports have the name {0}. Give each of EXTRA_EXPORTS a name of its own, other than default and former"
    )]
    NameTwice(String),
    #[error(
        "{0} and {1} are two names for one export, so the volumes of one would look moved to the other. Remove one, or \
         take its server out of the other's aliases (such as NFS_SERVER_ALIASES)"
    )]
    OneAddress(String, String),
    #[error("{inner} lies inside {outer}. Remove it, and give its classes the parameter share to use that folder")]
    Nested { inner: String, outer: String },
}

fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(as_text)).join(","),
        other => other.to_string(),
    }
}

fn name(text: &str) -> Result<String, Expected> {
    let name = values::namespace(text).ok().filter(|name| name.len() <= 40);
    name.ok_or("a name of at most 40 letters, digits and dashes")
}

impl Extra {
    fn read(&self, index: usize) -> Result<NamedExport, InvalidSetting> {
        let setting = |field: &str| format!("the {field} of export {} in EXTRA_EXPORTS", index + 1);
        let required = |field: &str, value: &Value, parse: Parse<String>| {
            let value = as_text(value);
            parse(&value).map_err(|expected| InvalidSetting { setting: setting(field), value, expected })
        };
        let is_set = |field: &str, value: &Value| values::optional(&setting(field), &as_text(value), values::boolean);
        let is_lost = is_set("lost", &self.lost)? == Some(true);
        let is_draining = is_set("draining", &self.draining)? == Some(true);
        let mount_path = values::optional(&setting("mountPath"), &as_text(&self.mount_path), values::text)?;
        Ok(NamedExport {
            id: ExportId::DEFAULT,
            name: required("name", &self.name, name)?.into(),
            address: Address::new(
                required("server", &self.server, address::server)?,
                required("path", &self.path, address::export_path)?,
                values::list(&setting("serverAliases"), &as_text(&self.server_aliases), address::server)?,
            ),
            mode: if is_draining || is_lost { Mode::Draining } else { Mode::Serving },
            mount_path: mount_path.filter(|_| !is_lost).map(PathBuf::from),
            is_lost,
            chart_key: format!("extraExports[{index}]"),
        })
    }
}

fn extra_exports(text: &str) -> Result<Vec<NamedExport>, ExportsError> {
    let text = Some(clean(text)).filter(|text| !text.is_empty()).unwrap_or("[]");
    let items: Vec<Extra> = serde_json::from_str(text).map_err(|error| ExportsError::NotAList(error.to_string()))?;
    if items.len() > MAX_EXTRA {
        return Err(ExportsError::TooMany(items.len()));
    }
    let read = items.iter().enumerate().map(|(index, item)| match item.read(index)? {
        export if *export.name == *FORMER => Err(ExportsError::NameTwice(FORMER.into())),
        export => Ok(export),
    });
    read.collect()
}

impl Former {
    fn read(self, default: &Address) -> Result<Option<NamedExport>, ExportsError> {
        let Self { server, path, mut aliases, mount_path, is_lost } = self;
        if server.is_none() && path.is_none() {
            return mount_path.map_or(Ok(None), |_| Err(ExportsError::FormerWithoutAddress));
        }
        if server.is_none() {
            aliases.extend(default.aliases.iter().cloned());
        }
        Ok(Some(NamedExport {
            id: ExportId::DEFAULT,
            name: FORMER.into(),
            address: Address::new(
                server.unwrap_or(default.server.clone()),
                path.unwrap_or(default.path.clone()),
                aliases,
            ),
            mode: Mode::Draining,
            mount_path: mount_path.filter(|_| !is_lost).map(PathBuf::from),
            is_lost,
            chart_key: "nfs.former".into(),
        }))
    }
}

fn check_apart(outer: &NamedExport, inner: &NamedExport) -> Result<(), ExportsError> {
    match outer.address.folder_of(&inner.address) {
        _ if outer.name == inner.name => Err(ExportsError::NameTwice(outer.name.to_string())),
        Some(folder) if folder.is_root() => Err(ExportsError::OneAddress(outer.to_string(), inner.to_string())),
        Some(_) if !outer.is_draining() && !inner.is_draining() => {
            Err(ExportsError::Nested { inner: inner.to_string(), outer: outer.to_string() })
        }
        _ => Ok(()),
    }
}

/// `extra` is the text of `EXTRA_EXPORTS`.
pub fn read(default: Address, mount_path: PathBuf, former: Former, extra: &str) -> Result<Exports, ExportsError> {
    let others = extra_exports(extra)?.into_iter().chain(former.read(&default)?);
    let exports = Exports::new(default, mount_path, others);
    for outer in exports.iter() {
        exports.iter().filter(|inner| inner.id != outer.id).try_for_each(|inner| check_apart(outer, inner))?;
    }
    Ok(exports)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_beside(former: Former, extra: &str) -> Result<Exports, ExportsError> {
        read(Address::new("nas".into(), "/srv/nfs".into(), vec!["10.0.0.1".into()]), "/mnt".into(), former, extra)
    }

    #[test]
    fn exports_are_read_as_people_type_them() {
        let typed = r#" '[{"name": " Fast", "server": "b/", "path": "/x//", "serverAliases": "c, d", "lost": "no",
            "mountPath": "/fast"}, {"name": "old", "server": "e", "path": "/", "lost": true, "mountPath": "/old"}]' "#;
        let exports = read_beside(Former::default(), typed).unwrap();
        let [fast, old] = ["fast", "e:/"].map(|name| exports.named(name).unwrap());
        assert_eq!(fast.address, Address::new("b".into(), "/x".into(), vec!["c".into(), "d".into()]));
        assert_eq!((fast.check_serving(), old.mode, &old.mount_path), (Ok(()), Mode::Draining, &None));
    }

    #[test]
    fn exports_that_cannot_be_told_apart_are_refused() {
        let one = |name: &str, server: &str, path: &str| {
            format!(r#"{{"name":"{name}","server":"{server}","path":"{path}"}}"#)
        };
        let cases = [
            (one("a", "10.0.0.1", "/srv/nfs/"), "two names for one export"),
            (one("a", "nas", "/srv/nfs/a"), "the a export nas:/srv/nfs/a lies inside the default"),
            (one("a", "NAS", "/srv"), "the default export nas:/srv/nfs lies inside the a"),
            (one("default", "b", "/"), "two exports have the name default"),
            (one("former", "b", "/"), "two exports have the name former"),
            ([one("a", "b", "/"), one("A", "c", "/")].join(","), "two exports have the name a"),
            (one("a b", "b", "/"), "the name of export 1"),
            (r#"{"name": "a", "sever": "b"}"#.into(), "unknown field `sever`"),
            (vec!["{}"; 15].join(","), "at most 14"),
        ];
        for (items, words) in cases {
            let refusal = read_beside(Former::default(), &format!("[{items}]")).unwrap_err().to_string();
            assert!(refusal.contains(words), "{items}: {refusal}");
        }
    }

    #[test]
    fn a_former_export_may_lie_inside_or_around_the_new_one() {
        let at = |path: &str| read_beside(Former { path: Some(path.into()), ..Former::default() }, "");
        assert!(matches!(at("/srv/nfs"), Err(ExportsError::OneAddress(..))));
        for path in ["/srv", "/srv/nfs/old"] {
            assert_eq!(at(path).unwrap().locate("10.0.0.1", &format!("{path}/a")).unwrap().export, ExportId(1));
        }
    }
}
