//! What runs on the simulated cluster, and for each job, what its output must be.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use logmill_record::{Record, Serde, partition_for_key};
use logmill_streams::{JobBuilder, Stored, Topology, runtime::JobCode, words};

use crate::{
    controller::Cleanup,
    drills,
    history::{Table, fold},
    jobs::{INPUT, OUTPUT, PARTITIONS, Reference},
    timed,
    world::World,
};

#[derive(Clone, Copy, Debug)]
pub enum Scenario {
    /// A trimmed and a compacted partition, with several clients each.
    Logs,
    /// Partitions that retention trims by age and by size.
    Retention,
    /// Partitions whose members keep changing, with crashes aimed at the changes.
    Reshapes,
    /// Two stages with a combiner and a repartition between them.
    WordCount,
    /// Two stages that give another result each time they run.
    Nondeterministic,
    /// A table whose keys come and go.
    Table,
    Windows,
    StreamJoin,
    ForeignKeyJoin,
    Timers,
    /// Two stages whose code is replaced while they run.
    Updates,
    /// A consumer group that copies in transactions, with the real coordinators.
    Transactions,
    /// Four or five nodes, with the real controller.
    Cluster,
    ReturningNode,
    HungDisk,
    SlowRestart,
    StaleStore,
}

impl Scenario {
    pub fn set_up(self, seed: u64) -> World {
        let nodes = match self {
            Self::Cluster => 4 + seed as usize % 2,
            Self::Logs | Self::Reshapes if seed % 4 == 3 => 5,
            _ => 3,
        };
        let set_up = match self {
            Self::Logs => logs,
            Self::Retention => World::add_retention,
            Self::Reshapes => reshapes,
            Self::WordCount => word_count,
            Self::Nondeterministic => nondeterministic,
            Self::Table => table,
            Self::Windows => timed::windows,
            Self::StreamJoin => timed::stream_join,
            Self::ForeignKeyJoin => timed::foreign_key_join,
            Self::Timers => timed::timers,
            Self::Updates => updates,
            Self::Transactions => World::add_transactions,
            Self::Cluster => World::add_cluster,
            Self::ReturningNode => drills::returning_node,
            Self::HungDisk => drills::hung_disk,
            Self::SlowRestart => drills::slow_restart,
            Self::StaleStore => drills::stale_store,
        };
        let mut world = World::new(seed, nodes);
        set_up(&mut world);
        world
    }
}

pub fn topology(define: impl FnOnce(&JobBuilder)) -> Arc<Topology> {
    Arc::new(Topology::new(define).unwrap())
}

/// One of this many keys, which belongs in the input partition with this group.
pub fn key_in(rng: &mut fastrand::Rng, group: usize, keys: u64) -> String {
    let mut keys = std::iter::repeat_with(|| format!("key{}", rng.u64(..keys)));
    keys.find(|key| partition_for_key(key.as_bytes(), PARTITIONS) == group as u32 % PARTITIONS).unwrap()
}

pub fn decode<T: Serde>(bytes: &Option<Bytes>) -> T {
    T::decode(bytes.as_deref()).unwrap()
}

fn logs(world: &mut World) {
    for cleanup in [Cleanup::Trim, Cleanup::Compact] {
        let group = world.add_group(cleanup);
        for period in [40, 150] {
            world.add_producer(group, period, |rng, _| {
                (Some(format!("key{}", rng.u8(..25))), (rng.u8(..3) > 0).then(|| rng.u32(..).to_string()))
            });
        }
        world.add_one_off_writer(group);
        world.add_reader(group);
        if cleanup == Cleanup::Trim {
            world.add_trimmer(group);
        }
    }
}

fn reshapes(world: &mut World) {
    world.climate.strike_at_reshapes();
    for _ in 0..3 {
        let group = world.add_group(Cleanup::Trim);
        world.add_producer(group, 600, |_, _| (None, None));
        world.add_reader(group);
    }
}

fn word_count(world: &mut World) {
    let code = topology(|job| {
        let words = job.stream::<(), String>(INPUT).flat_map_values(|line| words(&line));
        words.group_by(|_, word| word.clone()).count("counts").to_stream().to(OUTPUT);
    });
    let line = |rng: &mut fastrand::Rng, _| {
        let words: Vec<String> = (0..rng.usize(1..4)).map(|_| rng.char('a'..='l').to_string()).collect();
        (None, Some(words.join(" ")))
    };
    world.add_job(code, &[(INPUT, Cleanup::Trim, line)], Box::<Counts>::default());
}

/// Each word's counts rise strictly, never pass the truth, and end at it.
#[derive(Default)]
struct Counts {
    truth: BTreeMap<String, i64>,
    published: BTreeMap<String, i64>,
}

impl Reference for Counts {
    fn input(&mut self, _: usize, record: &Record) {
        for word in decode::<String>(&record.value).split(' ') {
            *self.truth.entry(word.to_owned()).or_default() += 1;
        }
    }

    fn output(&mut self, record: &Record) -> Result<(), String> {
        let (word, count) = (decode::<String>(&record.key), decode::<i64>(&record.value));
        let (before, truth) = (self.published.insert(word.clone(), count).unwrap_or(0), self.truth[&word]);
        if count <= before || count > truth {
            return Err(format!("{word:?} went from {before} to {count}, and occurs {truth} times"));
        }
        Ok(())
    }

    fn missing(&self) -> Option<String> {
        (self.published != self.truth)
            .then(|| format!("the counts are {:?}, not {:?}", self.published, self.truth))
    }
}

fn unique_id(rng: &mut fastrand::Rng, _: usize) -> (Option<String>, Option<String>) {
    (None, Some(rng.u64(..).to_string()))
}

/// Sends each record to a bucket by chance. A bucket's state is a link: the record, the token that the
/// bucket had, and a new one.
fn nondeterministic(world: &mut World) {
    // It outlives every crash, so that no call ever gets the same number again.
    let calls = Arc::new(AtomicU64::new(1));
    let draw = move || calls.fetch_add(1, Ordering::Relaxed);
    let draw_bucket = draw.clone();
    let code = topology(|job| {
        let link = move |state: &mut String, _: &String, id: &String| {
            *state = format!("{id} {} {}", state.rsplit(' ').next().unwrap_or_default(), draw());
        };
        job.stream::<(), String>(INPUT)
            .group_by(move |_, _| format!("bucket{}", draw_bucket() % 7))
            .aggregate(Stored::named("links").every_update(), || "start".to_owned(), link)
            .to_stream()
            .to(OUTPUT);
    });
    world.add_job(code, &[(INPUT, Cleanup::Trim, unique_id)], Box::<Chains>::default());
}

/// Every record comes out once, and each bucket's links form one unbroken chain. State or output from
/// an attempt that was not committed would break it.
#[derive(Default)]
struct Chains {
    waiting: BTreeSet<String>,
    tokens: BTreeMap<String, String>,
}

impl Reference for Chains {
    fn input(&mut self, _: usize, record: &Record) {
        self.waiting.insert(decode(&record.value));
    }

    fn output(&mut self, record: &Record) -> Result<(), String> {
        let (bucket, link) = (decode::<String>(&record.key), decode::<String>(&record.value));
        let [id, had, has] = link.split(' ').collect::<Vec<_>>()[..] else {
            return Err(format!("{link:?} is no link"));
        };
        if !self.waiting.remove(id) {
            return Err(format!("record {id} came out twice"));
        }
        match self.tokens.insert(bucket.clone(), has.to_owned()).as_deref().unwrap_or("start") {
            last if last == had => Ok(()),
            last => Err(format!("{bucket} published token {last}, and went on from {had}")),
        }
    }

    fn missing(&self) -> Option<String> {
        self.waiting
            .first()
            .map(|id| format!("record {id} and {} more never came out", self.waiting.len() - 1))
    }
}

fn table(world: &mut World) {
    let code = topology(|job| job.table::<String, String>(INPUT, "latest").to_stream().to(OUTPUT));
    let update = |rng: &mut fastrand::Rng, group| {
        (Some(key_in(rng, group, 60)), rng.bool().then(|| rng.u32(..).to_string()))
    };
    world.add_job(code, &[(INPUT, Cleanup::Compact, update)], Box::<Versions>::default());
}

/// Each key's outputs are some of its inputs, in order, and the two tables end up equal.
#[derive(Default)]
struct Versions {
    unpublished: BTreeMap<Option<Bytes>, VecDeque<Option<Bytes>>>,
    truth: Table,
    published: Table,
}

impl Reference for Versions {
    fn input(&mut self, _: usize, record: &Record) {
        self.unpublished.entry(record.key.clone()).or_default().push_back(record.value.clone());
        fold(&mut self.truth, std::slice::from_ref(record));
    }

    fn output(&mut self, record: &Record) -> Result<(), String> {
        fold(&mut self.published, std::slice::from_ref(record));
        let versions = self.unpublished.entry(record.key.clone()).or_default();
        let found = std::iter::from_fn(|| versions.pop_front()).any(|version| version == record.value);
        found.then_some(()).ok_or_else(|| format!("{:?} went back to {:?}", record.key, record.value))
    }

    fn missing(&self) -> Option<String> {
        (self.published != self.truth)
            .then(|| format!("the table is {:?}, not {:?}", self.published, self.truth))
    }
}

/// Each stage signs a record with the version of its code.
fn updates(world: &mut World) {
    fn build(version: u64) -> Arc<dyn JobCode> {
        topology(|job| {
            let sign =
                move |state: &mut String, _: &String, signed: &String| *state = format!("{signed} {version}");
            job.stream::<(), String>(INPUT)
                .map_values(move |id| format!("{id} {version}"))
                .group_by(|_, signed| signed[..1].to_owned())
                .aggregate(Stored::named("signed").every_update(), String::new, sign)
                .to_stream()
                .to(OUTPUT);
        })
    }
    world.clients.job_period = Some(200);
    world.add_job(build(0), &[(INPUT, Cleanup::Trim, unique_id)], Box::<Signatures>::default());
    world.add_updates(build);
}

/// Every record comes out once, and one version of the code has taken it through both stages.
#[derive(Default)]
struct Signatures {
    waiting: BTreeSet<String>,
}

impl Reference for Signatures {
    fn input(&mut self, _: usize, record: &Record) {
        self.waiting.insert(decode(&record.value));
    }

    fn output(&mut self, record: &Record) -> Result<(), String> {
        let signed = decode::<String>(&record.value);
        match signed.split(' ').collect::<Vec<_>>()[..] {
            [id, first, second] if first == second && self.waiting.remove(id) => Ok(()),
            _ => Err(format!("{signed:?} came out twice, or went through two versions")),
        }
    }

    fn missing(&self) -> Option<String> {
        self.waiting.first().map(|id| format!("record {id} never came out"))
    }
}
