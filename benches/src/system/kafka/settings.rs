//! Every setting that Kafka gets. A row tries each of its tunings, and is measured with the best.
//!
//! A setting's prefix says where it goes: `jvm`, `server` (at a broker's start), `broker` (while it runs),
//! `topic`, `producer`, `consumer` or `streams`. A later setting overrides an earlier one.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Result;

pub struct Tuning {
    pub name: &'static str,
    /// Each has `NAME=VALUE`s, separated by white space. They go on top of [`BASE`].
    parts: &'static [&'static str],
}

#[derive(Serialize)]
pub struct Settings(BTreeMap<String, String>);

impl Tuning {
    /// Whether both have the same kind of store and cache, so that either warms the other's code.
    pub fn warms(&self, other: &Tuning) -> bool {
        [ROCKSDB, NO_CACHE].iter().all(|part| self.parts.contains(part) == other.parts.contains(part))
    }

    pub fn settings(&self) -> Settings {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8)).to_string();
        let pairs = [BASE].iter().chain(self.parts).flat_map(|part| part.split_whitespace());
        let pairs = pairs.filter_map(|pair| pair.split_once('='));
        Settings(pairs.map(|(name, value)| (name.to_owned(), value.replace("CORES", &cores))).collect())
    }
}

impl Settings {
    pub fn get(&self, name: &str) -> Result<&str> {
        Ok(self.0.get(name).ok_or_else(|| format!("Kafka has no setting {name}"))?)
    }

    pub fn server_properties(&self) -> String {
        let line = |(name, value): (&String, _)| Some(format!("{}={value}\n", name.strip_prefix("server.")?));
        self.0.iter().filter_map(line).collect()
    }
}

/// The parallel collector gives more throughput than Kafka's default, G1. A socket buffer of -1 leaves its
/// size to the kernel. A transaction's first writes are held back until the one before has ended, so the
/// broker must retry them quickly. A fetch that waits on an empty partition holds up its broker's others, and
/// a follower's fetch in flight, or its back-off, holds up a new topic.
const BASE: &str = "
    jvm.broker=-Xms1g,-Xmx1g,-XX:+UseParallelGC jvm.client=-Xms3g,-Xmx3g,-XX:+UseParallelGC
    server.auto.create.topics.enable=false server.default.replication.factor=3 server.min.insync.replicas=2
    server.offsets.topic.num.partitions=3 server.transaction.state.log.num.partitions=3
    server.group.initial.rebalance.delay.ms=500
    server.add.partitions.to.txn.retry.backoff.ms=2 server.add.partitions.to.txn.retry.backoff.max.ms=2000
    server.transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
    server.log.segment.delete.delay.ms=500 server.log.initial.task.delay.ms=0
    server.socket.send.buffer.bytes=-1 server.socket.receive.buffer.bytes=-1
    server.replica.socket.receive.buffer.bytes=-1
    server.replica.fetch.max.bytes=4194304 server.replica.fetch.response.max.bytes=33554432
    server.replica.fetch.backoff.ms=10 server.replica.fetch.wait.max.ms=100 broker.num.replica.fetchers=1
    producer.acks=all producer.enable.idempotence=true producer.batch.size=524288 producer.linger.ms=20
    producer.buffer.memory=134217728 producer.max.request.size=8388608 producer.send.buffer.bytes=-1
    consumer.max.poll.records=10000 consumer.max.partition.fetch.bytes=4194304 consumer.receive.buffer.bytes=-1
    consumer.fetch.max.wait.ms=50";

const SYNCING: &str = "topic.flush.messages=1";
/// A follower's fetcher syncs one partition after another, so more of them sync side by side.
const FOUR_FETCHERS: &str = "broker.num.replica.fetchers=4";
/// Room for several batches of each of 256 partitions, and requests that can carry them.
const WIDE: &str = "producer.buffer.memory=536870912 producer.max.request.size=33554432";
/// Long enough to fill a batch for each of 256 partitions. Small batches, each synced, can take minutes.
const LONG_LINGER: &str = "producer.linger.ms=1000";
const SMALLER_BATCHES: &str = "producer.batch.size=131072";
const PROMPT: &str = "producer.linger.ms=0 producer.batch.size=16384";

pub const BULK: Tuning = Tuning { name: "large batches", parts: &[] };
pub const THROUGHPUT: &[Tuning] = &[
    BULK,
    Tuning {
        name: "128 KiB batches, linger 5 ms",
        parts: &["producer.batch.size=131072 producer.linger.ms=5"],
    },
    Tuning {
        name: "1 MB batches, 2 fetchers",
        parts: &["producer.batch.size=1000000 broker.num.replica.fetchers=2"],
    },
];

pub const SYNCED_THROUGHPUT: &[Tuning] = &[
    Tuning { name: "4 fetchers, linger 1 s", parts: &[SYNCING, FOUR_FETCHERS, WIDE, LONG_LINGER] },
    Tuning { name: "1 fetcher, linger 1 s", parts: &[SYNCING, WIDE, LONG_LINGER] },
    Tuning {
        name: "4 fetchers, 128 KiB batches, linger 1 s",
        parts: &[SYNCING, FOUR_FETCHERS, WIDE, SMALLER_BATCHES, LONG_LINGER],
    },
    Tuning { name: "4 fetchers, 128 KiB batches", parts: &[SYNCING, FOUR_FETCHERS, WIDE, SMALLER_BATCHES] },
];

pub const LATENCY: &[Tuning] = &[
    Tuning { name: "no linger", parts: &[PROMPT] },
    Tuning { name: "linger 1 ms", parts: &[PROMPT, "producer.linger.ms=1"] },
    Tuning { name: "linger 2 ms", parts: &[PROMPT, "producer.linger.ms=2"] },
    Tuning { name: "linger 4 ms", parts: &[PROMPT, "producer.linger.ms=4"] },
];

pub const SYNCED_LATENCY: &[Tuning] = &[
    Tuning { name: "4 fetchers, no linger", parts: &[SYNCING, PROMPT, FOUR_FETCHERS] },
    Tuning { name: "1 fetcher, no linger", parts: &[SYNCING, PROMPT] },
    Tuning {
        name: "4 fetchers, linger 20 ms",
        parts: &[SYNCING, PROMPT, FOUR_FETCHERS, "producer.linger.ms=20"],
    },
];

/// Nothing else differs from Kafka Streams' defaults.
const EXACTLY_ONCE: &str = "streams.processing.guarantee=exactly_once_v2 streams.replication.factor=3";
const QUICK_RETRIES: &str = "streams.producer.retry.backoff.ms=2 streams.producer.retry.backoff.max.ms=100";
const STREAMS_BULK: &str = "
    streams.num.stream.threads=CORES streams.topology.optimization=all streams.commit.interval.ms=1000
    streams.statestore.cache.max.bytes=268435456 streams.buffered.records.per.partition=10000
    streams.dsl.store.suppliers.class=org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers
    streams.producer.transaction.timeout.ms=60000 streams.producer.batch.size=524288 streams.producer.linger.ms=100
    streams.producer.buffer.memory=134217728 streams.producer.max.request.size=8388608
    streams.producer.send.buffer.bytes=-1 streams.consumer.receive.buffer.bytes=-1
    streams.consumer.max.poll.records=10000 streams.consumer.max.partition.fetch.bytes=4194304
    streams.consumer.fetch.max.wait.ms=50";
/// Each stage's last records wait for a commit, which weighs on a job of several stages.
const SHORT_COMMITS: &str = "streams.commit.interval.ms=250";
const NO_CACHE: &str = "streams.statestore.cache.max.bytes=0";
const ROCKSDB: &str = "
    streams.dsl.store.suppliers.class=org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$RocksDBDslStoreSuppliers";
const OWN_CHANGELOG: &str = "streams.topology.optimization=none";

const CACHED: Tuning =
    Tuning { name: "memory stores, cache, commit 1 s", parts: &[EXACTLY_ONCE, QUICK_RETRIES, STREAMS_BULK] };
const CACHED_SHORT: Tuning = Tuning {
    name: "memory stores, cache, commit 250 ms",
    parts: &[EXACTLY_ONCE, QUICK_RETRIES, STREAMS_BULK, SHORT_COMMITS],
};
const UNCACHED: Tuning = Tuning {
    name: "memory stores, no cache, commit 250 ms",
    parts: &[EXACTLY_ONCE, QUICK_RETRIES, STREAMS_BULK, SHORT_COMMITS, NO_CACHE],
};
const CACHED_SHORTEST: Tuning = Tuning {
    name: "memory stores, cache, commit 50 ms",
    parts: &[EXACTLY_ONCE, QUICK_RETRIES, STREAMS_BULK, "streams.commit.interval.ms=50"],
};
const ON_DISK: Tuning =
    Tuning { name: "RocksDB, commit 1 s", parts: &[EXACTLY_ONCE, QUICK_RETRIES, STREAMS_BULK, ROCKSDB] };

/// For jobs whose cache absorbs most updates, and those without state.
pub const CACHED_JOB: &[Tuning] = &[CACHED_SHORT, CACHED, CACHED_SHORTEST];
/// For jobs that seldom write a key twice, where the cache can cost more than it saves.
pub const SPARSE_JOB: &[Tuning] = &[UNCACHED, CACHED_SHORT, CACHED, CACHED_SHORTEST];
/// A window store in memory visits every timestamp of a range, and RocksDB does not.
pub const WINDOWED_JOIN: &[Tuning] = &[ON_DISK, UNCACHED];

pub const RESTORE: &[Tuning] = &[
    Tuning {
        name: "memory stores",
        parts: &[EXACTLY_ONCE, QUICK_RETRIES, STREAMS_BULK, OWN_CHANGELOG, NO_CACHE],
    },
    Tuning {
        name: "RocksDB",
        parts: &[EXACTLY_ONCE, QUICK_RETRIES, STREAMS_BULK, OWN_CHANGELOG, NO_CACHE, ROCKSDB],
    },
];

pub const DEFAULT_JOB_LATENCY: &[Tuning] =
    &[Tuning { name: "Streams' defaults", parts: &[EXACTLY_ONCE, PROMPT] }];

/// A commit sends what lingers, so lingering saves requests and delays nothing.
const STREAMS_PROMPT: &str = "
    producer.linger.ms=2 streams.poll.ms=1 streams.producer.linger.ms=100 streams.consumer.fetch.max.wait.ms=50";

pub const TUNED_JOB_LATENCY: &[Tuning] = &[
    Tuning {
        name: "commit 50 ms",
        parts: &[EXACTLY_ONCE, PROMPT, QUICK_RETRIES, STREAMS_PROMPT, "streams.commit.interval.ms=50"],
    },
    Tuning {
        name: "commit 25 ms",
        parts: &[EXACTLY_ONCE, PROMPT, QUICK_RETRIES, STREAMS_PROMPT, "streams.commit.interval.ms=25"],
    },
    Tuning {
        name: "commit 10 ms",
        parts: &[EXACTLY_ONCE, PROMPT, QUICK_RETRIES, STREAMS_PROMPT, "streams.commit.interval.ms=10"],
    },
    Tuning {
        name: "commit 50 ms, no linger",
        parts: &[
            EXACTLY_ONCE,
            PROMPT,
            QUICK_RETRIES,
            STREAMS_PROMPT,
            "streams.commit.interval.ms=50 producer.linger.ms=0 streams.producer.linger.ms=0",
        ],
    },
    Tuning {
        name: "commit 50 ms, a thread for each core",
        parts: &[
            EXACTLY_ONCE,
            PROMPT,
            QUICK_RETRIES,
            STREAMS_PROMPT,
            "streams.commit.interval.ms=50 streams.num.stream.threads=CORES",
        ],
    },
];

/// The client's JVM options are those of each of the three instances.
const THREE_INSTANCES: &str = "producer.linger.ms=0 jvm.client=-Xms1g,-Xmx1g,-XX:+UseParallelGC";

pub const DEFAULT_FAILOVER: &[Tuning] =
    &[Tuning { name: "Streams' defaults", parts: &[EXACTLY_ONCE, THREE_INSTANCES] }];

/// For a quick run, which has no time for the default of 45 s. Brokers allow no shorter session. The instances end
/// before a second compiler would pay off, and a fetch that waits on the empty stream holds up the table.
pub const QUICK_FAILOVER: &[Tuning] = &[Tuning {
    name: "session timeout 6 s",
    parts: &[
        EXACTLY_ONCE,
        THREE_INSTANCES,
        QUICK_RETRIES,
        "streams.consumer.session.timeout.ms=6000 streams.consumer.heartbeat.interval.ms=1000
        streams.consumer.fetch.max.wait.ms=50 streams.commit.interval.ms=500
        jvm.client=-Xms1g,-Xmx1g,-XX:+UseParallelGC,-XX:TieredStopAtLevel=1",
    ],
}];

const QUICK_START: &str = "
    server.controller.quorum.election.timeout.ms=300 server.controller.quorum.election.backoff.max.ms=100
    server.broker.heartbeat.interval.ms=100 producer.retry.backoff.ms=5 producer.reconnect.backoff.max.ms=50";

/// The log cleaner's map takes 128 MiB of the heap unless told otherwise.
pub const SMALL_AND_QUICK: &[Tuning] = &[
    Tuning {
        name: "small heap, serial collector, first compiler only",
        parts: &[
            "jvm.broker=-Xms64m,-Xmx256m,-XX:+UseSerialGC,-XX:TieredStopAtLevel=1
            server.log.cleaner.dedupe.buffer.size=8388608",
            QUICK_START,
        ],
    },
    Tuning {
        name: "1 GB heap, first compiler only",
        parts: &["jvm.broker=-Xms1g,-Xmx1g,-XX:+UseParallelGC,-XX:TieredStopAtLevel=1", QUICK_START],
    },
];
