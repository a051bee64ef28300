//! What a mirror remembers, as JSON in two topics of one partition, keyed by `TOPIC/PARTITION`.
//!
//! `NAME-positions` is compacted and says how far each partition is copied. `NAME-offset-map` holds the
//! runs of [`offset_map`](super::offset_map), and loses its oldest to retention.

use logmill_client::{Client, ErrorCode, NewTopic, Producer, RawRecord, TopicPartition, TopicProducer};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::offset_map::Run;
use crate::error::{Context, Failure, Result};

const VERSION: u32 = 1;
const RUNS_PER_RECORD: usize = 4096;
const SEGMENT_BYTES: u32 = 4 << 20;
const OFFSET_MAP_BYTES: u32 = 128 << 20;

/// Which Kafka topic a Logmill topic is the copy of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Lineage {
    pub source_cluster: String,
    pub source_topic_id: u128,
    pub topic_id: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Position {
    pub lineage: Lineage,
    /// The next offset to read in Kafka.
    pub next_offset: i64,
    /// Repeated here, since retention takes the runs of an idle partition.
    pub last_run: Option<Run>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Runs {
    pub topic_id: u64,
    pub runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    body: T,
}

pub(super) struct Journal {
    client: Client,
    positions: TopicProducer,
    offset_map: TopicProducer,
}

impl Journal {
    pub fn topics(name: &str) -> [String; 2] {
        [format!("{name}-positions"), format!("{name}-offset-map")]
    }

    pub async fn open(client: &Client, producer: &Producer, name: &str) -> Result<Self> {
        let open = async |name: &str, settings: &[(&str, &str)]| {
            let topic = NewTopic::new(name).partitions(1).config("segment.bytes", SEGMENT_BYTES);
            let topic = settings.iter().fold(topic, |topic, (name, value)| topic.config(*name, value));
            match client.admin().create_topic(topic).await {
                Err(error) if error.code() != Some(ErrorCode::TopicExists) => Err(error),
                _ => producer.raw_topic(name).await,
            }
        };
        let [positions, offset_map] = Self::topics(name);
        let retention = [("retention.ms", "-1"), ("retention.bytes", &OFFSET_MAP_BYTES.to_string())];
        Ok(Self {
            client: client.clone(),
            positions: open(&positions, &[("cleanup.policy", "compact")]).await?,
            offset_map: open(&offset_map, &retention).await?,
        })
    }

    pub async fn read_positions(&self, each: impl FnMut(TopicPartition, Position)) -> Result {
        self.read(self.positions.name(), each).await
    }

    pub async fn read_runs(&self, each: impl FnMut(TopicPartition, Runs)) -> Result {
        self.read(self.offset_map.name(), each).await
    }

    async fn read<T: DeserializeOwned>(
        &self,
        topic: &str,
        mut each: impl FnMut(TopicPartition, T),
    ) -> Result {
        let mut consumer = self.client.consumer().stop_at_end().build_raw();
        consumer.assign_topic(topic).await?;
        while let Some(record) = consumer.recv().await? {
            let Some((partition, body)) =
                record.key.zip(record.value).and_then(|(key, value)| decode(&key, &value))
            else {
                return Err(Failure::new(format_args!(
                    "offset {} of topic {topic:?} was written by a newer mirror, or by something else; upgrade, or \
                     choose another --name",
                    record.offset
                )));
            };
            each(partition, body);
        }
        Ok(())
    }

    /// Adds a partition's progress to the open transaction.
    pub async fn note(&self, partition: &TopicPartition, position: &Position, runs: &[Run]) -> Result {
        let key = format!("{}/{}", partition.topic, partition.partition);
        for runs in runs.chunks(RUNS_PER_RECORD) {
            send(&self.offset_map, &key, Runs { topic_id: position.lineage.topic_id, runs: runs.to_vec() })
                .await?;
        }
        send(&self.positions, &key, position).await
    }
}

async fn send(topic: &TopicProducer, key: &str, body: impl Serialize) -> Result {
    let value =
        serde_json::to_vec(&Versioned { version: VERSION, body }).context("cannot encode a position")?;
    topic.send_raw(RawRecord::new(Some(key.as_bytes()), Some(&value)).partition(0)).await?;
    Ok(())
}

fn decode<T: DeserializeOwned>(key: &[u8], value: &[u8]) -> Option<(TopicPartition, T)> {
    let (topic, partition) = str::from_utf8(key).ok()?.split_once('/')?;
    let Versioned { version, body } = serde_json::from_slice(value).ok()?;
    (version == VERSION).then_some((TopicPartition::new(topic, partition.parse().ok()?), body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable_and_a_later_one_is_refused() {
        let stored = r#"{"version":1,"body":{"lineage":{"source_cluster":"c",
            "source_topic_id":340282366920938463463374607431768211455,"topic_id":5},
            "next_offset":12,"last_run":{"source":9,"target":4,"count":3}}}"#;
        let (partition, position) = decode::<Position>(b"orders/2", stored.as_bytes()).unwrap();
        assert_eq!((partition, position.next_offset), (TopicPartition::new("orders", 2), 12));
        assert_eq!(position.lineage.source_topic_id, u128::MAX);
        assert_eq!(position.last_run, Some(Run { source: 9, target: 4, count: 3 }));
        let later = stored.replace("\"version\":1", "\"version\":2");
        assert!(decode::<Position>(b"orders/2", later.as_bytes()).is_none());
    }
}
