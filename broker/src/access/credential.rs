//! What is kept of a password: the salted keys of SCRAM (RFC 5802). The field names are a stored format.

use std::{fmt, num::NonZeroU32};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{
    digest, hmac, pbkdf2,
    rand::{SecureRandom, SystemRandom},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use subtle::ConstantTimeEq;

/// Kafka's clients take from 4,096 to 16,384, and spend them on every connection.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(8192).unwrap();
const SALT_BYTES: usize = 16;

/// A variant of SCRAM. Every user can log in with each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mechanism {
    /// SCRAM-SHA-256.
    Sha256,
    /// SCRAM-SHA-512.
    Sha512,
}

impl Mechanism {
    /// Every mechanism.
    pub const ALL: &[Self] = &[Self::Sha256, Self::Sha512];

    /// Its name in SASL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    /// The mechanism with this name in SASL.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|mechanism| mechanism.name() == name)
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    pub(super) fn sign(self, key: &Secret, message: &[u8]) -> Secret {
        Secret(hmac::sign(&hmac::Key::new(self.algorithms().0, &key.0), message).as_ref().to_vec())
    }

    pub(super) fn hash(self, bytes: &[u8]) -> Secret {
        Secret(digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref().to_vec())
    }
}

/// Bytes that are compared in constant time, hidden from `Debug`, and stored as Base64.
#[derive(Clone)]
pub(crate) struct Secret(pub(super) Vec<u8>);

impl Secret {
    pub(super) fn random(length: usize) -> Self {
        let mut bytes = vec![0; length];
        SystemRandom::new().fill(&mut bytes).expect("the operating system gives random bytes");
        Self(bytes)
    }

    /// A value that only a holder of this key can work out. No part but the last may contain a zero byte.
    pub(super) fn derive(&self, parts: &[&str]) -> Self {
        Mechanism::Sha256.sign(self, parts.join("\0").as_bytes())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

/// A password under one mechanism.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Credential {
    pub salt: Secret,
    pub iterations: NonZeroU32,
    pub stored_key: Secret,
    pub server_key: Secret,
}

impl Credential {
    /// Takes milliseconds, as does [`Self::matches`].
    pub fn new(mechanism: Mechanism, password: &[u8]) -> Self {
        Self::salted(mechanism, password, Secret::random(SALT_BYTES), ITERATIONS)
    }

    pub fn salted(mechanism: Mechanism, password: &[u8], salt: Secret, iterations: NonZeroU32) -> Self {
        let (hmac, pbkdf2) = mechanism.algorithms();
        let mut salted = Secret(vec![0; hmac.digest_algorithm().output_len()]);
        pbkdf2::derive(pbkdf2, iterations, &salt.0, password, &mut salted.0);
        let stored_key = mechanism.hash(&mechanism.sign(&salted, b"Client Key").0);
        Self { salt, iterations, stored_key, server_key: mechanism.sign(&salted, b"Server Key") }
    }

    /// Stands in for a user who does not exist. It looks the same on every node and matches nothing.
    pub fn decoy(mechanism: Mechanism, cluster_key: &Secret, name: &str) -> Self {
        let mut salt = cluster_key.derive(&["salt", mechanism.name(), name]);
        salt.0.truncate(SALT_BYTES);
        let key = mechanism.sign(cluster_key, b"decoy");
        Self { salt, iterations: ITERATIONS, stored_key: key.clone(), server_key: key }
    }

    pub fn matches(&self, mechanism: Mechanism, password: &[u8]) -> bool {
        Self::salted(mechanism, password, self.salt.clone(), self.iterations).stored_key == self.stored_key
    }
}

/// A password under every mechanism.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Credentials {
    /// New with each password. Logins and tokens name it, and so end with it.
    pub stamp: u64,
    sha256: Credential,
    sha512: Credential,
}

impl Credentials {
    pub fn new(password: &super::Password) -> Self {
        Self {
            stamp: crate::node::random_id(),
            sha256: Credential::new(Mechanism::Sha256, password.as_bytes()),
            sha512: Credential::new(Mechanism::Sha512, password.as_bytes()),
        }
    }

    pub fn under(&self, mechanism: Mechanism) -> &Credential {
        match mechanism {
            Mechanism::Sha256 => &self.sha256,
            Mechanism::Sha512 => &self.sha512,
        }
    }
}
