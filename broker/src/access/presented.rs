//! The syntax of what a caller presents: an `authorization` header, or a session token.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};

use super::Secret;

const MAX_HEADER_BYTES: usize = 1024;

pub(super) enum Authorization<'a> {
    Basic { user: String, password: String },
    Bearer(&'a str),
}

impl<'a> Authorization<'a> {
    pub fn read(header: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(header).ok().filter(|text| text.len() <= MAX_HEADER_BYTES)?;
        let (scheme, value) = text.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Self::Bearer(value.trim()));
        }
        let pair =
            BASE64_STANDARD.decode(value.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
        Some(Self::Basic { user: user.into(), password: password.into() })
    }
}

/// A token's parts, not yet verified.
pub(super) struct Token<'a> {
    /// The user and the expiry, as they were signed.
    pub claim: &'a str,
    pub user: &'a str,
    pub expiry_ms: i64,
    pub signature: Secret,
}

impl<'a> Token<'a> {
    pub fn read(token: &'a str) -> Option<Self> {
        let (claim, signature) = token.rsplit_once('.')?;
        let (user, expiry) = claim.rsplit_once('.')?;
        let signature = Secret(BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?);
        Some(Self { claim, user, expiry_ms: expiry.parse().ok()?, signature })
    }
}

/// Whether a header is well formed, and any token in it too, for the fuzzer.
#[cfg(feature = "sim")]
pub fn read_authorization(header: &[u8]) -> bool {
    match Authorization::read(header) {
        Some(Authorization::Bearer(token)) => Token::read(token).is_some(),
        other => other.is_some(),
    }
}
