//! Logging a browser in and out.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header::SET_COOKIE},
    response::IntoResponse,
};
use logmill_broker::Broker;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    body::JsonBody,
    caller::{Caller, session_cookie},
    failure::Result,
    listener::Shared,
};

/// Anybody can send this body, so it is kept small.
const MAX_LOGIN_BYTES: usize = 8 << 10;

#[derive(Deserialize)]
pub(crate) struct Login {
    user: String,
    password: String,
}

fn logged_in(broker: &Broker) -> Json<Value> {
    Json(json!({ "needs_login": false, "user": broker.user(), "node": broker.node_id().0 }))
}

fn logged_out() -> Json<Value> {
    Json(json!({ "needs_login": true }))
}

pub(crate) async fn describe(caller: Result<Caller>) -> Result<Json<Value>> {
    match caller {
        Ok(caller) => Ok(logged_in(&caller.broker)),
        Err(failure) if failure.status == StatusCode::UNAUTHORIZED => Ok(logged_out()),
        Err(failure) => Err(failure),
    }
}

pub(crate) async fn log_in(
    State(shared): State<Arc<Shared>>,
    JsonBody(login): JsonBody<Login, MAX_LOGIN_BYTES>,
) -> Result<impl IntoResponse> {
    let broker = shared.broker.log_in(&login.user, &login.password).await?;
    Ok(([(SET_COOKIE, session_cookie(&broker))], logged_in(&broker)))
}

pub(crate) async fn log_out(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    ([(SET_COOKIE, session_cookie(&shared.broker))], logged_out())
}
