//! The client's side of SCRAM (RFC 5802), as Kafka speaks it: without SASLprep or channel binding.

use std::num::NonZeroU32;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ring::{digest, hmac, pbkdf2};

use crate::{Error, Result};

/// Fewer would make a recorded exchange cheap to guess from, and more would let a server tie up a thread.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1_000_000;

/// An exchange that has yet to hear from the server.
pub struct Scram {
    hmac: hmac::Algorithm,
    pbkdf2: pbkdf2::Algorithm,
    password: String,
    nonce: String,
    first_bare: String,
}

/// What the server has to end with, to show that it knows the password too.
pub struct ServerProof {
    key: hmac::Key,
    transcript: String,
}

impl Scram {
    /// `mechanism` is `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub fn new(mechanism: &str, user: &str, password: &str) -> Result<Self> {
        let random = ring::rand::generate::<[u8; 24]>(&ring::rand::SystemRandom::new());
        let random = random.map_err(|_| Error::usage("the system gives no random numbers for a login"))?;
        Self::with_nonce(mechanism, user, password, BASE64.encode(random.expose()))
    }

    pub(crate) fn with_nonce(mechanism: &str, user: &str, password: &str, nonce: String) -> Result<Self> {
        let (hmac, pbkdf2) = match mechanism {
            "SCRAM-SHA-256" => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            "SCRAM-SHA-512" => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
            other => return Err(Error::usage(format!("{other:?} is not SCRAM-SHA-256 or SCRAM-SHA-512"))),
        };
        let first_bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        Ok(Self { hmac, pbkdf2, password: password.to_owned(), nonce, first_bare })
    }

    /// The message that opens the exchange.
    pub fn first_message(&self) -> Vec<u8> {
        format!("n,,{}", self.first_bare).into_bytes()
    }

    /// The final message, in answer to the server's first. The hashing is slow on purpose, so it gets a thread.
    pub async fn answer(self, server_first: &[u8]) -> Result<(Vec<u8>, ServerProof)> {
        let server_first = String::from_utf8_lossy(server_first).into_owned();
        tokio::task::spawn_blocking(move || self.prove(&server_first)).await.map_err(|_| Error::closed())?
    }

    fn prove(&self, server_first: &str) -> Result<(Vec<u8>, ServerProof)> {
        let (nonce, salt, iterations) = self.read_challenge(server_first).ok_or_else(|| {
            Error::protocol(
                "the server's SCRAM challenge is malformed, or its iteration count is out of range",
            )
        })?;
        let hash = self.hmac.digest_algorithm();
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(self.pbkdf2, iterations, &salt, self.password.as_bytes(), &mut salted);
        let key = |bytes: &[u8]| hmac::Key::new(self.hmac, bytes);
        let client_key = hmac::sign(&key(&salted), b"Client Key");
        let server_key = hmac::sign(&key(&salted), b"Server Key");

        let without_proof = format!("c=biws,r={nonce}");
        let transcript = format!("{},{server_first},{without_proof}", self.first_bare);
        let signature =
            hmac::sign(&key(digest::digest(hash, client_key.as_ref()).as_ref()), transcript.as_bytes());
        let proof: Vec<_> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let message = format!("{without_proof},p={}", BASE64.encode(proof));
        Ok((message.into_bytes(), ServerProof { key: key(server_key.as_ref()), transcript }))
    }

    pub(crate) fn read_challenge<'a>(&self, server_first: &'a str) -> Option<(&'a str, Vec<u8>, NonZeroU32)> {
        let mut fields = server_first.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name);
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64.decode(field("s=")?).ok()?;
        let iterations = field("i=")?.parse().ok().filter(|count| ITERATIONS.contains(count))?;
        Some((nonce, salt, NonZeroU32::new(iterations)?))
    }
}

impl ServerProof {
    /// Checks the server's final message.
    pub fn check(&self, server_final: &[u8]) -> Result<()> {
        let first_field = server_final.split(|byte| *byte == b',').next().unwrap_or_default();
        let signature = first_field.strip_prefix(b"v=").and_then(|signature| BASE64.decode(signature).ok());
        hmac::verify(&self.key, self.transcript.as_bytes(), &signature.unwrap_or_default()).map_err(|_| {
            Error::protocol("the server did not prove that it knows this user; check its address")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";

    fn exchange() -> Scram {
        Scram::with_nonce("SCRAM-SHA-256", "user", "pencil", NONCE[..20].to_owned()).unwrap()
    }

    #[test]
    fn the_example_of_rfc_7677_holds() {
        assert_eq!(exchange().first_message(), b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        let (message, proof) =
            exchange().prove(&format!("r={NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096")).unwrap();
        assert_eq!(
            message,
            format!("c=biws,r={NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").as_bytes()
        );
        assert!(proof.check(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").is_ok());
        for wrong in ["v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=", "", "e=other-error"] {
            assert!(proof.check(wrong.as_bytes()).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_weak_or_foreign_challenge_gets_no_proof() {
        for bad in [format!("r={NONCE},s=AAAA,i=1"), format!("r={NONCE},s=AAAA"), "r=x,s=AAAA,i=4096".into()]
        {
            assert!(exchange().prove(&bad).is_err(), "{bad}");
        }
    }
}
