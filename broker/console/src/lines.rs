//! Answers that are streamed, as one JSON object a line.
//!
//! A failure after the answer has begun is its last line. The body is then left unfinished, so that a client which
//! does not read that line still cannot take a part for the whole.

use std::io;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use logmill_broker::Broker;
use logmill_proto::v1::ErrorCode;
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    caller::Caller,
    failure::{Failure, Result},
};

/// How many answers a node streams at once.
pub(crate) const MAX_STREAMS: usize = 128;

/// Room for one streamed answer. Take it before starting the work.
pub(crate) struct Lines {
    broker: Broker,
    seat: OwnedSemaphorePermit,
}

impl Lines {
    pub fn reserve(caller: &Caller) -> Result<Self> {
        let seat = caller.shared.streams.clone().try_acquire_owned().map_err(|_| {
            let message =
                format!("this node streams {MAX_STREAMS} answers already; end one, or use another node");
            Failure::of(ErrorCode::Overloaded, message)
        })?;
        Ok(Self { broker: caller.broker.clone(), seat })
    }

    /// Sends chunks of whole lines, for as long as the caller's login stands.
    pub fn send(self, chunks: impl Stream<Item = Result<Vec<u8>>> + Send + 'static) -> Response {
        let Self { broker, seat } = self;
        let logged_out = async move { broker.logged_out().await }.boxed();
        let body = stream::unfold(Some((chunks.boxed(), logged_out, seat)), |open| async move {
            let Some((mut chunks, mut logged_out, seat)) = open else {
                // The server writes out what it holds only when it has to wait.
                tokio::task::yield_now().await;
                return Some((Err(io::Error::other("the answer was cut short")), None));
            };
            let chunk = tokio::select! {
                biased;
                error = &mut logged_out => Err(Failure::from(error)),
                chunk = chunks.next() => chunk?,
            };
            Some(match chunk {
                Ok(chunk) => (Ok(chunk), Some((chunks, logged_out, seat))),
                Err(failure) => (Ok(line(&failure.to_json())), None),
            })
        });
        // The second header keeps nginx from holding lines back.
        let headers = [("content-type", "application/x-ndjson"), ("x-accel-buffering", "no")];
        (headers, Body::from_stream(body)).into_response()
    }
}

pub(crate) fn line(json: &serde_json::Value) -> Vec<u8> {
    format!("{json}\n").into_bytes()
}
