//! Pausing between attempts, and giving up when the client's timeout has run out.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::{Client, Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Well under an election, so that a new leader is found soon after it is chosen.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What [`ClientBuilder::on_retry`](crate::ClientBuilder::on_retry) is told.
#[derive(Debug)]
#[non_exhaustive]
pub struct Retry<'a> {
    /// Why the last attempt failed.
    pub error: &'a Error,
    /// How long the operation has been trying.
    pub elapsed: Duration,
}

/// The pause after this many earlier failures in a row, with jitter so that clients spread out.
pub(crate) fn pause_after(failures: u32) -> Duration {
    (FIRST_PAUSE * (1 << failures.min(8))).min(LONGEST_PAUSE).mul_f32(0.75 + fastrand::f32() / 2.0)
}

/// Keeps a user's "forever" from overflowing the clock.
pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.min(Duration::from_secs(10 * 365 * 24 * 3600))
}

/// The attempts of one operation.
pub(crate) struct Attempts<'a> {
    client: &'a Client,
    started: Instant,
    timeout: Duration,
    failures: u32,
    may_have_happened: bool,
}

impl<'a> Attempts<'a> {
    pub fn new(client: &'a Client, timeout: Duration) -> Self {
        Self {
            client,
            started: Instant::now(),
            timeout: bounded(timeout),
            failures: 0,
            may_have_happened: false,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.started + self.timeout
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Pauses after a transient error, and returns any other.
    pub async fn failed(&mut self, error: Error) -> Result<()> {
        if error.is_transient() {
            return self.pause(error).await;
        }
        let may_have_happened = self.may_have_happened || error.may_have_happened();
        Err(error.uncertain(may_have_happened))
    }

    /// Pauses before the next attempt, or fails if there is no time for one.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        self.may_have_happened |= error.may_have_happened();
        let resume = Instant::now() + pause_after(self.failures);
        self.failures += 1;
        if resume >= self.deadline() {
            let advice =
                format_args!("{error}; check that the cluster at {} is up", self.client.nodes().bootstrap());
            return Err(Error::timed_out(self.timeout, advice).uncertain(self.may_have_happened));
        }
        self.client.report_retry(&error, self.started.elapsed());
        sleep_until(resume).await;
        Ok(())
    }
}
