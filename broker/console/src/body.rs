//! Reading a request's body, within a size and a time.

use std::time::Duration;

use axum::{
    body::{HttpBody, to_bytes},
    extract::{FromRequest, Request},
    http::{StatusCode, header},
};
use serde::de::DeserializeOwned;

use crate::failure::{Failure, Result};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// A JSON body of at most `LIMIT` bytes. It must be labelled as JSON, which no form on another site can do.
pub(crate) struct JsonBody<T, const LIMIT: usize>(pub T);

impl<S: Send + Sync, T: DeserializeOwned, const LIMIT: usize> FromRequest<S> for JsonBody<T, LIMIT> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let label = request.headers().get(header::CONTENT_TYPE).and_then(|label| label.to_str().ok());
        if label.and_then(|label| label.split(';').next()).map(str::trim) != Some("application/json") {
            let message = "the body must be JSON; send it with Content-Type: application/json";
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid_argument", message));
        }
        let too_large = || {
            let message = format!("the body is over the limit of {LIMIT} bytes; send less at a time");
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
        };
        let too_slow = || {
            let message = format!("the body did not arrive within {BODY_TIMEOUT:?}; send it at once");
            Failure::new(StatusCode::REQUEST_TIMEOUT, "too_slow", message)
        };
        let body = request.into_body();
        if body.size_hint().lower() > LIMIT as u64 {
            return Err(too_large());
        }
        let read = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, LIMIT)).await.map_err(|_| too_slow())?;
        // The parser's own message may quote the body, which may hold a password.
        serde_json::from_slice(&read.map_err(|_| too_large())?).map(Self).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            Failure::invalid(format!(
                "the body is not the JSON of this route, at line {line}, column {column}"
            ))
        })
    }
}
