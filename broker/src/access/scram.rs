//! The server's side of SCRAM (RFC 5802), without channel binding. The client does the costly hashing.
//!
//! As in Kafka, a password is its UTF-8 bytes, not normalised. A user who does not exist gets a challenge like
//! any other, and fails only at the proof.

use std::{fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use logmill_proto::v1::Error;

use super::{Mechanism, Secret, UserRecord, credential::Credential, unauthenticated};
use crate::Broker;

const MAX_MESSAGE_BYTES: usize = 2048;
/// A multiple of 3, so that its Base64 has no padding.
const NONCE_BYTES: usize = 24;

/// A login that waits for the client's proof. Made by [`Broker::begin_scram`].
pub struct ScramExchange {
    broker: Broker,
    user: Option<Arc<UserRecord>>,
    challenge: Challenge,
}

impl Broker {
    /// Takes a client-first-message, and gives the exchange and the server-first-message.
    pub async fn begin_scram(
        &self,
        mechanism: Mechanism,
        client_first: &[u8],
    ) -> Result<(ScramExchange, Vec<u8>), Error> {
        let (metadata, cluster_key) = self.node.for_login().await?;
        let first = ClientFirst::read(client_first).ok_or_else(|| malformed("first"))?;
        let decoy = Credential::decoy(mechanism, &cluster_key, first.user);
        let user = metadata.users.get(first.user).cloned();
        let credential = user.as_ref().map_or(decoy, |user| user.credentials.under(mechanism).clone());
        let nonce = BASE64_STANDARD.encode(Secret::random(NONCE_BYTES).0);
        let (challenge, server_first) = Challenge::new(mechanism, credential, &first, &nonce);
        Ok((ScramExchange { broker: self.clone(), user, challenge }, server_first.into_bytes()))
    }
}

impl ScramExchange {
    /// Takes the client-final-message, and gives a handle that acts for the user and the server-final-message.
    pub fn finish(self, client_final: &[u8]) -> Result<(Broker, Vec<u8>), Error> {
        let verdict = self.challenge.judge(client_final).ok_or_else(|| malformed("final"))?;
        let (Verdict::Proved { server_final }, Some(user)) = (verdict, &self.user) else {
            return Err(self.broker.node.access.wrong_login(self.user.as_deref()));
        };
        let broker = self.broker.acting_for(user);
        broker.rights_now()?;
        Ok((broker, server_final.into_bytes()))
    }
}

impl fmt::Debug for ScramExchange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ScramExchange with {}", self.challenge.mechanism.name())
    }
}

fn malformed(which: &str) -> Error {
    unauthenticated(format!(
        "the client's {which} SCRAM message is malformed; follow RFC 5802, without channel binding"
    ))
}

fn text(message: &[u8]) -> Option<&str> {
    str::from_utf8(message).ok().filter(|text| text.len() <= MAX_MESSAGE_BYTES)
}

struct ClientFirst<'a> {
    header: &'a str,
    bare: &'a str,
    /// Left escaped, since no user's name has a character that needs it.
    user: &'a str,
    nonce: &'a str,
}

impl<'a> ClientFirst<'a> {
    fn read(message: &'a [u8]) -> Option<Self> {
        let message = text(message)?;
        let mut parts = message.splitn(3, ',');
        let (binding, acting_for, bare) = (parts.next()?, parts.next()?, parts.next()?);
        let mut attributes = bare.split(',');
        let (user, nonce) = (attributes.next()?.strip_prefix("n=")?, attributes.next()?.strip_prefix("r=")?);
        let valid = matches!(binding, "n" | "y")
            && (acting_for.is_empty() || acting_for.strip_prefix("a=") == Some(user))
            && !nonce.is_empty()
            && nonce.bytes().all(|byte| byte.is_ascii_graphic());
        valid.then(|| Self { header: &message[..message.len() - bare.len()], bare, user, nonce })
    }
}

struct Challenge {
    mechanism: Mechanism,
    credential: Credential,
    /// What the client must repeat of its header.
    binding: String,
    nonce: String,
    /// The two first messages, as both sides sign them.
    transcript: String,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Proved { server_final: String },
    Wrong,
}

impl Challenge {
    fn new(mechanism: Mechanism, credential: Credential, first: &ClientFirst, nonce: &str) -> (Self, String) {
        let (nonce, salt) = (format!("{}{nonce}", first.nonce), BASE64_STANDARD.encode(&credential.salt.0));
        let server_first = format!("r={nonce},s={salt},i={}", credential.iterations);
        let (binding, transcript) =
            (BASE64_STANDARD.encode(first.header), format!("{},{server_first}", first.bare));
        (Self { mechanism, credential, binding, nonce, transcript }, server_first)
    }

    /// None for a message that does not belong to this exchange.
    fn judge(&self, client_final: &[u8]) -> Option<Verdict> {
        let (signed, proof) = text(client_final)?.rsplit_once(",p=")?;
        let mut attributes = signed.split(',');
        let (binding, nonce) =
            (attributes.next()?.strip_prefix("c=")?, attributes.next()?.strip_prefix("r=")?);
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if binding != self.binding || !nonce.ends_with(&self.nonce) {
            return None;
        }
        let (proof, transcript) =
            (BASE64_STANDARD.decode(proof).ok()?, format!("{},{signed}", self.transcript));
        let Self { mechanism, credential, .. } = self;
        let signature = mechanism.sign(&credential.stored_key, transcript.as_bytes());
        let client_key: Vec<_> = proof.iter().zip(&signature.0).map(|(one, other)| one ^ other).collect();
        if proof.len() != signature.0.len() || mechanism.hash(&client_key) != credential.stored_key {
            return Some(Verdict::Wrong);
        }
        let signature = mechanism.sign(&credential.server_key, transcript.as_bytes());
        Some(Verdict::Proved { server_final: format!("v={}", BASE64_STANDARD.encode(signature.0)) })
    }
}

/// Whether both of a client's messages are well formed, for the fuzzer. The server's nonce is `yours`.
#[cfg(feature = "sim")]
pub fn read_scram(client_first: &[u8], client_final: &[u8]) -> bool {
    ClientFirst::read(client_first).is_some_and(|first| {
        let credential = Credential::decoy(Mechanism::Sha256, &Secret(vec![0; 32]), first.user);
        Challenge::new(Mechanism::Sha256, credential, &first, "yours").0.judge(client_final).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    /// The example of RFC 7677.
    fn challenge(password: &str) -> (Challenge, String) {
        let salt = Secret(BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
        let credential =
            Credential::salted(Mechanism::Sha256, password.as_bytes(), salt, 4096.try_into().unwrap());
        let first = ClientFirst::read(b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        Challenge::new(Mechanism::Sha256, credential, &first, &NONCE[20..])
    }

    #[test]
    fn the_standards_example_is_proved_with_its_password_only() {
        let (right, server_first) = challenge("pencil");
        assert_eq!(server_first, format!("r={NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"));
        let client_final = format!("c=biws,r={NONCE},p={PROOF}");
        let server_final = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".to_owned();
        assert_eq!(right.judge(client_final.as_bytes()), Some(Verdict::Proved { server_final }));
        assert_eq!(challenge("pen").0.judge(client_final.as_bytes()), Some(Verdict::Wrong));
    }

    #[test]
    fn a_proof_counts_only_whole_and_in_its_own_exchange() {
        let judge = |message: String| challenge("pencil").0.judge(message.as_bytes());
        assert_eq!(judge(format!("c=biws,r={NONCE}x,p={PROOF}")), None);
        assert_eq!(judge(format!("c=eSws,r={NONCE},p={PROOF}")), None);
        assert_eq!(judge(format!("c=biws,r={NONCE},p=")), Some(Verdict::Wrong));
        let longer = BASE64_STANDARD.encode([BASE64_STANDARD.decode(PROOF).unwrap(), vec![0]].concat());
        assert_eq!(judge(format!("c=biws,r={NONCE},p={longer}")), Some(Verdict::Wrong));
    }

    #[test]
    fn a_first_message_cannot_ask_for_binding_extensions_or_another_user() {
        for bad in
            ["", "n,,", "n,,n=a", "n,,n=a,r=", "p=tls-unique,,n=a,r=x", "n,,m=x,n=a,r=x", "n,a=b,n=a,r=x"]
        {
            assert!(ClientFirst::read(bad.as_bytes()).is_none(), "{bad}");
        }
        assert_eq!(ClientFirst::read(b"y,a=a,n=a,r=x,tokenauth=false").unwrap().header, "y,a=a,");
    }
}
