//! A harness for tests against real node processes.
//!
//! Tests wait on conditions with [`eventually`]. Its deadline only turns a hang into a failure.

mod authority;
mod cluster;
mod every_state;
mod flights;
mod ledger;
mod topologies;

use std::{fmt::Debug, time::Duration};

pub use self::{
    authority::{Authority, Issued},
    cluster::{ADMIN_PASSWORD, Cluster, ClusterBuilder, binary, process_status},
    ledger::{Ledger, Stored, assert_same, read_topic},
    topologies::app,
};

/// How long anything may take before a test calls it stuck.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until the check gives `Ok`.
///
/// # Panics
/// With the last error, if that never happens.
pub async fn eventually<T, E: Debug>(what: &str, mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        match check().await {
            Ok(value) => return value,
            Err(error) if tokio::time::Instant::now() > deadline => {
                panic!("gave up waiting until {what}: {error:?}")
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
}

/// For [`eventually`]: the value as `Ok` if it passes the test, and otherwise as the error to show.
pub fn once<T>(value: T, test: impl FnOnce(&T) -> bool) -> Result<T, T> {
    if test(&value) { Ok(value) } else { Err(value) }
}
