//! Errors as answers: a status, and `{"error":{"code":"unknown_job","message":"…"}}`.

use std::time::Duration;

use axum::{
    Json,
    body::to_bytes,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use logmill_client::ErrorKind;
use logmill_proto::v1::{self, ErrorCode};
use serde_json::{Value, json};

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub status: StatusCode,
    code: String,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), message: message.into() }
    }

    pub fn of(code: ErrorCode, message: impl Into<String>) -> Self {
        use ErrorCode::*;
        let status = match code {
            Unauthenticated => StatusCode::UNAUTHORIZED,
            code if code.is_denied() => StatusCode::FORBIDDEN,
            UnknownTopic | UnknownPartition | UnknownGroup | UnknownJob | UnknownStore => {
                StatusCode::NOT_FOUND
            }
            InvalidArgument | InvalidName => StatusCode::BAD_REQUEST,
            code if code.is_retriable() => StatusCode::SERVICE_UNAVAILABLE,
            Unspecified | Internal | Storage | CorruptBatch => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, &code.as_str_name().trim_start_matches("ERROR_CODE_").to_lowercase(), message)
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::of(ErrorCode::InvalidArgument, message)
    }

    pub fn too_slow(limit: Duration) -> Self {
        let message = format!("the cluster did not answer within {limit:?}; check its nodes, and retry");
        Self::of(ErrorCode::Unavailable, message)
    }

    pub fn to_json(&self) -> Value {
        json!({ "error": { "code": self.code, "message": self.message } })
    }
}

impl From<v1::Error> for Failure {
    fn from(error: v1::Error) -> Self {
        Self::of(error.code(), error.message)
    }
}

impl From<logmill_client::Error> for Failure {
    fn from(error: logmill_client::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Refused(code) => code,
            ErrorKind::TimedOut | ErrorKind::Closed => ErrorCode::Unavailable,
            _ => ErrorCode::Internal,
        };
        Self::of(code, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self.to_json())).into_response()
    }
}

pub(crate) async fn no_route() -> Failure {
    let message = "there is no such route; the console is at /, and a key at /v1/tables/JOB/STORE/KEY";
    Failure::new(StatusCode::NOT_FOUND, "unknown_route", message)
}

/// Gives the router's own refusals, such as that of a misspelt parameter, the shape of the others.
pub(crate) async fn as_json(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || !status.is_client_error() {
        return response;
    }
    let text = to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let message = match text.is_empty() {
        true => status.canonical_reason().unwrap_or_default().into(),
        false => String::from_utf8_lossy(&text),
    };
    Failure::new(status, "invalid_argument", message).into_response()
}
