//! Who is calling, and what they may do. Front ends only log in; every decision is made here.
//!
//! A [`Broker`](crate::Broker) carries its caller, and each of its operations looks up that caller's [`Rights`]
//! in this node's copy of the metadata. So a change applies to connections that are open already. A call is
//! checked on the node that takes it, before it is passed on, and nodes trust each other.
//!
//! | Part                         | Job                                                           |
//! |------------------------------|---------------------------------------------------------------|
//! | `record`, `credential`       | Users as the controller keeps them                            |
//! | `password`, `scram`, `token` | The three ways to log in                                      |
//! | `presented`                  | The syntax of headers and tokens                              |
//! | `caller`, `rights`           | From a handle to its rights, and from those to a verdict      |
//! | `calls`, `jobs`              | The rights that the coordinators' calls and running jobs need |
//! | `quota`                      | Byte rates                                                    |
//! | `users`, `startup`           | Changing users, and what a node does before it serves anyone  |

mod caller;
mod calls;
mod config;
mod credential;
mod jobs;
mod password;
pub(crate) mod presented;
mod quota;
mod record;
mod rights;
pub(crate) mod scram;
mod startup;
mod token;
mod users;

use std::time::{Duration, Instant};

pub use logmill_proto::v1::Operation;
use logmill_proto::v1::{Error, ErrorCode};
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::{caller::Caller, calls::Call, credential::Secret, record::UserRecord, startup::start};
pub use self::{
    config::{AccessConfig, Password},
    credential::Mechanism,
    quota::Traffic,
    rights::{Resource, Rights},
    scram::ScramExchange,
};
use self::{password::Verifier, quota::Meters};
use crate::{NodeConfig, NodeError};

/// Failed logins are summed up this often at most, so that they cannot flood the log.
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// What a node holds for logins and quotas.
pub(crate) struct Access {
    /// Whether this node's metadata can be believed about users. See `startup`.
    settled: watch::Sender<bool>,
    verifier: Verifier,
    meters: Meters,
    /// The failed logins that were not reported yet, and when some last were.
    failures: Mutex<(u64, Option<Instant>)>,
}

impl Access {
    pub fn new(config: &NodeConfig) -> Result<Self, NodeError> {
        config.access.check()?;
        Ok(Self {
            settled: watch::Sender::new(false),
            verifier: Verifier::new(),
            meters: Meters::default(),
            failures: Mutex::default(),
        })
    }

    /// The one answer to a wrong name and to a wrong password. Only a user's name is logged, since any
    /// other text may be a password that was typed in the wrong place.
    fn wrong_login(&self, user: Option<&UserRecord>) -> Error {
        let (count, reported_at) = &mut *self.failures.lock();
        *count += 1;
        if reported_at.is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
            let latest = user.map_or("an unknown user", |user| &user.name);
            tracing::warn!("failed logins: {count}, the latest as {latest}");
            (*count, *reported_at) = (0, Some(Instant::now()));
        }
        unauthenticated("the user name or the password is wrong")
    }
}

fn unauthenticated(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Unauthenticated, message)
}

/// As much of a caller's text as belongs in a message.
fn clipped(name: &str) -> &str {
    &name[..name.floor_char_boundary(256)]
}
