//! Turns a function into the route of one gRPC call.

use axum::{
    extract::Request,
    routing::{MethodRouter, post},
};
use prost::Message;
use tonic::{Response, Status, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::error::Result;

/// `call` may block, and runs to its end even if kubelet hangs up.
pub fn unary<In, Out>(call: impl Fn(In) -> Result<Out> + Clone + Send + Sync + 'static) -> MethodRouter
where
    In: Message + Default + 'static,
    Out: Message + 'static,
{
    post(async move |request: Request| {
        let method = request.uri().path().to_owned();
        let service = service_fn(move |request: tonic::Request<In>| {
            let call = call.clone();
            let method = method.clone();
            async move {
                let outcome = tokio::task::spawn_blocking(move || call(request.into_inner())).await;
                let outcome = outcome.map_err(|error| Status::unavailable(error.to_string()))?.map_err(Status::from);
                outcome
                    .map(Response::new)
                    .inspect_err(|status| tracing::warn!(method, cause = status.message(), "a call failed"))
            }
        });
        Grpc::new(ProstCodec::<Out, In>::default()).unary(service, request).await
    })
}
