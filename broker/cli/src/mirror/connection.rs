//! One connection to a Kafka broker: TLS, version negotiation and the login.

use std::fmt::Display;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use logmill_client::handshakes::Scram;
use logmill_kafka::protocol::{codes::*, *};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::kafka::{Attempt, Trouble};
use super::security::{PLAIN, Sasl, Security};

const CLIENT_ID: &str = "logmill-mirror";
const MAX_RESPONSE_BYTES: usize = 256 << 20;
const READ_STEP_BYTES: usize = 1 << 20;
const WRONG_LISTENER: &str =
    "--from needs a Kafka listener, with --from-tls if that has TLS, and --from-user if it has SASL";

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(super) struct Connection {
    address: String,
    socket: Box<dyn Socket>,
    silence: Duration,
    apis: Vec<ApiRange>,
    correlation_id: i32,
}

impl Connection {
    pub async fn open(address: &str, security: &Security, silence: Duration) -> Attempt<Self> {
        let socket = within(silence, TcpStream::connect(address)).await;
        let socket = socket
            .and_then(|socket| socket.set_nodelay(true).map(|()| socket))
            .map_err(|cause| Trouble::Passing(format!("cannot reach Kafka at {address}: {cause}")))?;
        let socket: Box<dyn Socket> = match &security.tls {
            None => Box::new(socket),
            Some(tls) => Box::new(tls.secure(address, socket).await.map_err(|cause| {
                let problem = format!("cannot connect to Kafka at {address}: {cause}");
                match cause.kind() {
                    io::ErrorKind::InvalidData => {
                        Trouble::Lasting(problem.replace("--tls-ca", "--from-tls-ca"))
                    }
                    _ => Trouble::Passing(format!("{problem}; check that this listener has TLS")),
                }
            })?),
        };
        let mut connection =
            Self { address: address.to_owned(), socket, silence, apis: Vec::new(), correlation_id: 0 };
        connection.apis = connection.exchange(0, &ApiVersionsRequest::default()).await?.apis;
        if let Some(sasl) = &security.sasl {
            connection.log_in(sasl).await?;
        }
        Ok(connection)
    }

    /// A broker that limits how long a login lasts closes the connection then, and the next one logs in again.
    async fn log_in(&mut self, Sasl { mechanism, user, password }: &Sasl) -> Attempt<()> {
        let offer = self.call(1..=1, &SaslHandshakeRequest { mechanism: mechanism.clone() }).await?;
        match offer.error {
            NONE => {}
            UNSUPPORTED_SASL_MECHANISM => {
                let offered = offer.mechanisms.join(", ");
                return Err(
                    self.refused(format_args!("it has {offered:?}; choose one with --from-mechanism"))
                );
            }
            _ => return Err(self.refused("this listener has no SASL; leave out --from-user")),
        }
        if mechanism == PLAIN {
            return self.authenticate(format!("\0{user}\0{password}").into_bytes()).await.map(drop);
        }
        let scram = Scram::new(mechanism, user, password).map_err(|error| self.refused(error))?;
        let challenge = self.authenticate(scram.first_message()).await?;
        let (message, proof) = scram.answer(&challenge).await.map_err(|error| self.refused(error))?;
        proof.check(&self.authenticate(message).await?).map_err(|error| self.refused(error))
    }

    async fn authenticate(&mut self, message: Vec<u8>) -> Attempt<Bytes> {
        let answer = self.call(0..=2, &SaslAuthenticateRequest { token: SaslToken(message.into()) }).await?;
        if answer.error == NONE {
            return Ok(answer.token.0);
        }
        let reason = answer.error_message.unwrap_or_default();
        Err(self.refused(format_args!("it says {reason:?}; check --from-user and the password")))
    }

    fn refused(&self, cause: impl Display) -> Trouble {
        Trouble::Lasting(format!("cannot log in to Kafka at {}: {cause}", self.address))
    }

    pub async fn call<R: Request>(
        &mut self,
        versions: RangeInclusive<i16>,
        request: &R,
    ) -> Attempt<R::Response> {
        let served = self.apis.iter().find(|api| api.key == R::API.key);
        match served.and_then(|api| versions.rev().find(|version| (api.min..=api.max).contains(version))) {
            Some(version) => self.exchange(version, request).await,
            None => Err(Trouble::Lasting(format!(
                "{} serves no version of {} that mirror speaks; it needs a broker of Kafka 1.1 or later",
                self.address,
                R::API.name
            ))),
        }
    }

    async fn exchange<R: Request>(&mut self, version: i16, request: &R) -> Attempt<R::Response> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let frame =
            self.transfer(&encode_request(version, self.correlation_id, CLIENT_ID, request).concat()).await;
        let (address, api) = (&self.address, R::API.name);
        let unreadable = |cause: &dyn Display| {
            Trouble::Lasting(format!(
                "cannot read the answer of {address} to {api}: {cause}; {WRONG_LISTENER}"
            ))
        };
        let frame = frame.map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidData => unreadable(&cause),
            // A listener that wants TLS or SASL hangs up on one of the first two requests.
            _ if self.correlation_id <= 2 => {
                Trouble::Passing(format!("{address} did not answer {api}: {cause}; {WRONG_LISTENER}"))
            }
            _ => Trouble::Passing(format!("lost the connection to Kafka at {address}: {cause}")),
        })?;
        match decode_response::<R>(version, frame).map_err(|cause| unreadable(&cause))? {
            (id, response) if id == self.correlation_id => Ok(response),
            _ => Err(unreadable(&"it answers another request")),
        }
    }

    async fn transfer(&mut self, request: &[u8]) -> io::Result<Bytes> {
        within(self.silence, self.socket.write_all(request)).await?;
        within(self.silence, self.socket.flush()).await?;
        let size = within(self.silence, self.socket.read_u32()).await? as usize;
        if size > MAX_RESPONSE_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, format!("it claims {size} bytes")));
        }
        let mut frame = BytesMut::new();
        while frame.len() < size {
            let left = size - frame.len();
            frame.reserve(left.min(READ_STEP_BYTES));
            if within(self.silence, self.socket.read_buf(&mut (&mut frame).limit(left))).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(frame.freeze())
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await?
}
