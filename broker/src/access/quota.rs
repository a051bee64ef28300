//! Byte rates for each user, which each node enforces for itself, over all of the user's connections.
//!
//! A user may be one second's bytes ahead. Whatever is let through is let through whole and paid off afterwards,
//! so no batch is too large for a quota.

use std::{collections::HashMap, time::Duration};

use logmill_proto::v1::{Error, ErrorCode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Rights;
use crate::Broker;

/// A write that would wait longer is refused instead, well before a client's usual timeout.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// How soon a waiting call notices a new quota, and the least that a refused one waits, lest its client spin.
const STEP: Duration = Duration::from_millis(200);

/// What a quota limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Traffic {
    /// Batches written to topics.
    Produce,
    /// Batches read from topics.
    Fetch,
}

#[derive(Default)]
pub(super) struct Meters(Mutex<HashMap<String, [Meter; 2]>>);

#[derive(Clone, Copy)]
struct Meter {
    owed_bytes: f64,
    at: Instant,
}

impl Meter {
    /// How long until the user is within the rate again.
    fn delay(&mut self, rate: u64, now: Instant) -> Duration {
        let rate = rate as f64;
        self.owed_bytes = (self.owed_bytes - now.duration_since(self.at).as_secs_f64() * rate).max(0.0);
        self.at = now;
        Duration::from_secs_f64((self.owed_bytes / rate - 1.0).max(0.0))
    }
}

impl Meters {
    /// Gives the caller's rate and delay, and adds what `charge` makes of that delay. None without a quota.
    fn read(
        &self,
        rights: &Rights,
        traffic: Traffic,
        charge: impl FnOnce(Duration) -> usize,
    ) -> Option<(u64, Duration)> {
        let user = rights.user.as_ref()?;
        let rate = match traffic {
            Traffic::Produce => user.produce_bytes_per_second,
            Traffic::Fetch => user.fetch_bytes_per_second,
        };
        if rate == 0 {
            return None;
        }
        let (mut meters, now) = (self.0.lock(), Instant::now());
        if !meters.contains_key(&user.name) {
            meters.retain(|name, _| rights.metadata.users.contains_key(name));
            meters.insert(user.name.clone(), [Meter { owed_bytes: 0.0, at: now }; 2]);
        }
        let meter = &mut meters.get_mut(&user.name)?[traffic as usize];
        let delay = meter.delay(rate, now);
        meter.owed_bytes += charge(delay) as f64;
        Some((rate, delay))
    }
}

impl Broker {
    /// How long the caller's next write or read on this node would wait for its quota.
    pub fn quota_delay(&self, traffic: Traffic) -> Duration {
        let read = |rights| self.node.access.meters.read(&rights, traffic, |_| 0);
        self.rights_now().ok().and_then(read).map_or(Duration::ZERO, |(_, delay)| delay)
    }

    /// Waits until the caller may write, and counts the bytes.
    pub(crate) async fn pay_to_produce(&self, bytes: usize) -> Result<(), Error> {
        let mut waited = Duration::ZERO;
        loop {
            let if_due = |delay: Duration| if delay.is_zero() { bytes } else { 0 };
            let metered = self.node.access.meters.read(&self.rights_now()?, Traffic::Produce, if_due);
            let Some((rate, delay)) = metered.filter(|(_, delay)| !delay.is_zero()) else { return Ok(()) };
            sleep(delay.min(STEP)).await;
            if waited + delay > LONGEST_WAIT {
                let message = format!(
                    "the user is over its quota of {rate} bytes a second; write more slowly, or have it \
                     raised with `logmill user alter`"
                );
                return Err(Error::new(ErrorCode::Overloaded, message));
            }
            waited += delay.min(STEP);
        }
    }

    /// Waits until the caller may read, and says how much. That is 0 if the deadline comes first.
    pub(crate) async fn wait_to_fetch(&self, deadline: Instant) -> Result<usize, Error> {
        let mut has_waited = false;
        loop {
            match self.node.access.meters.read(&self.rights_now()?, Traffic::Fetch, |_| 0) {
                None => return Ok(usize::MAX),
                Some((rate, Duration::ZERO)) => return Ok(rate.try_into().unwrap_or(usize::MAX)),
                Some(_) if has_waited && Instant::now() >= deadline => return Ok(0),
                Some((_, delay)) => sleep(delay.min(STEP)).await,
            }
            has_waited = true;
        }
    }

    pub(crate) fn pay_for_fetch(&self, rights: &Rights, bytes: usize) {
        self.node.access.meters.read(rights, Traffic::Fetch, |_| bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debt_is_paid_off_at_the_current_rate_and_idle_time_is_not_saved_up() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut meter = Meter { owed_bytes: 9000.0, at: start };
        assert_eq!(meter.delay(1000, start), seconds(8));
        assert_eq!(meter.delay(1000, start + seconds(3)), seconds(5));
        assert_eq!(meter.delay(2000, start + seconds(3)), seconds(2));
        assert_eq!(meter.delay(1000, start + seconds(100)), Duration::ZERO);
        meter.owed_bytes += 3000.0;
        assert_eq!(meter.delay(1000, start + seconds(100)), seconds(2));
    }
}
