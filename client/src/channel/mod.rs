//! The connection to one node: TLS beneath it, and the login on each call.

mod login;
mod scram;
mod tls;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use hyper_util::rt::TokioIo;
use logmill_proto::v1::{self, ErrorCode};
use tokio::{net::TcpStream, time::timeout};
use tonic::{
    Status,
    body::Body,
    codegen::{
        BoxFuture, Service, StdError,
        http::{Request, Response, header::AUTHORIZATION},
    },
    transport::Endpoint,
};
use tower::ServiceExt;

pub(crate) use self::login::Credentials;
use self::{login::Login, tls::TlsProblem};
pub use self::{
    scram::{Scram, ServerProof},
    tls::Tls,
};
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// gRPC's UNAUTHENTICATED, as it stands in a header.
const UNAUTHENTICATED: &str = "16";

/// What the connections of one client share.
pub(crate) struct Security {
    tls: Option<Tls>,
    login: Login,
    /// Until a handshake has worked, one that fails is a mistake in the settings, and ends its call. From then on it
    /// is one node's trouble, and another is tried.
    tls_has_worked: AtomicBool,
}

impl Security {
    pub fn new(tls: Option<Tls>, credentials: Credentials) -> Arc<Self> {
        Arc::new(Self { tls, login: Login::new(credentials), tls_has_worked: AtomicBool::new(false) })
    }
}

/// What the generated gRPC clients are made on. It connects on first use, and again after each failure.
#[derive(Clone)]
pub(crate) struct Channel(Arc<Wire>);

struct Wire {
    address: String,
    channel: tonic::transport::Channel,
    security: Arc<Security>,
    logging_in: tokio::sync::Mutex<()>,
}

impl Channel {
    pub fn new(endpoint: Endpoint, address: &str, security: Arc<Security>) -> Self {
        let channel = match security.tls.clone() {
            None => endpoint.connect_timeout(CONNECT_TIMEOUT).connect_lazy(),
            Some(tls) => {
                let (address, security) = (address.to_owned(), security.clone());
                endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
                    let (tls, address, security) = (tls.clone(), address.clone(), security.clone());
                    async move {
                        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(&address)).await??;
                        stream.set_nodelay(true)?;
                        let stream = tls.secure(&address, stream).await?;
                        security.tls_has_worked.store(true, Relaxed);
                        Ok::<_, io::Error>(TokioIo::new(stream))
                    }
                }))
            }
        };
        Self(Arc::new(Wire {
            address: address.to_owned(),
            channel,
            security,
            logging_in: Default::default(),
        }))
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<Response<Body>, StdError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.0.clone().call(request))
    }
}

impl Wire {
    async fn call(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Body>, StdError> {
        let login = &self.security.login;
        let header = login.header(&self).await.map_err(unsent)?;
        if let Some(header) = &header {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        let response = (self.channel.clone().oneshot(request).await)
            .map_err(|error| self.explain(&error).map_or_else(|| error.into(), unsent))?;
        let is_refused = response.headers().get("grpc-status").is_some_and(|code| code == UNAUTHENTICATED);
        if is_refused && header.is_some_and(|header| login.refused(&header)) {
            // The retry logs in again, and fails for good if the password is no longer right.
            let message = format!("{} no longer takes this client's login", self.address);
            return Err(unsent(Error::refused(ErrorCode::Unavailable, message)));
        }
        Ok(response)
    }

    /// The error to end a call with, if this one shows that the TLS settings are wrong.
    fn explain(&self, error: &(dyn std::error::Error + 'static)) -> Option<Error> {
        let problem = std::iter::successors(Some(error), |cause| cause.source())
            .find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<TlsProblem>())
            .filter(|_| !self.security.tls_has_worked.load(Relaxed))?;
        Some(Error::refused(ErrorCode::Refused, format!("cannot connect to {}: {problem}", self.address)))
    }
}

/// The failure of a call that no node has acted on, whatever became of the login before it.
fn unsent(error: Error) -> StdError {
    let code = match error.code() {
        Some(_) if error.may_have_happened() => ErrorCode::Unavailable,
        Some(code) => code,
        None => ErrorCode::Unauthenticated,
    };
    Box::new(Status::from(v1::Error::new(code, error.to_string())))
}
