//! Tests of the log through its public interface, and what they share.

mod cleaning;
mod harness;
mod model;
mod properties;
mod real_disk;
mod recovery;
mod snapshots;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use logmill_record::{Batch, BatchBuilder, Headers};

use crate::*;

const DIR: &str = "/data/log";

fn config(segment_bytes: u64) -> LogConfig {
    LogConfig { segment_bytes }
}

fn create(fs: &SimFs, segment_bytes: u64) -> Log {
    Log::create(Arc::new(fs.clone()), DIR, config(segment_bytes), Checkpoint::default(), HardState::default())
        .unwrap()
}

fn open(fs: &SimFs) -> Result<(Log, Recovered), StorageError> {
    Log::open(Arc::new(fs.clone()), DIR, LogConfig::default())
}

fn next_header(log: &Log, offset_count: u32) -> EntryHeader {
    let term = log.term(log.last_index()).unwrap().max(1);
    EntryHeader {
        index: log.last_index() + 1,
        term,
        base_offset: log.next_offset(),
        offset_count,
        ..Default::default()
    }
}

/// Appends an entry that takes no offsets.
fn append_text(log: &mut Log, text: &str) {
    let payload = Bytes::copy_from_slice(text.as_bytes());
    log.append(&[Entry { header: next_header(log, 0), payload, ..Entry::default() }]).unwrap();
}

fn append_batch(log: &mut Log, kind: u8, batch: Batch) {
    let header = EntryHeader { kind, ..next_header(log, batch.offset_count()) };
    log.append(&[Entry { header, payload: batch.into_bytes(), ..Entry::default() }]).unwrap();
}

/// Records are written `key=value`, and tombstones as a bare `key`.
fn batch_of(mut builder: BatchBuilder, records: &str) -> Batch {
    for record in records.split(' ') {
        let (key, value) = record.split_once('=').map_or((record, None), |(key, value)| (key, Some(value)));
        builder.push(0, Some(key.as_bytes()), value.map(str::as_bytes), Headers::NONE);
    }
    builder.finish()
}

fn append_records(log: &mut Log, records: &str) {
    append_batch(log, 0, batch_of(BatchBuilder::new(), records));
}

fn all_entries(log: &Log) -> Vec<Entry> {
    log.reader().entries(0, u64::MAX, usize::MAX).unwrap()
}

fn texts(log: &Log) -> Vec<String> {
    all_entries(log).iter().map(|entry| String::from_utf8_lossy(&entry.payload).into_owned()).collect()
}

/// Every record, as `offset:key=value`.
fn records(log: &Log) -> String {
    let mut shown = Vec::new();
    for entry in log.reader().read_batches(0, u64::MAX, usize::MAX).unwrap() {
        let batch = Batch::from_stored(entry.payload).unwrap();
        batch.verify_checksum().unwrap();
        for record in batch.records(1 << 20).unwrap().iter().map(Result::unwrap) {
            let text = |bytes| String::from_utf8_lossy(bytes);
            let value = record.value.map(|value| format!("={}", text(value))).unwrap_or_default();
            shown.push(format!("{}:{}{value}", record.offset, text(record.key.unwrap())));
        }
    }
    shown.join(" ")
}

fn checkpoint_at_end(log: &Log) -> Checkpoint {
    Checkpoint { index: log.last_index(), term: log.term(log.last_index()).unwrap(), data: "state".into() }
}

/// Entries of kind 1 are kept whole, and those of kind 2 are discarded.
fn verdict_by_kind(kind: u8) -> Verdict {
    match kind {
        1 => Verdict::Keep,
        2 => Verdict::Discard,
        _ => Verdict::ByKey,
    }
}

const DELETE_RETENTION_MS: i64 = 100;

fn compaction(now: i64) -> Compaction {
    Compaction {
        now,
        delete_retention_ms: DELETE_RETENTION_MS,
        keep_tombstones_from_offset: i64::MAX,
        map_bytes: 1 << 20,
        verdict: Box::new(|entry| verdict_by_kind(entry.header.kind)),
    }
}

/// Seals everything and cleans it.
fn clean(
    log: &mut Log,
    trim_before_offset: Option<i64>,
    compact: Option<Compaction>,
) -> Result<(), StorageError> {
    log.roll()?;
    log.sync()?;
    let policy = CleanPolicy { through_index: u64::MAX, trim_before_offset, compact };
    let cleaned = log.begin_clean(checkpoint_at_end(log), policy).run()?;
    log.finish_clean(cleaned);
    Ok(())
}

fn files(fs: &dyn Fs, dir: impl AsRef<Path>, suffix: &str) -> Vec<PathBuf> {
    let names = fs.list(dir.as_ref()).unwrap();
    names.iter().filter(|name| name.ends_with(suffix)).map(|name| dir.as_ref().join(name)).collect()
}

fn contents(fs: &SimFs) -> Vec<(PathBuf, Vec<u8>)> {
    files(fs, DIR, "").into_iter().map(|path| (path.clone(), fs.read(&path).unwrap())).collect()
}
