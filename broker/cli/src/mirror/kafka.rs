//! A small Kafka client: a pool of connections, metadata and offset lookups.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::result;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use logmill_kafka::KAFKA_PORT;
use logmill_kafka::protocol::{codes::*, *};
use tokio::time::sleep;

use super::connection::Connection;
use super::security::Security;
use crate::error::{Failure, Result};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(200);
pub(super) const READ_COMMITTED: i8 = 1;
/// How long a broker may be silent before its connection counts as lost.
const SILENCE: Duration = Duration::from_secs(10);

/// Why a call to Kafka failed.
#[derive(Clone, Debug)]
pub(super) enum Trouble {
    /// An election or a restart can explain it.
    Passing(String),
    Lasting(String),
}

pub(super) type Attempt<T> = result::Result<T, Trouble>;

/// Turns one of Kafka's error codes into trouble with `subject`.
pub(super) fn check(code: i16, subject: impl Display) -> Attempt<()> {
    const REPLICA_NOT_AVAILABLE: i16 = 9;
    const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;
    const OFFSET_NOT_AVAILABLE: i16 = 78;
    const INCONSISTENT_TOPIC_ID: i16 = 103;
    let passing = |reason| Err(Trouble::Passing(format!("{subject} {reason} (Kafka's error {code})")));
    match code {
        NONE => Ok(()),
        UNKNOWN_TOPIC_OR_PARTITION | UNKNOWN_TOPIC_ID | INCONSISTENT_TOPIC_ID => {
            passing("may have been deleted; if so, start the mirror again without it")
        }
        LEADER_NOT_AVAILABLE
        | NOT_LEADER_OR_FOLLOWER
        | REPLICA_NOT_AVAILABLE
        | FENCED_LEADER_EPOCH
        | UNKNOWN_LEADER_EPOCH
        | OFFSET_NOT_AVAILABLE => passing("has no settled leader"),
        COORDINATOR_LOAD_IN_PROGRESS | COORDINATOR_NOT_AVAILABLE | NOT_COORDINATOR => {
            passing("has no settled coordinator")
        }
        UNKNOWN_SERVER_ERROR | REQUEST_TIMED_OUT | KAFKA_STORAGE_ERROR => passing("is failing on its broker"),
        29..=31 => Err(Trouble::Lasting(format!(
            "Kafka denies access to {subject}; allow it to be read and described"
        ))),
        _ => Err(Trouble::Lasting(format!(
            "Kafka answered with error {code} for {subject}; see its brokers' logs"
        ))),
    }
}

/// `HOST[:PORT]`, with Kafka's port if it has none.
pub(crate) fn parse_address(text: &str) -> result::Result<String, &'static str> {
    let text = text.trim();
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse::<u16>().ok()),
        _ => (text, Some(KAFKA_PORT)),
    };
    match port {
        Some(port) if !host.is_empty() && !host.contains('/') => Ok(format!("{host}:{port}")),
        _ => Err("write it as HOST or HOST:PORT"),
    }
}

/// Topics as Kafka's metadata shows them.
pub(super) struct Listing {
    pub cluster: String,
    pub topics: BTreeMap<String, MetadataTopic>,
}

/// A place that a partition's leader looks up.
#[derive(Clone, Copy)]
pub(super) enum Edge {
    Start = -2,
    /// The first offset of the oldest open transaction, or else the end.
    End = -1,
}

pub(super) struct Kafka {
    pub timeout: Duration,
    bootstrap: Vec<String>,
    security: Security,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    brokers: BTreeMap<i32, String>,
    idle: HashMap<String, Connection>,
    /// Which address is asked when any broker will do. It moves on at each failure.
    turn: usize,
}

impl Kafka {
    pub fn new(bootstrap: Vec<String>, security: Security, timeout: Duration) -> Self {
        Self { timeout, bootstrap, security, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Repeats an attempt through passing trouble, until the timeout.
    pub async fn retry<T>(&self, mut attempt: impl AsyncFnMut() -> Attempt<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(trouble) => self.bear(trouble, began)?,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Fails unless the trouble can pass and is younger than the timeout.
    pub fn bear(&self, trouble: Trouble, since: Instant) -> Result {
        match trouble {
            Trouble::Passing(_) if since.elapsed() < self.timeout => Ok(()),
            Trouble::Passing(cause) => {
                Err(Failure::new(format_args!("gave up after {:?}: {cause}", self.timeout)))
            }
            Trouble::Lasting(cause) => Err(Failure::new(cause)),
        }
    }

    /// Calls a broker that the last metadata named, in the newest version that both sides have.
    pub async fn call<R: Request>(
        &self,
        broker: i32,
        versions: RangeInclusive<i16>,
        request: &R,
    ) -> Attempt<R::Response> {
        let address = self.state().brokers.get(&broker).cloned();
        let address =
            address.ok_or_else(|| Trouble::Passing("a partition has no live leader in Kafka".into()))?;
        self.call_at(address, versions, request).await
    }

    pub async fn call_any<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
        request: &R,
    ) -> Attempt<R::Response> {
        let address = {
            let state = self.state();
            let known: Vec<_> = self.bootstrap.iter().chain(state.brokers.values()).collect();
            known[state.turn % known.len()].clone()
        };
        self.call_at(address, versions, request).await.inspect_err(|_| self.state().turn += 1)
    }

    /// A connection goes back to the pool only after a whole exchange, so none is left half-read.
    async fn call_at<R: Request>(
        &self,
        address: String,
        versions: RangeInclusive<i16>,
        request: &R,
    ) -> Attempt<R::Response> {
        let idle = self.state().idle.remove(&address);
        let mut connection = match idle {
            Some(connection) => connection,
            None => Connection::open(&address, &self.security, SILENCE.min(self.timeout)).await?,
        };
        let response = connection.call(versions, request).await?;
        self.state().idle.insert(address, connection);
        Ok(response)
    }

    /// Describes these topics, or all if none is given, and learns the brokers' addresses.
    pub async fn metadata(&self, topics: Option<&[String]>) -> Attempt<Listing> {
        let named = |name: &String| MetadataRequestTopic { id: 0, name: Some(name.clone()) };
        let topics = topics.map(|topics| topics.iter().map(named).collect());
        // Before version 4, asking for a topic would create it.
        let request = MetadataRequest { topics, allow_auto_creation: false, ..Default::default() };
        let response = self.call_any(4..=12, &request).await?;
        let address =
            |broker: MetadataBroker| match broker.host.contains(':') && !broker.host.starts_with('[') {
                true => (broker.id, format!("[{}]:{}", broker.host, broker.port)),
                false => (broker.id, format!("{}:{}", broker.host, broker.port)),
            };
        self.state().brokers = response.brokers.into_iter().map(address).collect();
        let by_name = |mut topic: MetadataTopic| {
            topic.partitions.sort_by_key(|partition| partition.index);
            Some((topic.name.take()?, topic))
        };
        let topics = response.topics.into_iter().filter_map(by_name).collect();
        Ok(Listing { cluster: response.cluster_id.unwrap_or_default(), topics })
    }

    /// These topics, which must exist. If there are none, all but Kafka's own.
    pub async fn list(&self, wanted: &[String]) -> Result<Listing> {
        self.retry(async || {
            let mut listing = self.metadata((!wanted.is_empty()).then_some(wanted)).await?;
            if wanted.is_empty() {
                listing.topics.retain(|name, topic| !topic.is_internal && !name.starts_with("__"));
            }
            for (name, topic) in &listing.topics {
                if matches!(topic.error, UNKNOWN_TOPIC_OR_PARTITION | INVALID_TOPIC_EXCEPTION) {
                    return Err(Trouble::Lasting(format!("Kafka has no topic {name:?}; check --topic")));
                }
                check(topic.error, format_args!("topic {name:?}"))?;
            }
            Ok(listing)
        })
        .await
    }

    /// The live brokers.
    pub async fn brokers(&self) -> Attempt<Vec<i32>> {
        self.metadata(Some(&[])).await?;
        Ok(self.state().brokers.keys().copied().collect())
    }

    /// The start or end of each of a topic's first `count` partitions.
    pub async fn offsets(&self, topic: &str, count: usize, edge: Edge) -> Result<Vec<i64>> {
        self.retry(async || {
            let listing = self.metadata(Some(&[topic.to_owned()])).await?;
            let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
            for partition in listing.topics.values().flat_map(|topic| &topic.partitions).take(count) {
                let (index, current_leader_epoch) = (partition.index, partition.leader_epoch);
                let lookup = ListOffsetsPartition {
                    index,
                    current_leader_epoch,
                    timestamp: edge as i64,
                    max_offsets: 1,
                };
                by_leader.entry(partition.leader).or_default().push(lookup);
            }
            let calls = by_leader.into_iter().map(async |(leader, partitions)| {
                let topics = vec![ListOffsetsTopic { name: topic.to_owned(), partitions }];
                let request =
                    ListOffsetsRequest { isolation_level: READ_COMMITTED, topics, ..Default::default() };
                self.call(leader, 2..=7, &request).await
            });
            let mut found = BTreeMap::new();
            let answers = try_join_all(calls).await?.into_iter().flat_map(|response| response.topics);
            for listed in answers.flat_map(|topic| topic.partitions) {
                check(listed.error, format_args!("partition {} of topic {topic:?}", listed.index))?;
                found.insert(listed.index, listed.offset);
            }
            let offsets =
                (0..count as i32).map(|index| found.get(&index).copied().filter(|offset| *offset >= 0));
            let missing = || Trouble::Passing(format!("Kafka leaves out partitions of topic {topic:?}"));
            offsets.collect::<Option<_>>().ok_or_else(missing)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_kafkas_port_unless_it_has_one() {
        assert_eq!(parse_address(" kafka-1").as_deref(), Ok("kafka-1:9092"));
        assert_eq!(parse_address("[::1]").as_deref(), Ok("[::1]:9092"));
        assert_eq!(parse_address("[::1]:5").as_deref(), Ok("[::1]:5"));
        for wrong in ["", ":9092", "kafka:x", "kafka:70000", "PLAINTEXT://kafka:9092"] {
            assert!(parse_address(wrong).is_err(), "{wrong}");
        }
    }
}
