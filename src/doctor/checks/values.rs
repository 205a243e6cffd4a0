//! How an export's settings are named and changed.

use crate::{
    doctor::install::Install,
    model::{
        paths::exports::{ExportId, NamedExport},
        text::shell_word,
    },
};

/// One of an export's values in the chart. `variable` is that of the export `default`.
pub fn value(export: &NamedExport, key: &str, variable: &str) -> String {
    let variable = if export.id == ExportId::DEFAULT { format!(" ({variable})") } else { String::new() };
    format!("{}.{key}{variable}", export.chart_key)
}

/// How the provisioner starts without this export. Absent for `default`, without which it cannot.
pub fn unmount(install: &Install, export: &NamedExport) -> Option<String> {
    let key = format!("{}.mounted", export.chart_key);
    let advice = format!("If that server is dead, set {key} to false, so that the other exports are served");
    let workload = install.workload.as_ref();
    let how = match workload.and_then(|workload| Some((workload.release()?, workload.namespace()))) {
        // Beside --reuse-values, a --set of one item would replace the whole list. Beside --values it changes that item.
        Some((release, namespace)) => format!(
            ". With your chart in the place of CHART: helm get values {release} --namespace {namespace} --output yaml | \
             helm upgrade {release} CHART --namespace {namespace} --values - --set {}",
            shell_word(&format!("{key}=false")),
            release = shell_word(release),
        ),
        None => {
            ". Without the chart, take its mount path out of the variables, and remove its volume from the pod".into()
        }
    };
    (export.id != ExportId::DEFAULT).then(|| advice + &how)
}
