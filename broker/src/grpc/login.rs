//! Logging in over gRPC: the gate before every service for clients, and the `Sessions` service.

use std::{
    convert::Infallible,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use logmill_proto::v1::{self, Error, ErrorCode, sessions_server::Sessions};
use tonic::{Request, Response, Status, Streaming, codegen::http, service::Routes};
use tower::{Service, ServiceExt, layer::layer_fn};

use crate::{
    Broker,
    access::Mechanism,
    error::{invalid, unavailable},
};

/// The largest message that is read from a caller who has not logged in.
pub(super) const MAX_OPEN_BYTES: usize = 4096;
/// How long a client may take over each of its messages.
const MESSAGE_WAIT: Duration = Duration::from_secs(10);
const TOKEN_LIFETIME: Duration = Duration::from_secs(12 * 3600);

const OPEN_SERVICES: [&str; 2] = ["/grpc.health.v1.Health/", "/logmill.v1.Sessions/"];
/// What an operator needs of a node that has no controller, and so cannot tell whether a login is needed. Such a
/// node was started without a password, so it listens on loopback or was told to be insecure.
const RESCUE_CALLS: [&str; 2] = ["/logmill.v1.Admin/GetClusterStatus", "/logmill.v1.Backup/RecoverCluster"];

impl Broker {
    /// The handle for whoever made a call. A call that did not pass the gate gets this one.
    pub(crate) fn for_request<T>(&self, request: &Request<T>) -> Self {
        request.extensions().get::<Self>().unwrap_or(self).clone()
    }
}

/// Whether a call needs no login.
pub(super) fn is_open(path: &str) -> bool {
    OPEN_SERVICES.iter().any(|service| path.starts_with(service))
}

/// Makes every call log in before its body is read.
pub(super) fn gated(routes: Routes, broker: Broker) -> Routes {
    routes.into_axum_router().layer(layer_fn(move |inner| Gate { inner, broker: broker.clone() })).into()
}

#[derive(Clone)]
struct Gate<S> {
    inner: S,
    broker: Broker,
}

impl<S, In, Out> Service<http::Request<In>> for Gate<S>
where
    S: Service<http::Request<In>, Response = http::Response<Out>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    In: Send + 'static,
    Out: Default,
{
    type Response = http::Response<Out>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<In>) -> Self::Future {
        let Self { inner, broker } = self.clone();
        let (header, path) =
            (request.headers_mut().remove(http::header::AUTHORIZATION), request.uri().path());
        let is_open = is_open(path);
        let is_rescue = RESCUE_CALLS.contains(&path) && broker.node.is_undecided();
        let call = async move {
            if is_rescue {
                request.extensions_mut().insert(broker.for_rescue());
            } else if !is_open {
                match broker.log_in_with_header(header.as_ref().map(|header| header.as_bytes())).await {
                    Ok(caller) => drop(request.extensions_mut().insert(caller)),
                    Err(error) => return Ok(Status::from(error).into_http()),
                }
            }
            inner.oneshot(request).await
        };
        call.boxed()
    }
}

pub(super) struct SessionsService(pub Broker);

#[tonic::async_trait]
impl Sessions for SessionsService {
    type LogInStream = BoxStream<'static, Result<v1::LogInResponse, Status>>;

    async fn log_in(
        &self,
        request: Request<Streaming<v1::LogInRequest>>,
    ) -> Result<Response<Self::LogInStream>, Status> {
        let mut messages = request.into_inner();
        let first = next(&mut messages).await?;
        let mechanism = Mechanism::from_name(&first.mechanism)
            .ok_or_else(|| invalid("the mechanism is unknown; use SCRAM-SHA-256 or SCRAM-SHA-512"))?;
        let (exchange, server_first) = self.0.begin_scram(mechanism, &first.message).await?;
        let challenge = v1::LogInResponse { message: server_first.into(), ..Default::default() };
        // In a task, or a client that reads no answer could leave megabytes unread here for as long as it likes.
        let verdict = tokio::spawn(async move {
            let (caller, server_final) = exchange.finish(&next(&mut messages).await?.message)?;
            Ok(v1::LogInResponse {
                message: server_final.into(),
                token: caller.session_token(TOKEN_LIFETIME).unwrap_or_default(),
                lifetime_ms: TOKEN_LIFETIME.as_millis() as u64,
            })
        });
        let verdict = async { verdict.await.map_err(|_| unavailable("the node is stopping"))? };
        Ok(Response::new(stream::iter([Ok(challenge)]).chain(stream::once(verdict)).boxed()))
    }
}

async fn next(messages: &mut Streaming<v1::LogInRequest>) -> Result<v1::LogInRequest, Status> {
    let message = tokio::time::timeout(MESSAGE_WAIT, messages.message()).await;
    let late =
        |_| Error::new(ErrorCode::Unavailable, format!("the login stalled for {MESSAGE_WAIT:?}; retry"));
    Ok(message.map_err(late)??.ok_or_else(|| invalid("the login ended early; send both SCRAM messages"))?)
}
