use logmill_record::{Batch, BatchBuilder, BatchError, Limits, ProducerStamp};

use crate::support::*;

fn validate(bytes: impl Into<bytes::Bytes>) -> Result<Batch, BatchError> {
    Batch::validate(bytes.into(), &Limits::default())
}

#[test]
fn each_broken_rule_is_named() {
    let batch = builder_of(&sample(2)).finish();
    let set = |at: usize, value: u8| edited(&batch, |bytes| bytes[at] = value);
    let stamped = |id, epoch, base_sequence, transactional| {
        batch.with_producer(ProducerStamp { id, epoch, base_sequence, transactional }).into_bytes()
    };
    let recounted = |count: u8| edited(&batch, |bytes| (bytes[26], bytes[60]) = (count - 1, count));
    for (bytes, corrupt, reason) in [
        (set(16, 1), false, "format version 1"),
        (set(7, 1), false, "base offset"),
        (set(26, 5), false, "last offset delta"),
        (set(22, 5), true, "unknown compression"),
        (set(64, 2), false, "count up from 0"),
        (set(61, 0x7e), true, "do not add up"),
        (recounted(1), true, "more records"),
        (recounted(3), true, "fewer records"),
        (BatchBuilder::new().finish().into_bytes(), false, "at least one record"),
        (Batch::marker(1, 0, true, 0, 0).into_bytes(), false, "control batch"),
        (stamped(1, 0, -1, false), false, "must not be negative"),
        (stamped(1, -1, 0, false), false, "must not be negative"),
        (stamped(-2, 0, 0, false), false, "producer id must be"),
        (stamped(-1, -1, -1, true), false, "needs a producer id"),
        ([&batch.bytes()[..], batch.bytes()].concat().into(), false, "exactly one batch"),
    ] {
        let error = validate(bytes).expect_err(reason);
        assert!(error.to_string().contains(reason), "{reason}: {error}");
        assert_eq!(error.is_corrupt(), corrupt, "{error}");
    }
}

#[test]
fn every_cut_and_every_flipped_bit_is_caught() {
    let bytes = builder_of(&sample(2)).finish().into_bytes();
    for length in 0..bytes.len() {
        assert!(validate(bytes.slice(..length)).unwrap_err().is_corrupt(), "cut at {length}");
    }
    // The broker overwrites the leader epoch, bytes 12 to 15.
    for bit in (0..12 * 8).chain(16 * 8..bytes.len() * 8) {
        let mut flipped = bytes.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(validate(flipped).is_err(), "bit {bit}");
    }
}

#[test]
fn the_size_limit_is_inclusive() {
    let bytes = builder_of(&sample(2)).finish().into_bytes();
    let within = |max_bytes| Batch::validate(bytes.clone(), &Limits { max_bytes, ..Limits::default() });
    let size = bytes.len();
    assert!(within(size).is_ok());
    assert_eq!(within(size - 1), Err(BatchError::TooLarge { size, limit: size - 1 }));
}

#[test]
fn a_compacted_topic_takes_an_empty_key_but_not_a_null_one() {
    let mut records = sample(3);
    (records[0].key, records[2].key) = (Some("".into()), None);
    let limits = Limits { keys_required: true, ..Limits::default() };
    let result = Batch::validate(builder_of(&records).finish().into_bytes(), &limits);
    assert_eq!(result, Err(BatchError::MissingKey { index: 2 }));
}

#[test]
fn an_unset_max_timestamp_and_a_brokers_flags_are_repaired() {
    let batch = builder_of(&sample(3)).finish();
    assert_eq!(validate(edited(&batch, |bytes| bytes[35..43].fill(0xff))), Ok(batch.clone()));
    assert_eq!(validate(batch.with_append_time(999).into_bytes()), Ok(batch));
}
