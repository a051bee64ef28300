//! A log's files, and the stream in which a log travels. Checksums are corrected, so what they cover is parsed.

use std::{path::Path, sync::Arc};

use logmill_record::BatchBuilder;
use logmill_storage::{Checkpoint, Entry, EntryHeader, Fs, HardState, Log, LogConfig, SimFs, SnapshotSink};

use super::batches::batch;

const DIR: &str = "/log";
const CONFIG: LogConfig = LogConfig { segment_bytes: 1 << 20 };
const LAST_INDEX: u64 = 6;
const FRAME_HEADER: usize = 64;

fn entry(log: &Log, origin_bytes: usize) -> Entry {
    let (index, base_offset) = (log.last_index() + 1, log.next_offset());
    let term = log.term(index - 1).unwrap_or(0).saturating_add(index % 2).max(1);
    Entry {
        header: EntryHeader { index, term, kind: 2, base_offset, offset_count: 3, ..EntryHeader::default() },
        origin: vec![1; origin_bytes].into(),
        payload: batch(BatchBuilder::new(), 1000).with_base_offset(base_offset, 1).into_bytes(),
    }
}

/// A sealed segment that is large enough for an index, a small sealed one, and an active one.
fn log(origin_bytes: usize) -> (Arc<SimFs>, Log) {
    let fs = Arc::new(SimFs::new(1));
    let mut log = Log::create(fs.clone(), DIR, CONFIG, Checkpoint::default(), HardState::default()).unwrap();
    for index in 1..=LAST_INDEX {
        log.append(&[entry(&log, if index == 1 { origin_bytes } else { 8 })]).unwrap();
        log.sync().unwrap();
        if index == 2 || index == 4 {
            log.roll().unwrap();
        }
    }
    (fs, log)
}

fn files() -> (Arc<SimFs>, Vec<std::path::PathBuf>) {
    let (fs, _) = log(9000);
    let mut names = fs.list(DIR.as_ref()).unwrap();
    names.sort();
    (fs, names.into_iter().map(|name| Path::new(DIR).join(name)).collect())
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let mut wide = [0; 8];
    wide[..N].copy_from_slice(bytes.get(at..at + N)?);
    usize::try_from(u64::from_le_bytes(wide)).ok()
}

/// Each gives the end of what it has sealed.
fn seal_envelope(bytes: &mut [u8]) -> Option<usize> {
    let end = number::<8>(bytes, 8)?.checked_add(16)?;
    let checksum = crc32fast::hash(bytes.get(..end)?);
    bytes.get_mut(end..end + 4)?.copy_from_slice(&checksum.to_le_bytes());
    Some(end + 4)
}

fn seal_frame(bytes: &mut [u8], at: usize, salt: usize, position: usize) -> Option<usize> {
    let end = at + FRAME_HEADER + number::<4>(bytes, at + 8)? + number::<4>(bytes, at + 12)?;
    let header = bytes.get(at + 4..at + FRAME_HEADER).filter(|header| header.iter().any(|byte| *byte != 0));
    let mut covered = [&(salt as u64).to_le_bytes(), &(position as u64).to_le_bytes(), header?].concat();
    if let Some(body) = bytes.get(at + FRAME_HEADER..end) {
        covered[16..20].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    }
    bytes[at..at + 4].copy_from_slice(&crc32fast::hash(&covered).to_le_bytes());
    bytes[at + 4..at + 8].copy_from_slice(&covered[16..20]);
    Some(end)
}

/// Says whether every read succeeded.
fn use_log(mut log: Log) -> bool {
    let (reader, last) = (log.reader(), log.last_index());
    let mut read = reader.verify().is_ok();
    for from in [0, 4, 7, 17] {
        for entries in [reader.entries(from / 3, last, 1 << 20), reader.read(from as i64, last, 1 << 20)] {
            let rising = |before: &Entry, after: &Entry| before.header.index < after.header.index;
            read &= entries.inspect(|entries| assert!(entries.is_sorted_by(rising))).is_ok();
        }
        read &= reader.offset_for_time(1001, from as i64, last).is_ok();
        read &= reader.max_timestamp(from as i64, last).is_ok();
    }
    let _ = log.append(&[entry(&log, 0)]).and_then(|()| log.sync());
    read
}

/// The first byte picks a file, and the rest replaces it.
pub fn open_log(input: &[u8]) -> bool {
    let Some((choice, content)) = input.split_first() else { return false };
    let ((fs, paths), mut content) = (files(), content.to_vec());
    let path = &paths[usize::from(*choice) % paths.len()];
    let mut end = seal_envelope(&mut content);
    if path.extension().is_some_and(|extension| extension == "log") {
        while let Some((at, id)) = end.zip(number::<8>(&content, 16)) {
            end = seal_frame(&mut content, at, id, at);
        }
    }
    fs.corrupt(path, |bytes| {
        content.resize(content.len().max(bytes.len() * usize::from(*choice < 128)), 0);
        *bytes = content;
    })
    .unwrap();
    Log::open(fs, DIR, CONFIG).is_ok_and(|(log, _)| log.last_index() >= LAST_INDEX && use_log(log))
}

pub fn log_files() -> Vec<Vec<u8>> {
    let (fs, paths) = files();
    let sample = |(choice, path): (u8, &std::path::PathBuf)| {
        let bytes = fs.read(path).unwrap();
        [&[choice], &bytes[..=bytes.iter().rposition(|byte| *byte != 0).unwrap()]].concat()
    };
    (0..).zip(&paths).map(sample).collect()
}

pub fn install_snapshot(input: &[u8]) -> bool {
    let (mut stream, mut next) = (input.to_vec(), Some(8));
    while let Some((at, tag)) = next.and_then(|at| Some((at, *stream.get(at)?))) {
        next = seal_frame(&mut stream, at + 1, tag.into(), at);
    }
    let fs = Arc::new(SimFs::new(2));
    let mut log = Log::create(fs.clone(), DIR, CONFIG, Checkpoint::default(), HardState::default()).unwrap();
    let mut sink = SnapshotSink::create(fs.clone(), DIR).unwrap();
    let checkpoint = Checkpoint { index: LAST_INDEX, term: LAST_INDEX / 2, ..Checkpoint::default() };
    let installed = sink.write(stream.into()).and_then(|()| log.install(sink.finish(checkpoint)?));
    drop(log);
    let (log, _) = Log::open(fs, DIR, CONFIG).expect("a snapshot, taken or refused, leaves a log that opens");
    installed.is_ok() && use_log(log)
}

pub fn snapshots() -> Vec<Vec<u8>> {
    let mut source = log(0).1.snapshot(LAST_INDEX);
    vec![std::iter::from_fn(|| source.next_chunk(1 << 20).unwrap()).flatten().collect()]
}
