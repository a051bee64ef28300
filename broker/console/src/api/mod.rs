//! The routes under `/api`, which only the console uses and which change with it.
//!
//! Names come in the query string, since a browser would take a group called `..` for a step in the path.

pub(crate) mod cluster;
pub(crate) mod groups;
pub(crate) mod jobs;
pub(crate) mod records;
pub(crate) mod session;
pub(crate) mod sql;
pub(crate) mod topics;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use crate::failure::{Failure, Result};

/// How long a page waits for its figures. Those of a partition in trouble are left out, so that the rest show.
const FIGURES_TIMEOUT: Duration = Duration::from_secs(5);
const CALLS_AT_ONCE: usize = 16;

#[derive(Deserialize)]
pub(crate) struct Named {
    name: String,
}

/// The outcomes of these calls in order. Those that have not ended by the limit fail.
async fn gather<T>(limit: Duration, calls: Vec<impl Future<Output = Result<T>>>) -> Vec<Result<T>> {
    let deadline = Instant::now() + limit;
    let mut bounded = Vec::with_capacity(calls.len());
    for (index, call) in calls.into_iter().enumerate() {
        bounded.push(async move {
            (index, timeout_at(deadline, call).await.unwrap_or_else(|_| Err(Failure::too_slow(limit))))
        });
    }
    // In any order, so that one slow call holds up no other.
    let mut outcomes: Vec<_> = stream::iter(bounded).buffer_unordered(CALLS_AT_ONCE).collect().await;
    outcomes.sort_by_key(|(index, _)| *index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(Failure::too_slow(limit)))
}
