//! The routes for supervisors and for Prometheus.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use logmill_broker::metrics::CONTENT_TYPE;
use logmill_proto::v1::Error;

use crate::{caller::Caller, failure::Result, listener::Shared};

pub(crate) async fn liveness(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    verdict(shared.broker.liveness())
}

pub(crate) async fn readiness(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    verdict(shared.broker.readiness())
}

fn verdict(probe: std::result::Result<(), Error>) -> (StatusCode, String) {
    match probe {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}

pub(crate) async fn metrics(caller: Caller) -> Result<impl IntoResponse> {
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], caller.broker.metrics().await?))
}
