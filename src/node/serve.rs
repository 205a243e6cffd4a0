//! The plugin's sockets: it registers with kubelet itself, and then answers kubelet's calls.

use std::{fs, os::unix::net::UnixStream, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{Router, routing::MethodRouter};
use prost::Message;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::timeout,
};
use tonic::Status;

use super::{
    error,
    grpc::unary,
    mapper,
    messages::{
        Capabilities, Capability, DriverInfo, EXPAND_VOLUME, GET_VOLUME_STATS, NodeInfo, PluginInfo,
        RegistrationStatus, Rpc, SINGLE_NODE_MULTI_WRITER, STAGE_UNSTAGE_VOLUME, VOLUME_MOUNT_GROUP,
    },
    service,
    settings::Settings,
    watch as disks,
};

const CAPABILITIES: [i32; 5] =
    [STAGE_UNSTAGE_VOLUME, GET_VOLUME_STATS, EXPAND_VOLUME, SINGLE_NODE_MULTI_WRITER, VOLUME_MOUNT_GROUP];
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(30);

fn with<In, Out>(settings: &Arc<Settings>, call: fn(&Settings, In) -> error::Result<Out>) -> MethodRouter
where
    In: Message + Default + 'static,
    Out: Message + 'static,
{
    let settings = settings.clone();
    unary(move |request| call(&settings, request))
}

fn csi_routes(settings: &Arc<Settings>) -> Router {
    let capabilities = || CAPABILITIES.map(|kind| Capability { rpc: Some(Rpc { kind }) }).into();
    let driver_info = |settings: &Settings, ()| {
        Ok(DriverInfo { name: settings.driver.clone(), vendor_version: env!("CARGO_PKG_VERSION").into() })
    };
    Router::new()
        .route("/csi.v1.Identity/GetPluginInfo", with(settings, driver_info))
        .route("/csi.v1.Identity/GetPluginCapabilities", unary(|()| Ok(())))
        .route("/csi.v1.Identity/Probe", unary(|()| Ok(())))
        .route(
            "/csi.v1.Node/NodeGetInfo",
            with(settings, |settings, ()| Ok(NodeInfo { node_id: settings.node.clone() })),
        )
        .route("/csi.v1.Node/NodeGetCapabilities", unary(move |()| Ok(Capabilities { capabilities: capabilities() })))
        .route("/csi.v1.Node/NodeStageVolume", with(settings, service::stage))
        .route("/csi.v1.Node/NodeUnstageVolume", with(settings, service::unstage))
        .route("/csi.v1.Node/NodePublishVolume", with(settings, service::publish))
        .route("/csi.v1.Node/NodeUnpublishVolume", with(settings, service::unpublish))
        .route("/csi.v1.Node/NodeExpandVolume", with(settings, service::expand))
        .route("/csi.v1.Node/NodeGetVolumeStats", with(settings, service::stats))
        .fallback(async || Status::unimplemented("the node plugin has no such call").into_http::<axum::body::Body>())
}

fn registration_routes(settings: &Arc<Settings>, registered: watch::Sender<bool>) -> Router {
    let info = |settings: &Settings, ()| {
        Ok(PluginInfo {
            kind: "CSIPlugin".into(),
            name: settings.driver.clone(),
            endpoint: settings.csi_socket().display().to_string(),
            supported_versions: vec!["1.0.0".into()],
        })
    };
    let notify = move |status: RegistrationStatus| {
        match status.plugin_registered {
            true => tracing::info!("registered with kubelet"),
            false => tracing::error!(cause = ?status.error, "kubelet has refused to register the plugin"),
        }
        registered.send_replace(status.plugin_registered);
        Ok(())
    };
    Router::new()
        .route("/pluginregistration.Registration/GetInfo", with(settings, info))
        .route("/pluginregistration.Registration/NotifyRegistrationStatus", unary(notify))
}

/// Replaces the socket that an earlier process has left.
fn listen(path: &Path) -> Result<UnixListener> {
    drop(fs::remove_file(path));
    UnixListener::bind(path).with_context(|| format!("cannot listen on {path:?}"))
}

/// Accepts the probe's connections for as long as the plugin is registered.
async fn report_readiness(settings: &Settings, mut registered: watch::Receiver<bool>) -> Result<()> {
    if timeout(REGISTRATION_PATIENCE, registered.wait_for(|is| *is)).await.is_err() {
        tracing::warn!(
            kubelet_dir = ?settings.kubelet_dir,
            "kubelet has not registered the plugin. It needs Kubernetes 1.29, and kubelet's root directory in the chart's \
             csi.kubeletDir (KUBELET_DIR)"
        );
    }
    loop {
        registered.wait_for(|is| *is).await?;
        let probes = listen(&settings.ready_socket())?;
        loop {
            tokio::select! {
                _ = probes.accept() => {}
                _ = registered.wait_for(|is| !is) => break,
            }
        }
    }
}

pub fn check_registered(settings: &Settings) -> Result<()> {
    UnixStream::connect(settings.ready_socket())
        .map(drop)
        .context("kubelet has not registered the plugin: read its log")
}

pub async fn serve(settings: Settings) -> Result<()> {
    let settings = Arc::new(settings);
    let registration_socket = settings.registration_socket();
    ensure!(
        registration_socket.parent().is_some_and(Path::is_dir),
        "{:?} has no folder plugins_registry, so it is not kubelet's root directory. Correct the chart's csi.kubeletDir (KUBELET_DIR)",
        settings.kubelet_dir
    );
    fs::create_dir_all(settings.own_folder()).with_context(|| format!("cannot create {:?}", settings.own_folder()))?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    disks::resume_all(&settings);
    let (registered, readiness) = watch::channel(false);
    let csi = axum::serve(listen(&settings.csi_socket())?, csi_routes(&settings));
    let registration = axum::serve(listen(&registration_socket)?, registration_routes(&settings, registered));
    tracing::info!(driver = settings.driver, export = %settings.exports.default().address, "started");
    let outcome = tokio::select! {
        ended = csi => ended.map_err(Into::into),
        ended = registration => ended.map_err(Into::into),
        ended = report_readiness(&settings, readiness) => ended,
        () = disks::watch(&settings) => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    // This deregisters the plugin. Mounts and devices stay as they are.
    drop(fs::remove_file(registration_socket));
    mapper::stop_suspending();
    outcome
}
