//! A connection's SASL exchange. The broker checks the credentials, and what the user may do afterwards.
//!
//! A handshake names the mechanism. After one in version 1 its messages travel in SaslAuthenticate requests, and after
//! one in version 0 as bare frames. A connection logs in once, and any mistake on the way closes it.

use bytes::Bytes;
use logmill_broker::{
    Broker,
    access::{Mechanism, ScramExchange},
};
use logmill_proto::v1::{Error, ErrorCode};

use crate::{
    connection::Closed,
    protocol::{codes::*, *},
};

const PLAIN: &str = "PLAIN";

pub(crate) struct Login {
    /// Anonymous until the exchange has succeeded.
    broker: Broker,
    step: Step,
    in_bare_frames: bool,
}

enum Step {
    Unstarted,
    Plain,
    ScramFirst(Mechanism),
    ScramFinal(Box<ScramExchange>),
    Over,
}

/// What to send, and then whether to go on.
pub(crate) type Reply = (Vec<Bytes>, Result<(), Closed>);

impl Login {
    pub fn new(anonymous: Broker) -> Self {
        Self { broker: anonymous, step: Step::Unstarted, in_bare_frames: false }
    }

    /// Acts with the rights of whoever has logged in.
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Fails unless requests may be served: the login still stands, or the cluster needs none.
    pub async fn check(&self) -> Result<(), Closed> {
        if self.is_under_way() {
            return Err(Closed::LoginOutOfOrder);
        }
        self.broker.check_login().await.map_err(|error| match error.code() {
            ErrorCode::Unauthenticated if self.broker.user().is_none() => Closed::NoLogin,
            _ => closed_by(error),
        })
    }

    pub fn expects_bare_frame(&self) -> bool {
        self.in_bare_frames && self.is_under_way()
    }

    fn is_under_way(&self) -> bool {
        !matches!(self.step, Step::Unstarted | Step::Over)
    }

    pub fn handshake(&mut self, header: &Header, request: SaslHandshakeRequest) -> Reply {
        let (error, outcome) = match (&self.step, Mechanism::from_name(&request.mechanism)) {
            (Step::Unstarted, None) if request.mechanism != PLAIN => {
                (UNSUPPORTED_SASL_MECHANISM, Err(Closed::UnknownMechanism))
            }
            (Step::Unstarted, scram) => {
                (self.step, self.in_bare_frames) =
                    (scram.map_or(Step::Plain, Step::ScramFirst), header.version == 0);
                (NONE, Ok(()))
            }
            _ => (ILLEGAL_SASL_STATE, Err(Closed::LoginOutOfOrder)),
        };
        let names = Mechanism::ALL.iter().map(|scram| scram.name()).chain([PLAIN]);
        let response = SaslHandshakeResponse { error, mechanisms: names.map(String::from).collect() };
        (encode_response::<SaslHandshakeRequest>(header.version, header.correlation_id, &response), outcome)
    }

    pub async fn authenticate(&mut self, header: &Header, request: SaslAuthenticateRequest) -> Reply {
        let refusal = |error, closed: Closed| {
            let error_message = Some(closed.to_string());
            (SaslAuthenticateResponse { error, error_message, ..Default::default() }, Err(closed))
        };
        let (response, outcome) = match self.advance(&request.token.0).await {
            Ok(token) => (SaslAuthenticateResponse { token: SaslToken(token), ..Default::default() }, Ok(())),
            Err(closed @ Closed::LoginRefused(_)) => refusal(SASL_AUTHENTICATION_FAILED, closed),
            Err(closed @ Closed::LoginOutOfOrder) => refusal(ILLEGAL_SASL_STATE, closed),
            // Clients take any error in an answer as final, and try again after a mere close.
            Err(passing) => return (Vec::new(), Err(passing)),
        };
        (
            encode_response::<SaslAuthenticateRequest>(header.version, header.correlation_id, &response),
            outcome,
        )
    }

    /// A bare frame has no place for an error.
    pub async fn bare_frame(&mut self, token: &[u8]) -> Reply {
        match self.advance(token).await {
            Ok(token) => {
                (vec![[&(token.len() as u32).to_be_bytes()[..], &token[..]].concat().into()], Ok(()))
            }
            Err(closed) => (Vec::new(), Err(closed)),
        }
    }

    async fn advance(&mut self, token: &[u8]) -> Result<Bytes, Closed> {
        let answer;
        (self.broker, answer) = match std::mem::replace(&mut self.step, Step::Over) {
            Step::Unstarted | Step::Over => return Err(Closed::LoginOutOfOrder),
            Step::Plain => {
                let (user, password) = parse_plain(token).map_err(closed_by)?;
                (self.broker.log_in(user, password).await.map_err(closed_by)?, Vec::new())
            }
            Step::ScramFirst(mechanism) => {
                let (exchange, challenge) =
                    self.broker.begin_scram(mechanism, token).await.map_err(closed_by)?;
                self.step = Step::ScramFinal(Box::new(exchange));
                return Ok(challenge.into());
            }
            Step::ScramFinal(exchange) => exchange.finish(token).map_err(closed_by)?,
        };
        Ok(answer.into())
    }
}

fn closed_by(error: Error) -> Closed {
    if error.code().is_retriable() { Closed::NotReady(error) } else { Closed::LoginRefused(error) }
}

/// RFC 4616: whom to act as, the user and the password, with a zero byte between them.
pub(crate) fn parse_plain(token: &[u8]) -> Result<(&str, &str), Error> {
    let parts: Vec<_> = str::from_utf8(token).unwrap_or_default().splitn(4, '\0').collect();
    let problem = match parts[..] {
        [acting_as, user, password] if acting_as.is_empty() || acting_as == user => {
            return Ok((user, password));
        }
        [_, _, _] => "a user cannot act as another; leave the authorization id empty",
        _ => "the PLAIN message is malformed; check the client's sasl.mechanism",
    };
    Err(Error::new(ErrorCode::Unauthenticated, problem))
}
