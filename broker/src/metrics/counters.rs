//! What is counted as it happens.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::Batch;
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, histogram::Histogram};
use tokio::sync::Semaphore;

use super::page::{Labels, Page, label};
use crate::{ids::TopicId, replica::Proposal};

/// In seconds: from a fast disk's sync to a client's patience.
const BUCKETS: [f64; 16] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
/// Further ones wait, which bounds the memory and the calls that scraping takes.
const SCRAPES_AT_ONCE: usize = 4;

/// The counts that belong to the whole node.
pub(crate) struct Metrics {
    pub elections_won: Counter,
    pub replica_failures: Counter,
    pub snapshots_sent: Counter,
    produces: Histogram,
    commits: Histogram,
    deliveries: Histogram,
    reads: Histogram,
    syncs: Histogram,
    failed_writes: Mutex<BTreeMap<ErrorCode, u64>>,
    pub(super) scrapes: Semaphore,
}

impl Default for Metrics {
    fn default() -> Self {
        let (elections_won, replica_failures, snapshots_sent, failed_writes) = Default::default();
        let [produces, commits, deliveries, reads, syncs] = [BUCKETS; 5].map(Histogram::new);
        Self {
            elections_won,
            replica_failures,
            snapshots_sent,
            produces,
            commits,
            deliveries,
            reads,
            syncs,
            failed_writes,
            scrapes: Semaphore::new(SCRAPES_AT_ONCE),
        }
    }
}

impl Metrics {
    pub fn count_sync(&self, took: Duration) {
        self.syncs.observe(took.as_secs_f64());
    }

    pub fn count_read(&self, took: Duration) {
        self.reads.observe(took.as_secs_f64());
    }

    /// A client's batch was refused, or its outcome is unknown.
    pub fn count_failed_write(&self, error: &Error) {
        *self.failed_writes.lock().entry(error.code()).or_default() += 1;
    }

    /// A proposal is being answered.
    pub fn count_answer(&self, write: &Write, error: Option<&Error>) {
        let took = write.queued_at.elapsed().as_secs_f64();
        match (write.writer, error) {
            (Writer::Client, None) => self.produces.observe(took),
            (Writer::Client, Some(error)) => self.count_failed_write(error),
            (Writer::Task, None) => self.commits.observe(took),
            (Writer::Outbox, None) => self.deliveries.observe(took),
            _ => {}
        }
    }

    pub(super) fn add_to(&self, page: &mut Page) {
        let kinds = [("produce", &self.produces), ("commit", &self.commits), ("delivery", &self.deliveries)];
        page.histograms(
            "logmill_write_duration_seconds",
            "From queueing a write at its leader until a majority has synced it",
            kinds.map(|(kind, times)| (vec![label("kind", kind)], times.clone())),
        );
        page.histograms(
            "logmill_read_duration_seconds",
            "Reading the logs for a fetch, without its wait for new records",
            [(Labels::new(), self.reads.clone())],
        );
        page.histograms(
            "logmill_sync_duration_seconds",
            "Syncing one replica's log to disk",
            [(Labels::new(), self.syncs.clone())],
        );
        let failed = self.failed_writes.lock().clone().into_iter().map(|(code, count)| {
            let code = code.as_str_name().trim_start_matches("ERROR_CODE_").to_ascii_lowercase();
            (vec![label("code", code)], count as f64)
        });
        page.counters("logmill_produce_errors", "Clients' batches that were answered with an error", failed);
        for (name, help, counter) in [
            ("logmill_elections_won", "Times that a replica here became leader", &self.elections_won),
            ("logmill_replica_failures", "Replicas that stopped on an error", &self.replica_failures),
            ("logmill_snapshots_sent", "Whole logs sent to replicas elsewhere", &self.snapshots_sent),
        ] {
            page.counter(name, help, counter.get() as f64);
        }
    }
}

#[derive(Clone, Copy)]
enum Writer {
    Client,
    Task,
    Outbox,
    Node,
}

/// A proposal's size and age, kept until it is answered.
pub(crate) struct Write {
    writer: Writer,
    queued_at: Instant,
    records: u64,
    bytes: u64,
}

impl Write {
    pub fn of(proposal: &Proposal) -> Self {
        let (writer, (records, bytes)) = match proposal {
            Proposal::Produce { batch, .. } => (Writer::Client, measure([batch])),
            Proposal::Append { batch, .. } => (Writer::Node, measure([batch])),
            Proposal::Commit(commit) => (Writer::Task, measure(&commit.changes)),
            Proposal::Deliver { deliveries, .. } => {
                (Writer::Outbox, measure(deliveries.iter().flat_map(|delivery| &delivery.batch)))
            }
            _ => (Writer::Node, (0, 0)),
        };
        Self { writer, queued_at: Instant::now(), records, bytes }
    }
}

/// Records and bytes, from the batches' headers.
fn measure<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> (u64, u64) {
    batches.into_iter().filter(|batch| !batch.is_control()).fold((0, 0), |(records, bytes), batch| {
        (records + u64::from(batch.record_count()), bytes + batch.bytes().len() as u64)
    })
}

/// What has gone into and out of one topic on this node.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(super) written_records: Counter,
    pub(super) written_bytes: Counter,
    pub(super) fetched_records: Counter,
    pub(super) fetched_bytes: Counter,
}

impl Traffic {
    pub fn count_written(&self, write: &Write) {
        self.written_records.inc_by(write.records);
        self.written_bytes.inc_by(write.bytes);
    }

    pub fn count_fetched(&self, batches: &[Batch]) {
        if !batches.is_empty() {
            let (records, bytes) = measure(batches);
            self.fetched_records.inc_by(records);
            self.fetched_bytes.inc_by(bytes);
        }
    }
}

/// Gives a topic's replicas the same counters, so that these do not fall when one of them moves away. They go
/// with the last one.
#[derive(Default)]
pub(crate) struct TopicTraffic(Mutex<HashMap<TopicId, Weak<Traffic>>>);

impl TopicTraffic {
    pub fn of(&self, topic: TopicId) -> Arc<Traffic> {
        let mut topics = self.0.lock();
        topics.get(&topic).and_then(Weak::upgrade).unwrap_or_else(|| {
            if topics.len() == topics.capacity() {
                topics.retain(|_, traffic| traffic.strong_count() > 0);
            }
            let traffic = Arc::default();
            topics.insert(topic, Arc::downgrade(&traffic));
            traffic
        })
    }
}
