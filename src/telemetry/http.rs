//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use axum::{
    Router,
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use futures::stream;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::{health::Health, metrics::Metrics};

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(128)?;
    TcpListener::from_std(socket.into())
}

/// The IPv6 wildcard stands for both families, or for IPv4 on a kernel without IPv6.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    match bind(address) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => bind((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        bound => bound,
    }
}

pub async fn serve(listener: TcpListener, health: Health, metrics: Arc<Metrics>) -> io::Result<()> {
    let readiness = async move || match health.unreadiness() {
        causes if causes.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        causes => (StatusCode::SERVICE_UNAVAILABLE, causes),
    };
    let figures =
        async move || ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], Body::from_stream(stream::iter(metrics.render())));
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(figures));
    tracing::info!(address = %listener.local_addr()?, "serving HTTP");
    axum::serve(listener, routes).await
}
