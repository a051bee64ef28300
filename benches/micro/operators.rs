//! Operators in the test driver: the real planner and tasks, over topics and stores in memory.

use std::time::Duration;

use criterion::{BatchSize, Criterion, Throughput};
use logmill::streams::testing::TestDriver;
use logmill::streams::{JobBuilder, Record, Sessions, Stream, Windows, words};

const EVENTS: i64 = 20_000;
const KEYS: i64 = 2000;
const SECOND: Duration = Duration::from_secs(1);

type Define = fn(&JobBuilder);

fn events(job: &JobBuilder) -> Stream<i64, String> {
    job.stream("events")
}

const JOBS: [(&str, Define); 8] = [
    ("filter and map", |job| {
        events(job).filter(|key, _| key % 2 == 0).map_values(|text| text.to_uppercase()).to("out")
    }),
    ("count by key", |job| events(job).group_by_key().count("counts").updates().to("out")),
    ("word count", |job| {
        events(job)
            .flat_map_values(words)
            .group_by(|_, word| word.clone())
            .count("counts")
            .updates()
            .to("out");
    }),
    ("tumbling count", |job| {
        let windowed = events(job).group_by_key().windowed_by(Windows::tumbling(5 * SECOND), Duration::ZERO);
        windowed.count("counts").updates().to("out");
    }),
    ("session count", |job| {
        let windowed = events(job).group_by_key().windowed_by(Sessions::with_gap(3 * SECOND), Duration::ZERO);
        windowed.count("counts").updates().to("out");
    }),
    ("stream-table join", |job| {
        events(job).join_table(&job.table::<i64, String>("rows", "rows"), |text, row| text + row).to("out");
    }),
    ("stream-stream join", |job| {
        let rows = job.stream::<i64, String>("rows");
        events(job).join("pairs", &rows, 10 * SECOND, |text, row| text.clone() + row).to("out");
    }),
    ("foreign-key join", |job| {
        let (left, rows) =
            (job.table::<i64, String>("events", "left"), job.table::<i64, String>("rows", "rows"));
        left.join_foreign("joined", &rows, |key, _| Some(key / 2), |text, row| text.clone() + row)
            .updates()
            .to("out");
    }),
];

/// A job whose input is written and not yet read.
fn loaded(define: Define) -> TestDriver {
    let driver = TestDriver::builder().partitions(1).start(define).unwrap();
    let record = |number: i64| {
        Record::new(number % KEYS, format!("w{} w{} w{number}", number % 7, number % 500), number)
    };
    driver.topic::<i64, String>("rows").append((0..KEYS).map(record)).unwrap();
    driver.topic::<i64, String>("events").append((0..EVENTS).map(record)).unwrap();
    driver
}

pub fn operators(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("operators");
    group.throughput(Throughput::Elements(EVENTS as u64)).sample_size(20);
    for (name, define) in JOBS {
        let driver = loaded(define);
        driver.run().unwrap();
        assert!(!driver.topic::<Vec<u8>, Vec<u8>>("out").read().unwrap().is_empty(), "{name} has output");
        group.bench_function(name, |bencher| {
            bencher.iter_batched_ref(
                || loaded(define),
                |driver| driver.run().unwrap(),
                BatchSize::PerIteration,
            );
        });
    }
}
