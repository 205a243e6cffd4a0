//! What does not carry over from csi-driver-nfs.

use super::facts::Driver;
use crate::{
    doctor::finding::{Finding, fault, warning},
    model::{kubernetes::identity::Identity, paths::exports::NamedExport, text::counted},
};

/// Where the handle `server#share#name#name#source` has its file.
fn tar_file(handle: &str) -> Option<String> {
    let [server, share, _, name, source] = <[&str; 5]>::try_from(Vec::from_iter(handle.split('#'))).ok()?;
    Some(format!("{server}:/{}", format!("{share}/{name}/{source}.tar.gz").trim_start_matches('/')))
}

fn snapshots(driver: &Driver) -> Option<Finding> {
    let handles = driver.snapshots.as_ref().ok().filter(|handles| !handles.is_empty())?;
    let example = handles.iter().find_map(|handle| tar_file(handle)).map(|file| format!(", such as {file}"));
    let cause = format!(
        "it has {}{}. Those are tar files, which only its controller restores or erases",
        counted(handles.len(), "VolumeSnapshot", "VolumeSnapshots"),
        example.unwrap_or_default()
    );
    let fix = "Before the steps, restore each that you need to a claim, and run preflight again. The files stay on the \
               share, where tar can still unpack them";
    Some(warning("tar-snapshots", &driver.object(), cause, fix))
}

fn inline_volumes(driver: &Driver) -> Option<Finding> {
    let pods = driver.inline_users.as_ref().ok()?;
    let cause = format!(
        "{} the driver without a claim, such as {}, and only a PV can be adopted",
        counted(pods.len(), "pod uses", "pods use"),
        pods.first()?
    );
    Some(warning("inline-volume", &driver.object(), cause, "Keep its node plugin, or give those pods an nfs volume"))
}

pub fn warnings(driver: &Driver) -> impl Iterator<Item = Finding> {
    snapshots(driver).into_iter().chain(inline_volumes(driver))
}

/// Their node plugin may resolve names with the cluster's DNS. Our pod's mounts are made by kubelet, which does not.
pub fn service_name(export: &NamedExport) -> Option<Finding> {
    let server = &export.address.server;
    let cause =
        format!("{server} is the name of a Service, which the nodes do not resolve, so our pod would not start");
    let key = &export.chart_key;
    let fix =
        format!("In the values, put that Service's cluster IP in {key}.server, and this name in {key}.serverAliases");
    let is_service = server.ends_with(".svc") || server.contains(".svc.");
    is_service.then(|| fault("service-name", &format!("server {server}"), cause, fix))
}

pub fn notes(driver: &Driver, identity: &Identity) -> Vec<String> {
    let plugin = match &identity.driver {
        Some(name) => format!(
            "Its VolumeSnapshotClasses do not carry over: make one with `driver: {name}`. Our node plugin has an image of \
             its own, the Dockerfile's target node (csi.image)"
        ),
        None => {
            "The new PVs are in-tree ones, which have neither fsGroup nor VolumeSnapshots. Those need csi.enabled, and \
                 Kubernetes 1.29"
                .into()
        }
    };
    let mut notes = vec![
        plugin,
        "A new volume is archived when its claim goes, unless its class has onDelete. An adopted one is never erased with \
         its claim"
            .into(),
        "mountPermissions applies when a directory is made, and not at each mount. Without it a new directory has mode \
         0777, and not 0755"
            .into(),
        "The directories that csi-driver-nfs has archived stay where they are".into(),
    ];
    notes.extend(driver.snapshots.as_ref().err().map(|cause| format!("Its snapshots could not be read: {cause}")));
    notes.extend(driver.inline_users.as_ref().err().map(|cause| format!("The pods could not be read: {cause}")));
    notes
}
