//! A producer that writes numbered records in the background, and the check that none was lost or repeated.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use logmill_client::Client;
use tokio::task::JoinHandle;

use crate::{eventually, once};

const IN_FLIGHT: usize = 200;
const KEYS: u64 = 50;

/// A record as it was read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    /// Its partition.
    pub partition: u32,
    /// Its offset.
    pub offset: i64,
    /// Its key, as text.
    pub key: Option<String>,
    /// Its value, as text.
    pub value: Option<String>,
}

/// Reads a whole topic, in order of partition and offset.
pub async fn read_topic(client: &Client, topic: &str) -> Vec<Stored> {
    let mut consumer = client.consumer().stop_at_end().build_raw();
    consumer.assign_topic(topic).await.unwrap();
    let text = |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let mut records = Vec::new();
    while let Some(batch) = consumer.next_batch().await.unwrap() {
        for record in batch.iter().map(Result::unwrap) {
            records.push(Stored {
                partition: batch.partition(),
                offset: record.offset,
                key: text(record.key),
                value: text(record.value),
            });
        }
    }
    records.sort_by_key(|record| record.partition);
    records
}

/// Writes the numbers from 1 up, under a few keys, until it is finished. Any error that its producer
/// shows fails the test.
pub struct Ledger {
    acknowledged: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    writer: JoinHandle<Vec<Stored>>,
}

impl Ledger {
    /// Starts writing to a topic.
    pub async fn start(client: &Client, topic: &str) -> Self {
        Self::with_pause(client, topic, Duration::from_millis(2)).await
    }

    /// The same at a few hundred records a second, for tests that run long.
    pub async fn start_slowly(client: &Client, topic: &str) -> Self {
        Self::with_pause(client, topic, Duration::from_millis(40)).await
    }

    async fn with_pause(client: &Client, topic: &str, pause: Duration) -> Self {
        let topic = client.producer().build().await.unwrap().topic::<String, String>(topic).await.unwrap();
        let (acknowledged, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let (count, stopped) = (acknowledged.clone(), stop.clone());
        let writer = tokio::spawn(async move {
            let (mut waiting, mut written) = (VecDeque::new(), Vec::new());
            for number in 1u64.. {
                let stopping = stopped.load(Relaxed);
                if !stopping {
                    let (key, value) = (format!("k{}", number % KEYS), number.to_string());
                    waiting.push_back((topic.send(&key, &value).await.unwrap(), key, value));
                }
                while waiting.len() > if stopping { 0 } else { IN_FLIGHT }
                    && let Some((delivery, key, value)) = waiting.pop_front()
                {
                    let ack = delivery.await.unwrap();
                    written.push(Stored {
                        partition: ack.partition,
                        offset: ack.offset,
                        key: Some(key),
                        value: Some(value),
                    });
                    count.fetch_add(1, Relaxed);
                }
                if stopping {
                    break;
                }
                // A steady stream that leaves the nodes some of the processor.
                if number % 20 == 0 {
                    tokio::time::sleep(pause).await;
                }
            }
            written
        });
        Self { acknowledged, stop, writer }
    }

    /// Waits until records that were sent after this call have been acknowledged.
    pub async fn wait_for_progress(&self) {
        let wanted = self.acknowledged.load(Relaxed) + 3 * IN_FLIGHT as u64;
        let progress = async || {
            assert!(!self.writer.is_finished(), "the producer failed");
            once(self.acknowledged.load(Relaxed), |count| *count >= wanted)
        };
        eventually("more records are acknowledged", progress).await;
    }

    /// Stops, and gives every record with the place that it was acknowledged at, in the order of
    /// [`read_topic`]. Each partition must have its records in the order sent, with no gap.
    pub async fn finish(self) -> Vec<Stored> {
        self.stop.store(true, Relaxed);
        let mut written = self.writer.await.expect("the producer failed");
        written.sort_by_key(|record| record.partition);
        for pair in written.windows(2).filter(|pair| pair[0].partition == pair[1].partition) {
            assert_eq!(pair[0].offset + 1, pair[1].offset, "{pair:?}");
        }
        written
    }

    /// Stops, and checks that the topic holds exactly what was acknowledged.
    pub async fn verify(self, client: &Client, topic: &str) -> Vec<Stored> {
        let written = self.finish().await;
        assert_same(&read_topic(client, topic).await, &written);
        written
    }
}

/// Compares long runs of records, and shows only the first difference.
pub fn assert_same(found: &[Stored], expected: &[Stored]) {
    assert_eq!(found.iter().zip(expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
}
