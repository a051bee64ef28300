//! Appending to, reading and compacting one log on the real disk.

use std::sync::Arc;

use criterion::{BatchSize, Criterion, Throughput};
use logmill_record::{Batch, Compression};
use logmill_storage::{
    Checkpoint, CleanPolicy, Compaction, Entry, EntryHeader, HardState, Log, LogConfig, OsFs, Verdict,
};
use tempfile::TempDir;

use crate::{BATCH_RECORDS, batch, values};

const BATCHES: u64 = 100;
/// So compaction keeps a tenth of the records.
const WRITES_OF_A_KEY: u64 = 10;

fn entries() -> Vec<Entry> {
    let values = values();
    let entry = |number: u64| {
        let (base_offset, offset_count) = ((number * BATCH_RECORDS) as i64, BATCH_RECORDS as u32);
        let header =
            EntryHeader { index: number + 1, term: 1, base_offset, offset_count, ..EntryHeader::default() };
        // Every batch's keys overlap the next one's, so that compaction has to rewrite them all.
        let first_key = number * BATCH_RECORDS / WRITES_OF_A_KEY;
        Entry {
            header,
            payload: batch(&values, first_key, Compression::None).into_bytes(),
            ..Entry::default()
        }
    };
    (0..BATCHES).map(entry).collect()
}

/// Under the build directory, since the system's temporary one may be in memory.
fn empty_log() -> (Log, TempDir) {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = directory.path().join("log");
    let log =
        Log::create(Arc::new(OsFs), path, LogConfig::default(), Checkpoint::default(), HardState::default());
    (log.unwrap(), directory)
}

fn sealed_log(entries: &[Entry]) -> (Log, TempDir) {
    let (mut log, directory) = empty_log();
    log.append(entries).unwrap();
    log.roll().unwrap();
    log.sync().unwrap();
    (log, directory)
}

fn bytes(entries: &[Entry]) -> Throughput {
    Throughput::Bytes(entries.iter().map(|entry| entry.payload.len() as u64).sum())
}

pub fn append(criterion: &mut Criterion) {
    let entries = entries();
    let mut group = criterion.benchmark_group("append");
    group.throughput(bytes(&entries)).sample_size(20);
    for (name, batches_per_sync) in [("sync each batch", 1), ("sync every 25 batches", 25)] {
        let append = |(log, _): &mut (Log, TempDir)| {
            for entries in entries.chunks(batches_per_sync) {
                log.append(entries).unwrap();
                log.sync().unwrap();
            }
        };
        group.bench_function(name, |bencher| {
            bencher.iter_batched_ref(empty_log, append, BatchSize::PerIteration)
        });
    }
}

pub fn read(criterion: &mut Criterion) {
    let entries = entries();
    let (log, _directory) = sealed_log(&entries);
    let (reader, end) = (log.reader(), log.next_offset());
    let mut group = criterion.benchmark_group("read");
    group.throughput(bytes(&entries)).bench_function("from the start", |bencher| {
        bencher.iter(|| {
            let mut offset = 0;
            while offset < end {
                offset = reader
                    .read_batches(offset, BATCHES, 1 << 20)
                    .unwrap()
                    .last()
                    .unwrap()
                    .header
                    .next_offset();
            }
        });
    });
    let mut random = fastrand::Rng::with_seed(1);
    group.throughput(Throughput::Elements(1)).bench_function("one batch at a random offset", |bencher| {
        bencher.iter(|| reader.read_batches(random.i64(0..end), BATCHES, 1).unwrap());
    });
}

fn compact(log: &mut Log) {
    let compaction = Compaction {
        now: 0,
        delete_retention_ms: 0,
        keep_tombstones_from_offset: 0,
        map_bytes: 64 << 20,
        verdict: Box::new(|_| Verdict::ByKey),
    };
    let policy = CleanPolicy { through_index: BATCHES, trim_before_offset: None, compact: Some(compaction) };
    let cleaned =
        log.begin_clean(Checkpoint { index: BATCHES, term: 1, ..Checkpoint::default() }, policy).run();
    log.finish_clean(cleaned.unwrap());
}

pub fn compaction(criterion: &mut Criterion) {
    let entries = entries();
    let (mut log, _directory) = sealed_log(&entries);
    compact(&mut log);
    let left = log.reader().read_batches(0, BATCHES, usize::MAX).unwrap().into_iter();
    let records = left.map(|entry| u64::from(Batch::from_stored(entry.payload).unwrap().record_count()));
    let keys = (BATCHES - 1) * BATCH_RECORDS / WRITES_OF_A_KEY + BATCH_RECORDS;
    assert_eq!(records.sum::<u64>(), keys, "compaction leaves one record of each key");

    let mut group = criterion.benchmark_group("compaction");
    group.throughput(Throughput::Elements(BATCHES * BATCH_RECORDS)).sample_size(20);
    group.bench_function("ten writes of each key", |bencher| {
        bencher.iter_batched_ref(|| sealed_log(&entries), |(log, _)| compact(log), BatchSize::PerIteration);
    });
}
