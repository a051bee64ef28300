//! Messages that log in.

use std::fmt;

use bytes::Bytes;

use super::{Malformed, Reader, Wire, Writer, wire::messages};

messages! {
    SaslHandshakeRequest { mechanism: String }
    SaslHandshakeResponse { error: i16, mechanisms: Vec<String> }

    SaslAuthenticateRequest { token: SaslToken }
    SaslAuthenticateResponse {
        error: i16,
        error_message: Option<String>,
        token: SaslToken,
        session_lifetime_ms: i64 [1..],
    }
}

/// One message of a mechanism. It may hold a password, so `Debug` does not show it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SaslToken(pub Bytes);

impl fmt::Debug for SaslToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SaslToken(..)")
    }
}

impl Wire for SaslToken {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Bytes::decode(reader).map(Self)
    }

    fn encode(&self, writer: &mut Writer) {
        self.0.encode(writer);
    }
}
