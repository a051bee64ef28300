//! One client's connection.
//!
//! Responses leave in the order of their requests. Produce requests overlap: each is queued at its partitions
//! before the next is read, so one sync covers many. Any other request waits for those before it, and holds back
//! those after it, so nothing overtakes in effect.

use std::{io, net::IpAddr, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesOrdered};
use logmill_broker::{access::Traffic, transport::Socket};
use logmill_proto::v1::Error;
use tokio::{
    io::{AsyncWriteExt, WriteHalf},
    sync::SemaphorePermit,
    time::{Instant, timeout_at},
};

use crate::{
    frames::{Frame, FrameReader, write_pieces},
    handlers::{self, Call, FirstBatches, Produced},
    listener::Shared,
    login::{Login, Reply},
    protocol::{
        self, ApiVersionsRequest, Header, Malformed, ProduceRequest, Reader, Request,
        SaslAuthenticateRequest, SaslHandshakeRequest, codes, decode_request, encode_response,
    },
};

const MAX_WRITES_IN_FLIGHT: usize = 256;
const MAX_BYTES_IN_FLIGHT: usize = 16 << 20;
/// Kafka's `connections.max.idle.ms`. Clients close theirs a little sooner.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// For the whole of a login, where the cluster needs one.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a connection is closed from our side.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Closed {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a request cannot be parsed: {0}")]
    Malformed(#[from] Malformed),
    #[error("API {key} is not served in version {version}")]
    Unsupported { key: i16, version: i16 },
    #[error("a write with acks=0 failed with Kafka's error {0}")]
    UnacknowledgedFailure(i16),
    #[error("this node cannot serve it yet: {0}")]
    NotReady(#[from] Error),
    #[error("it has not logged in; set its security.protocol to SASL_SSL or SASL_PLAINTEXT")]
    NoLogin,
    #[error("{0}")]
    LoginRefused(Error),
    #[error("its sasl.mechanism is not SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN")]
    UnknownMechanism,
    #[error("a login is one SaslHandshake, and then only the mechanism's messages")]
    LoginOutOfOrder,
}

/// A Produce request whose batches have committed or failed.
struct Finished<'a> {
    header: Header,
    wants_answer: bool,
    produced: Produced,
    bytes: usize,
    _room: Option<SemaphorePermit<'a>>,
}

struct Connection<'a> {
    shared: &'a Shared,
    client_host: IpAddr,
    socket: WriteHalf<Socket>,
    login: Login,
    writes: FuturesOrdered<BoxFuture<'a, Finished<'a>>>,
    bytes_in_flight: usize,
    first_batches: FirstBatches,
}

pub(crate) async fn serve(shared: &Shared, socket: Socket) -> Result<(), Closed> {
    let client_host = socket.remote_address().ip();
    let (reader, socket) = tokio::io::split(socket);
    let mut connection = Connection {
        shared,
        client_host,
        socket,
        login: Login::new(shared.broker.clone()),
        writes: FuturesOrdered::new(),
        bytes_in_flight: 0,
        first_batches: FirstBatches::default(),
    };
    let mut frames = FrameReader::new(reader, &shared.frame_budget);
    let mut login_deadline = Some(Instant::now() + LOGIN_TIMEOUT);
    let outcome = loop {
        if let Some(deadline) = login_deadline {
            match connection.login.check().await {
                Ok(()) => {
                    login_deadline = None;
                    frames.allow_large_frames();
                }
                // The timer below is not looked at while requests keep coming.
                Err(error) if matches!(error, Closed::NotReady(_)) || deadline < Instant::now() => {
                    break Err(error);
                }
                Err(_) => {}
            }
        }
        let deadline = login_deadline.unwrap_or_else(|| Instant::now() + IDLE_TIMEOUT);
        let has_room = connection.writes.len() < MAX_WRITES_IN_FLIGHT
            && connection.bytes_in_flight < MAX_BYTES_IN_FLIGHT;
        tokio::select! {
            biased;
            Some(finished) = connection.writes.next() => connection.answer_writes(finished).await?,
            frame = timeout_at(deadline, frames.next()), if has_room => match frame {
                Ok(Ok(Some(frame))) => match connection.handle(frame).await {
                    Ok(()) => {}
                    Err(error @ (Closed::Io(_) | Closed::UnacknowledgedFailure(_))) => return Err(error),
                    Err(error) => break Err(error),
                },
                Ok(Ok(None)) | Err(_) => break Ok(()),
                Ok(Err(error)) => break Err(error.into()),
            },
        }
    };
    // The requests before a bad one, or before the client closed its side, still get their answers.
    connection.finish_writes().await?;
    // TLS has a goodbye of its own, without which clients report a truncation. It is not worth waiting for.
    let _ = connection.socket.shutdown().now_or_never();
    outcome
}

impl<'a> Connection<'a> {
    async fn handle(&mut self, frame: Frame<'a>) -> Result<(), Closed> {
        if self.login.expects_bare_frame() {
            let reply = Box::pin(self.login.bare_frame(&frame.bytes)).await;
            return self.send_reply(reply).await;
        }
        let bytes = frame.bytes.len();
        let (header, body) = Header::decode(frame.bytes)?;
        let Header { key, version, .. } = header;
        if !protocol::APIS.iter().any(|api| api.key == key && api.versions.contains(&version)) {
            self.finish_writes().await?;
            let answer = handlers::unsupported(&header).ok_or(Closed::Unsupported { key, version })?;
            return Ok(write_pieces(&mut self.socket, &answer).await?);
        }
        if key == SaslHandshakeRequest::API.key {
            let reply = self.login.handshake(&header, decode_request(version, body)?);
            return self.send_reply(reply).await;
        }
        if key == SaslAuthenticateRequest::API.key {
            let reply = Box::pin(self.login.authenticate(&header, decode_request(version, body)?)).await;
            return self.send_reply(reply).await;
        }
        if key != ApiVersionsRequest::API.key {
            self.login.check().await?;
        }
        if key == ProduceRequest::API.key {
            return self.start_write(header, body, bytes, frame.room).await;
        }
        self.finish_writes().await?;
        let call = Call::new(self.login.broker(), &self.shared.config, &header, self.client_host);
        let answer = handlers::answer(call, &header, body).await?;
        Ok(write_pieces(&mut self.socket, &answer).await?)
    }

    async fn send_reply(&mut self, (answer, outcome): Reply) -> Result<(), Closed> {
        self.finish_writes().await?;
        write_pieces(&mut self.socket, &answer).await?;
        outcome
    }

    async fn start_write(
        &mut self,
        header: Header,
        body: Reader,
        frame_bytes: usize,
        room: Option<SemaphorePermit<'a>>,
    ) -> Result<(), Closed> {
        let request: ProduceRequest = decode_request(header.version, body)?;
        // A partition with no records takes a few bytes in the frame, and far more while it waits for its answer.
        let bytes =
            frame_bytes + 512 * request.topics.iter().map(|topic| topic.partitions.len()).sum::<usize>();
        let wants_answer = request.acks != 0;
        let call = Call::new(self.login.broker(), &self.shared.config, &header, self.client_host);
        let produced = handlers::produce(call, request, &mut self.first_batches).await;
        self.bytes_in_flight += bytes;
        let finished =
            produced.map(move |produced| Finished { header, wants_answer, produced, bytes, _room: room });
        self.writes.push_back(finished.boxed());
        Ok(())
    }

    async fn finish_writes(&mut self) -> Result<(), Closed> {
        while let Some(finished) = self.writes.next().await {
            self.answer_writes(finished).await?;
        }
        Ok(())
    }

    /// Answers this request, and with it those after it that have finished too.
    async fn answer_writes(&mut self, first: Finished<'a>) -> Result<(), Closed> {
        let mut pieces: Vec<Bytes> = Vec::new();
        let (mut next, mut outcome) = (Some(first), Ok(()));
        while let Some(Finished { header, wants_answer, produced, bytes, .. }) = next {
            self.bytes_in_flight -= bytes;
            let mut response = self.first_batches.settle(produced);
            response.throttle_ms = handlers::throttle_ms(self.login.broker(), Traffic::Produce);
            let mut errors =
                response.topics.iter().flat_map(|topic| &topic.partitions).map(|answer| answer.error);
            if wants_answer {
                pieces.extend(encode_response::<ProduceRequest>(
                    header.version,
                    header.correlation_id,
                    &response,
                ));
            } else if let Some(error) = errors.find(|error| *error != codes::NONE) {
                // The only way to make such a client refresh its metadata.
                outcome = Err(Closed::UnacknowledgedFailure(error));
                break;
            }
            next = self.writes.next().now_or_never().flatten();
        }
        write_pieces(&mut self.socket, &pieces).await?;
        outcome
    }
}
