//! Taking connections: the cap, the TLS handshake, and telling those who are turned away why.
//!
//! Each connection is greeted on a task of its own, so a slow one holds up no other.

use std::{
    fmt, io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use super::{Complaints, GREETING_TIMEOUT, Socket, exposure::is_loopback, socket::Stream};
use crate::{Broker, NodeError, node::NodeState};

/// Accepting fails while the process is out of descriptors, and would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How many connections over the cap are told so at a time. Further ones are just closed.
const MAX_TURNED_AWAY: usize = 64;
/// Not `max_connections`, so that a low one does not split the cluster.
const MAX_PEER_CONNECTIONS: usize = 10_000;
/// The first byte of every TLS handshake, and of no request in gRPC or HTTP.
const TLS_HANDSHAKE: u8 = 0x16;

/// What a front end speaks. It decides how a connection is told that it is turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Kafka's, which has no words for that. The connection is closed.
    Kafka,
    /// HTTP/1.1.
    Http,
}

/// One of a node's four listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Port {
    Clients,
    Peers,
    Kafka,
    Http,
}

impl Port {
    pub(super) fn flag(self) -> &'static str {
        match self {
            Self::Clients => "--listen",
            Self::Peers => "--peer-listen",
            Self::Kafka => "--kafka-listen",
            Self::Http => "--http-listen",
        }
    }
}

/// Why a connection is not served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Full { limit: usize },
    NeedsTls(Port),
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full { limit } => write!(
                formatter,
                "this port has its limit of {limit} connections; close some, or raise the node's --max-connections"
            ),
            Self::NeedsTls(port) => {
                let step = match port {
                    Port::Clients => "connect with --tls or --tls-ca",
                    Port::Peers => "give every node --tls-cert, --tls-key and --peer-ca",
                    Port::Kafka => "set security.protocol to SSL or SASL_SSL",
                    Port::Http => "use https://",
                };
                write!(formatter, "this port takes only TLS; {step}")
            }
        }
    }
}

/// The connections of one listener. Dropping it closes the listener.
#[derive(Debug)]
pub struct Acceptor(mpsc::Receiver<Socket>);

impl Acceptor {
    /// The next connection, or none once the node stops. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Socket> {
        self.0.recv().await
    }
}

impl Broker {
    /// Takes a front end's connections, with this node's TLS and its cap on connections. It fails if the listener
    /// is outside loopback and [would take anybody](crate::NodeConfig::check_exposure).
    pub fn accept(&self, listener: TcpListener, protocol: Protocol) -> Result<Acceptor, NodeError> {
        let port = match protocol {
            Protocol::Kafka => Port::Kafka,
            Protocol::Http => Port::Http,
        };
        self.node.accept_on(listener, port)
    }
}

impl NodeState {
    /// On the gRPC ports, the sockets include those with a refusal, for the server to pass on.
    pub(crate) fn accept_on(
        self: &Arc<Self>,
        listener: TcpListener,
        port: Port,
    ) -> Result<Acceptor, NodeError> {
        let flag = port.flag();
        let unusable =
            |error: io::Error| NodeError::Config(format!("cannot use the socket of {flag}: {error}"));
        let address = listener.local_addr().map_err(unusable)?;
        self.config.check_port_exposure(port, &address.to_string())?;
        listener.set_nonblocking(true).map_err(unusable)?;
        let listener = tokio::net::TcpListener::from_std(listener).map_err(unusable)?;
        let tls = self.transport.tls.as_ref().map(|tls| tls.acceptor(port));
        if tls.is_none() && !is_loopback(&address.to_string()) {
            tracing::warn!(
                "{address} ({flag}) has no TLS, so others on the network can read and change what passes, logins \
                 included; give --tls-cert and --tls-key"
            );
        }
        let limit = match port {
            Port::Peers => MAX_PEER_CONNECTIONS,
            _ => self.config.transport.max_connections.min(Semaphore::MAX_PERMITS),
        };
        let (greeted, sockets) = mpsc::channel(64);
        let door = Door { port, address, tls, limit, greeted, complaints: Complaints::default() };
        self.spawn(Arc::new(door).run(self.clone(), listener));
        Ok(Acceptor(sockets))
    }
}

struct Door {
    port: Port,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    limit: usize,
    greeted: mpsc::Sender<Socket>,
    complaints: Complaints,
}

impl Door {
    async fn run(self: Arc<Self>, node: Arc<NodeState>, listener: tokio::net::TcpListener) {
        let seats = Arc::new(Semaphore::new(self.limit));
        let standing_room = Arc::new(Semaphore::new(MAX_TURNED_AWAY));
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = self.greeted.closed() => return,
            };
            let (stream, remote) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    let address = self.address;
                    self.complaints
                        .warn("accept", format_args!("cannot accept a connection on {address}: {error}"));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let (seat, refusal) = match seats.clone().try_acquire_owned() {
                Ok(seat) => (seat, None),
                Err(_) => {
                    let refusal = Refusal::Full { limit: self.limit };
                    self.complain("full", remote, &refusal);
                    match standing_room.clone().try_acquire_owned() {
                        Ok(place) if self.port != Port::Kafka => (place, Some(refusal)),
                        _ => continue,
                    }
                }
            };
            let door = self.clone();
            node.spawn(async move {
                match timeout(GREETING_TIMEOUT, door.greet(stream, remote, seat, refusal)).await {
                    Ok(Ok(Some(socket))) => drop(door.greeted.send(socket).await),
                    Ok(Ok(None)) => {}
                    Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                        door.complain(
                            "handshake",
                            remote,
                            &format_args!("its TLS handshake failed: {error}"),
                        );
                    }
                    Ok(Err(error)) => tracing::debug!("lost the new connection of {remote}: {error}"),
                    Err(_) => tracing::debug!("closed the connection of {remote}, which was slow to begin"),
                }
            });
        }
    }

    /// Gives the connection unless it has been dealt with.
    async fn greet(
        &self,
        mut stream: TcpStream,
        remote: SocketAddr,
        seat: OwnedSemaphorePermit,
        mut refusal: Option<Refusal>,
    ) -> io::Result<Option<Socket>> {
        stream.set_nodelay(true)?;
        let mut first = [0];
        // Some of Kafka's clients connect long before they speak.
        let may_be_silent = self.port == Port::Kafka && self.tls.is_none();
        if !may_be_silent && stream.peek(&mut first).await? == 0 {
            return Ok(None);
        }
        let stream = match (&self.tls, first == [TLS_HANDSHAKE]) {
            (Some(tls), true) => Stream::Tls(Box::new(tls.accept(stream).await?.into())),
            (None, false) => Stream::plain(stream),
            (Some(_), false) => {
                self.complain("plaintext", remote, refusal.insert(Refusal::NeedsTls(self.port)));
                Stream::plain(stream)
            }
            (None, true) => {
                let advice =
                    "this port has no TLS; connect without it, or give the node --tls-cert and --tls-key";
                self.complain("tls", remote, &advice);
                // Every TLS library takes text for the sign of such a port, where a mere close could be anything.
                return say_and_close(&mut stream, &http_answer("400 Bad Request", &advice)).await;
            }
        };
        let mut socket = Socket { stream, remote, refusal, _seat: seat };
        match (refusal, self.port) {
            (None, _) | (_, Port::Clients | Port::Peers) => Ok(Some(socket)),
            // Its clients would take any answer for the size of a frame, and Java's allocates that much.
            (Some(_), Port::Kafka) => Ok(None),
            (Some(refusal @ Refusal::Full { .. }), Port::Http) => {
                say_and_close(&mut socket, &http_answer("503 Service Unavailable", &refusal)).await
            }
            (Some(refusal), Port::Http) => {
                say_and_close(&mut socket, &http_answer("400 Bad Request", &refusal)).await
            }
        }
    }

    fn complain(&self, kind: &'static str, remote: SocketAddr, why: &dyn fmt::Display) {
        let (address, flag) = (self.address, self.port.flag());
        self.complaints.warn(kind, format_args!("turned {remote} away from {address} ({flag}): {why}"));
    }
}

fn http_answer(status: &str, text: &dyn fmt::Display) -> String {
    let body = format!("{text}\n");
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
    )
}

async fn say_and_close(
    socket: &mut (impl AsyncReadExt + AsyncWriteExt + Unpin),
    answer: &str,
) -> io::Result<Option<Socket>> {
    socket.write_all(answer.as_bytes()).await?;
    socket.shutdown().await?;
    // Closing with unread bytes would reset the connection, and could take the answer with it.
    tokio::io::copy(&mut socket.take(1 << 20), &mut tokio::io::sink()).await?;
    Ok(None)
}
