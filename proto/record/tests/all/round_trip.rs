use bytes::Bytes;
use logmill_record::{Batch, BatchBuilder, Header, Headers, Limits, ProducerStamp, Record, stamped_prefix};
use proptest::prelude::*;

use crate::support::*;

const STAMP: ProducerStamp = ProducerStamp { id: 7, epoch: 2, base_sequence: 40, transactional: true };

proptest! {
    #[test]
    fn records_survive_building_and_validation(records in any_records(), codec in any_codec()) {
        let builder = builder_of(&records).compression(codec);
        let promised = builder.len();
        let built = builder.finish();
        prop_assert!(built.bytes().len() <= promised);

        let batch = Batch::validate(built.bytes().clone(), &Limits::default()).unwrap();
        prop_assert_eq!(batch.bytes().as_ptr(), built.bytes().as_ptr(), "a sound batch is not copied");
        prop_assert_eq!(Some(batch.max_timestamp()), records.iter().map(|record| record.timestamp).max());
        prop_assert_eq!(read(&batch), records);
    }

    #[test]
    fn borrowed_records_copy_into_an_equal_batch(records in any_records()) {
        let batch = builder_of(&records).finish();
        let mut copy = BatchBuilder::new();
        for record in &batch.records(0).unwrap() {
            let record = record.unwrap();
            copy.push(record.timestamp, record.key, record.value, record.headers);
        }
        prop_assert_eq!(copy.finish(), batch);
    }

    #[test]
    fn push_within_keeps_to_its_limit_exactly(records in any_records()) {
        let (last, others) = records.split_last().unwrap();
        let (key, value, needed) = (last.key.as_deref(), last.value.as_deref(), builder_of(&records).len());
        let mut builder = builder_of(others);
        prop_assert!(!builder.push_within(needed - 1, last.timestamp, key, value, &last.headers));
        prop_assert!(builder.push_within(needed, last.timestamp, key, value, &last.headers));
        prop_assert_eq!(read(&builder.finish()), &records[..]);
        let alone = builder_of(std::slice::from_ref(last)).len();
        prop_assert_eq!(BatchBuilder::size_alone(key, value, &last.headers), alone);
    }

    #[test]
    fn compaction_keeps_offsets_and_the_producer(records in any_records(), codec in any_codec(), mask: u32) {
        let batch = builder_of(&records).compression(codec).producer(STAMP).finish().with_base_offset(100, 3);
        let keep = |offset: i64| mask >> (offset - 100) & 1 == 1;
        let kept = batch.retain(NO_LIMIT, |record| keep(record.offset)).unwrap();

        let expected: Vec<Record> = read(&batch).into_iter().filter(|record| keep(record.offset)).collect();
        prop_assert_eq!(read(&kept), expected);
        prop_assert_eq!(kept.verify_checksum(), Ok(()));
        let identity = |it: &Batch| {
            (it.base_offset(), it.last_offset(), it.leader_epoch(), it.producer_id(), it.last_sequence(), it.is_transactional())
        };
        prop_assert_eq!(identity(&kept), identity(&batch));
    }

    #[test]
    fn reading_resumes_at_any_cursor(records in any_records(), skip in 0..20usize) {
        let decoded = builder_of(&records).finish().records(0).unwrap();
        let mut iter = decoded.iter();
        let skipped = iter.by_ref().take(skip).count();
        let rest: Vec<Record> = decoded.iter_from(iter.cursor()).map(|it| it.unwrap().to_record()).collect();
        prop_assert_eq!(rest, &records[skipped..]);
    }
}

#[test]
fn the_layout_is_that_of_a_kafka_client() {
    // Written by kafka-python's DefaultRecordBatchBuilder, which leaves the leader epoch at 0.
    let expected = "00000000000000000000004c0000000002a25357260010000000010000018bcfe568000000018bcfe5680000\
        000000000000070002000000280000000224000000066b65790a76616c756502026802780e00cf0f02010000";
    let mut builder = BatchBuilder::new().producer(STAMP);
    builder.push(1_700_000_000_000, Some(b"key"), Some(b"value"), &[Header::new("h", "x")]);
    builder.push(1_699_999_999_000, None, Some(b""), Headers::NONE);
    let bytes = builder.finish().with_base_offset(0, 0).into_bytes();
    assert_eq!(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), expected);
}

#[test]
fn reading_allocates_nothing() {
    let mut records = sample(100);
    records[5].headers.push(Header::new("h", "x"));
    let decoded = builder_of(&records).finish().records(0).unwrap();
    let (headers, allocations) = watch(|| decoded.iter().flat_map(|record| record.unwrap().headers).count());
    assert_eq!((headers, allocations.count), (1, 0));
}

#[test]
fn stamping_moves_the_offsets_and_keeps_the_checksum() {
    let batch = builder_of(&sample(3)).finish();
    let stored = [&stamped_prefix(batch.bytes(), 50, 9)[..], &batch.bytes()[16..]].concat();
    let stored = Batch::from_stored(stored.into()).unwrap();
    assert_eq!((stored.base_offset(), stored.last_offset(), stored.leader_epoch()), (50, 52, 9));
    assert_eq!(stored.verify_checksum(), Ok(()));
    assert_eq!(read(&stored).iter().map(|record| record.offset).collect::<Vec<_>>(), [50, 51, 52]);
}

#[test]
fn append_time_replaces_every_timestamp() {
    let batch = builder_of(&sample(3)).finish().with_append_time(5);
    assert_eq!(read(&batch).iter().map(|record| record.timestamp).collect::<Vec<_>>(), [5; 3]);
    assert_eq!(batch.verify_checksum(), Ok(()));
}

#[test]
fn sequences_wrap_to_zero() {
    let batch = builder_of(&sample(3)).finish();
    assert_eq!(batch.last_sequence(), -1);
    let restamped = batch.with_producer(ProducerStamp { base_sequence: i32::MAX - 1, ..STAMP });
    assert_eq!((restamped.last_sequence(), restamped.verify_checksum()), (0, Ok(())));
}

#[test]
fn a_marker_says_whether_it_commits() {
    for commit in [false, true] {
        let marker = Batch::marker(7, 2, commit, 0x0102_0304, 99);
        assert!(marker.is_control() && marker.is_transactional());
        assert_eq!(
            (marker.marker_commits(), marker.offset_count(), marker.base_sequence()),
            (Some(commit), 1, -1)
        );
        assert_eq!(read(&marker)[0].value.as_deref(), Some(&[0, 0, 1, 2, 3, 4][..]));
    }
    assert_eq!(builder_of(&sample(1)).finish().marker_commits(), None);
}

#[test]
fn split_yields_whole_batches_and_then_one_error() {
    let (first, second) = (builder_of(&sample(1)).finish(), builder_of(&sample(2)).finish());
    let bytes = Bytes::from([first.bytes(), second.bytes(), &second.bytes()[..70]].concat());
    let parts: Vec<_> = Batch::split(bytes).map(Result::ok).collect();
    assert_eq!(parts, [Some(first), Some(second), None]);
}
