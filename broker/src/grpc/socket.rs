//! Serving gRPC on a listener, over connections that end when the node stops. The server's own shutdown would wait
//! for every stream, and streams here last as long as their clients like.

pub(crate) mod limits;

use std::{
    convert::Infallible,
    io,
    net::{SocketAddr, TcpListener},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::stream;
use logmill_proto::{
    pieces::response_body,
    v1::{Error, ErrorCode},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Sleep, sleep},
};
use tokio_util::sync::WaitForCancellationFutureOwned;
use tonic::{
    Status,
    body::Body,
    codegen::http::{Request, Response},
    service::Routes,
    transport::{Server, server::Connected},
};
use tower::ServiceExt;

use self::limits::Limits;
use super::{
    CONNECTION_WINDOW, KEEP_ALIVE_EVERY, KEEP_ALIVE_LIMIT, MAX_FRAME, STREAM_WINDOW, log::Uncopied,
    login::is_open,
};
use crate::{
    NodeError,
    node::NodeState,
    transport::{GREETING_TIMEOUT, Port, Refusal, Socket},
};

const CLIENT_KEEP_ALIVE: Duration = Duration::from_secs(30);
const MAX_CLIENT_STREAMS: u32 = 1024;
const MAX_PEER_STREAMS: u32 = 65_536;
/// Pings find a silent connection only once it has sent HTTP/2's opening words, which are this long.
const PREFACE_BYTES: usize = 24;
/// How long a connection that is turned away stays open to be told so.
const REFUSAL_TIME: Duration = Duration::from_secs(5);

/// Serves until the node stops. Each request gets its client's `SocketAddr` as an extension.
pub(super) fn listen(
    node: &Arc<NodeState>,
    listener: TcpListener,
    routes: Routes,
    port: Port,
) -> Result<(), NodeError> {
    let acceptor = node.accept_on(listener, port)?;
    let connections = stream::unfold((acceptor, node.shutdown.clone()), |(mut acceptor, shutdown)| async {
        let socket = acceptor.next().await?;
        let deadline = sleep(if socket.refusal.is_some() { REFUSAL_TIME } else { GREETING_TIMEOUT });
        let stopped = Box::pin(shutdown.child_token().cancelled_owned());
        let connection = Connection { socket, stopped, deadline: Some(Box::pin(deadline)), read_bytes: 0 };
        Some((Ok::<_, Infallible>(connection), (acceptor, shutdown)))
    });
    let (max_streams, ping_every, ping_limit) = match port {
        Port::Peers => (MAX_PEER_STREAMS, KEEP_ALIVE_EVERY, KEEP_ALIVE_LIMIT),
        _ => (MAX_CLIENT_STREAMS, CLIENT_KEEP_ALIVE, CLIENT_KEEP_ALIVE),
    };
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_concurrent_streams(max_streams)
        .http2_max_pending_accept_reset_streams(Some(max_streams as usize))
        .http2_keepalive_interval(Some(ping_every))
        .http2_keepalive_timeout(Some(ping_limit));
    // Calls that need no login are counted apart, so that strangers cannot stop the clients that are at work.
    let limits = || (port != Port::Peers).then(|| Limits::new(node.config.transport.max_calls));
    let (for_users, for_strangers) = (limits(), limits());
    let routes = routes.prepare();
    let service = tower::service_fn(move |mut request: Request<Body>| {
        if port == Port::Peers {
            crate::peer::set_body_aside(&mut request);
        }
        let limits = if is_open(request.uri().path()) { &for_strangers } else { &for_users };
        let answer = call(routes.clone(), limits.clone(), request);
        async { Ok::<_, Infallible>(answer.await.unwrap_or_else(|error| Status::from(error).into_http())) }
    });
    node.spawn(async {
        if let Err(error) = server.serve_with_incoming(service, connections).await {
            tracing::error!("a listener stopped: {error}");
        }
    });
    Ok(())
}

async fn call(
    routes: Routes,
    limits: Option<Arc<Limits>>,
    mut request: Request<Body>,
) -> Result<Response<Body>, Error> {
    let remote = match request.extensions().get::<Origin>() {
        Some(Origin { remote, refusal: None }) => *remote,
        Some(Origin { refusal: Some(full @ Refusal::Full { .. }), .. }) => {
            return Err(Error::new(ErrorCode::Overloaded, full.to_string()));
        }
        Some(Origin { refusal: Some(refusal), .. }) => {
            return Err(Error::new(ErrorCode::Refused, refusal.to_string()));
        }
        None => {
            return Err(Error::new(ErrorCode::Internal, "a call has no connection; please report this bug"));
        }
    };
    request.extensions_mut().insert(remote);
    let (request, turn) = match limits {
        Some(limits) => limits.admit(request).map(|(request, turn)| (request, Some(turn)))?,
        None => (request, None),
    };
    let Ok(mut response) = routes.oneshot(request).await;
    if let Some(Uncopied(fetched)) = response.extensions_mut().remove() {
        *response.body_mut() = response_body(fetched);
    }
    Ok(match turn {
        Some(turn) => response.map(|body| limits::holding(body, turn)),
        None => response,
    })
}

#[derive(Clone)]
struct Origin {
    remote: SocketAddr,
    refusal: Option<Refusal>,
}

struct Connection {
    socket: Socket,
    stopped: Pin<Box<WaitForCancellationFutureOwned>>,
    /// Lifted once the preface has come, unless the connection is turned away.
    deadline: Option<Pin<Box<Sleep>>>,
    read_bytes: usize,
}

impl Connected for Connection {
    type ConnectInfo = Origin;

    fn connect_info(&self) -> Origin {
        Origin { remote: self.socket.remote_address(), refusal: self.socket.refusal }
    }
}

impl Connection {
    fn poll_overdue(&mut self, context: &mut Context<'_>) -> bool {
        self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(context).is_ready())
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.stopped.as_mut().poll(context).is_ready() || self.poll_overdue(context) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        if self.deadline.is_some() && self.socket.refusal.is_none() {
            self.read_bytes += buffer.filled().len() - before;
            if self.read_bytes >= PREFACE_BYTES {
                self.deadline = None;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
