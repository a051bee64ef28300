//! Session tokens: `USER.EXPIRY.SIGNATURE`. They are signed with a key in the metadata, so every node takes
//! them and none stores them. The signature covers the password's stamp, so a new password ends them.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use logmill_proto::v1::Error;

use super::{Caller, Secret, presented::Token, unauthenticated};
use crate::{Broker, node::now_ms};

const CALL_TOKEN_LIFETIME: Duration = Duration::from_secs(3600);

fn signature(cluster_key: &Secret, claim: &str, stamp: u64) -> Secret {
    cluster_key.derive(&["token", &format!("{stamp:016x}"), claim])
}

impl Broker {
    /// A token with which any node takes calls as this handle's user, if it has one. It fits in a cookie.
    pub fn session_token(&self, lifetime: Duration) -> Option<String> {
        let Caller::User { name, stamp } = &self.caller else { return None };
        let expiry = now_ms().saturating_add(lifetime.as_millis().try_into().unwrap_or(i64::MAX));
        let claim = format!("{name}.{expiry}");
        let signature = signature(self.node.metadata().login_key.as_ref()?, &claim, *stamp);
        Some(format!("{claim}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature.0)))
    }

    /// A fresh token for the next call of a client that acts for this handle's user. Empty if it has none.
    pub fn token(&self) -> String {
        self.session_token(CALL_TOKEN_LIFETIME).unwrap_or_default()
    }

    /// A handle that acts for a token's user. It goes on working after the token has expired.
    pub async fn log_in_with_token(&self, token: &str) -> Result<Self, Error> {
        let (metadata, cluster_key) = self.node.for_login().await?;
        let holder = || {
            let token = Token::read(token)?;
            let user = metadata.users.get(token.user);
            let expected =
                signature(&cluster_key, token.claim, user.map_or(0, |user| user.credentials.stamp));
            user.filter(|_| expected == token.signature && now_ms() < token.expiry_ms)
        };
        let ended = || unauthenticated("the session has ended, or its token is wrong; log in again");
        Ok(self.acting_for(holder().ok_or_else(ended)?))
    }
}
