//! Generators, byte surgery, and an allocator that notes the largest request of each thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use bytes::Bytes;
use logmill_record::{BATCH_HEADER_BYTES, Batch, BatchBuilder, Compression, Header, Record};
use proptest::{collection::vec, option, prelude::*, sample::select};

pub const NO_LIMIT: usize = usize::MAX;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
    static COUNT: Cell<usize> = const { Cell::new(0) };
}

struct Watching;

// SAFETY: every request goes unchanged to the system allocator, and the counters never allocate.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller upholds the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watching = Watching;

pub struct Allocations {
    pub largest: usize,
    pub count: usize,
}

pub fn watch<T>(work: impl FnOnce() -> T) -> (T, Allocations) {
    LARGEST.set(0);
    COUNT.set(0);
    (work(), Allocations { largest: LARGEST.get(), count: COUNT.get() })
}

pub fn any_codec() -> impl Strategy<Value = Compression> {
    select(Compression::ALL)
}

fn any_bytes() -> impl Strategy<Value = Option<Bytes>> {
    option::of(prop_oneof![vec(any::<u8>(), 0..20), vec(Just(b'a'), 50..300)].prop_map(Bytes::from))
}

/// Records numbered from 0, with nulls, empties, repeated header keys and extreme timestamps.
pub fn any_records() -> impl Strategy<Value = Vec<Record>> {
    let header =
        (select(&["", "a", "é"][..]), any_bytes()).prop_map(|(key, value)| Header { key: key.into(), value });
    let record = (prop_oneof![any::<i64>(), 0..100i64], any_bytes(), any_bytes(), vec(header, 0..3));
    vec(record, 1..20).prop_map(|records| {
        let numbered = (0..).zip(records);
        numbered
            .map(|(offset, (timestamp, key, value, headers))| Record {
                offset,
                timestamp,
                key,
                value,
                headers,
            })
            .collect()
    })
}

/// Records with a key and a value that compresses well.
pub fn sample(count: i64) -> Vec<Record> {
    let (key, value) = (Some(Bytes::from("k")), Some(Bytes::from("v".repeat(40))));
    let record = |offset| Record {
        offset,
        timestamp: 10 + offset,
        key: key.clone(),
        value: value.clone(),
        headers: vec![],
    };
    (0..count).map(record).collect()
}

pub fn builder_of(records: &[Record]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for record in records {
        builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &record.headers);
    }
    builder
}

pub fn read(batch: &Batch) -> Vec<Record> {
    batch.records(NO_LIMIT).unwrap().iter().map(|record| record.unwrap().to_record()).collect()
}

/// Edits a batch, then makes its length and checksum right again.
pub fn edited(batch: &Batch, edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch.bytes().to_vec();
    edit(&mut bytes);
    let (length, crc) = (bytes.len() as u32 - 12, crc_fast::crc32_iscsi(&bytes[21..]));
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

/// The batch's header over other records, said to be compressed with `codec`.
pub fn with_payload(batch: &Batch, codec: Compression, payload: &[u8]) -> Bytes {
    edited(batch, |bytes| {
        bytes[22] = codec as u8;
        bytes.truncate(BATCH_HEADER_BYTES);
        bytes.extend_from_slice(payload);
    })
}
