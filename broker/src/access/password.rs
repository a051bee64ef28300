//! Logging in with a password, which some clients do with every call.
//!
//! Hashing one takes milliseconds. So a password that was right is remembered, and the others are hashed one at
//! a time with a rest after each wrong one: hashing guesses takes a quarter of one core at most.

use std::{collections::HashMap, sync::Arc, time::Instant};

use logmill_proto::v1::{Error, ErrorCode};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Mechanism, Secret, UserRecord, config::PASSWORD_BYTES, credential::Credential};
use crate::{
    Broker,
    error::{blocking, unavailable},
    node::NodeState,
};

const MAX_WAITING: usize = 256;
/// How many times as long as its hashing the rest after a wrong password is.
const REST_FACTOR: u32 = 3;

pub(super) struct Verifier {
    seats: Arc<Semaphore>,
    turn: tokio::sync::Mutex<()>,
    /// It never leaves this process, so neither does a way to test guesses against `known`.
    key: Secret,
    /// For each user, a quick digest of the password that was last right.
    known: Mutex<HashMap<String, Secret>>,
}

/// One try at a password.
struct Attempt {
    user: Option<Arc<UserRecord>>,
    credential: Credential,
    password: String,
    digest: Secret,
}

impl Verifier {
    pub fn new() -> Self {
        Self {
            seats: Arc::new(Semaphore::new(MAX_WAITING)),
            turn: Default::default(),
            key: Secret::random(32),
            known: Mutex::default(),
        }
    }

    fn remembers(&self, attempt: &Attempt) -> Option<Arc<UserRecord>> {
        attempt.user.clone().filter(|user| self.known.lock().get(&user.name) == Some(&attempt.digest))
    }
}

impl Broker {
    /// A handle that acts for this user. A wrong name and a wrong password fail alike, and take as long.
    pub async fn log_in(&self, user: &str, password: &str) -> Result<Self, Error> {
        let (metadata, cluster_key) = self.node.for_login().await?;
        let verifier = &self.node.access.verifier;
        if password.len() > *PASSWORD_BYTES.end() {
            return Err(self.node.access.wrong_login(None));
        }
        let decoy = Credential::decoy(Mechanism::Sha256, &cluster_key, super::clipped(user));
        let user = metadata.users.get(user).cloned();
        let stamp = user.as_ref().map_or(0, |user| user.credentials.stamp);
        let attempt = Attempt {
            credential: user.as_ref().map_or(decoy, |user| user.credentials.under(Mechanism::Sha256).clone()),
            digest: verifier.key.derive(&[&format!("{stamp:016x}"), password]),
            password: password.to_owned(),
            user,
        };
        if let Some(user) = verifier.remembers(&attempt) {
            return Ok(self.acting_for(&user));
        }
        let seat = verifier.seats.clone().try_acquire_owned().map_err(|_| {
            Error::new(ErrorCode::Overloaded, "too many passwords wait to be checked; retry, or use SCRAM")
        })?;
        // In a task, so that a caller who hangs up frees neither its seat nor its turn early.
        let node = self.node.clone();
        let verified = tokio::spawn(async move {
            let _seat = seat;
            verify(&node, attempt).await
        });
        let user = verified.await.map_err(|_| unavailable("the node is stopping"))??;
        Ok(self.acting_for(&user))
    }
}

async fn verify(node: &NodeState, attempt: Attempt) -> Result<Arc<UserRecord>, Error> {
    let verifier = &node.access.verifier;
    let _turn = verifier.turn.lock().await;
    if let Some(user) = verifier.remembers(&attempt) {
        return Ok(user);
    }
    let Attempt { user, credential, password, digest } = attempt;
    let hash = move || {
        let started = Instant::now();
        (credential.matches(Mechanism::Sha256, password.as_bytes()), started.elapsed())
    };
    match (blocking(hash).await?, user) {
        ((true, _), Some(user)) => {
            let (metadata, mut known) = (node.metadata(), verifier.known.lock());
            known.retain(|name, _| metadata.users.contains_key(name));
            known.insert(user.name.clone(), digest);
            Ok(user)
        }
        ((_, took), user) => {
            tokio::time::sleep(took * REST_FACTOR).await;
            Err(node.access.wrong_login(user.as_deref()))
        }
    }
}
