//! Who the client says that it is. A password never leaves the process: SCRAM trades it for a token, which is good on
//! every node and goes with each call.

use std::{sync::Arc, time::Duration};

use logmill_proto::v1::{ErrorCode, LogInRequest, sessions_client::SessionsClient};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::http::HeaderValue;

use super::{Scram, Wire};
use crate::{Error, Result, retry::bounded};

const MECHANISM: &str = "SCRAM-SHA-256";

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub(crate) enum Credentials {
    #[default]
    None,
    Password {
        user: String,
        password: String,
    },
    Token(Arc<dyn Fn() -> String + Send + Sync>),
}

pub(super) struct Login {
    credentials: Credentials,
    session: Mutex<Option<Session>>,
}

struct Session {
    header: HeaderValue,
    renew_at: Instant,
}

impl Login {
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, session: Mutex::new(None) }
    }

    /// The `authorization` header for a call to this node, after logging in there if that is due.
    pub async fn header(&self, wire: &Wire) -> Result<Option<HeaderValue>> {
        let (user, password) = match &self.credentials {
            Credentials::None => return Ok(None),
            Credentials::Token(source) => {
                return Some(source()).filter(|token| !token.is_empty()).as_deref().map(bearer).transpose();
            }
            Credentials::Password { user, password } => (user, password),
        };
        if let Some(header) = self.fresh() {
            return Ok(Some(header));
        }
        // One login at a time for each node, so that one which hangs does not hold up the calls to others.
        let _turn = wire.logging_in.lock().await;
        if let Some(header) = self.fresh() {
            return Ok(Some(header));
        }
        let session = log_in(wire, user, password).await?;
        Ok(Some(self.session.lock().insert(session).header.clone()))
    }

    /// Takes note that a node did not accept this header. Says whether logging in again may help.
    pub fn refused(&self, header: &HeaderValue) -> bool {
        self.session.lock().take_if(|session| session.header == *header);
        matches!(self.credentials, Credentials::Password { .. })
    }

    fn fresh(&self) -> Option<HeaderValue> {
        let session = self.session.lock();
        session
            .as_ref()
            .filter(|session| Instant::now() < session.renew_at)
            .map(|session| session.header.clone())
    }
}

async fn log_in(wire: &Wire, user: &str, password: &str) -> Result<Session> {
    let failed = |status| Error::from_node(&wire.address, status);
    let cut_short = || Error::refused(ErrorCode::Unavailable, format!("{} ended the login", wire.address));
    let (started, scram) = (Instant::now(), Scram::new(MECHANISM, user, password)?);
    let (requests, queued) = mpsc::channel(2);
    // If the call has ended, reading its answers says why.
    let send = |message: Vec<u8>| {
        drop(requests.try_send(LogInRequest { mechanism: MECHANISM.to_owned(), message: message.into() }))
    };
    send(scram.first_message());
    let call = SessionsClient::new(wire.channel.clone()).log_in(ReceiverStream::new(queued)).await;
    let mut answers =
        call.map_err(|status| wire.explain(&status).unwrap_or_else(|| failed(status)))?.into_inner();
    let challenge = answers.message().await.map_err(failed)?.ok_or_else(cut_short)?;
    let (message, proof) = scram.answer(&challenge.message).await?;
    send(message);
    let granted = answers.message().await.map_err(failed)?.ok_or_else(cut_short)?;
    proof.check(&granted.message)?;
    let lifetime = bounded(Duration::from_millis(granted.lifetime_ms));
    Ok(Session { header: bearer(&granted.token)?, renew_at: started + lifetime / 2 })
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| Error::usage("the token has control characters; give it without a line break"))?;
    // Keeps it out of `Debug` output.
    header.set_sensitive(true);
    Ok(header)
}
