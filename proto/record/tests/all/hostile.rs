use bytes::Bytes;
use logmill_record::{Batch, Limits};
use proptest::{collection::vec, prelude::*, sample::Index};

use crate::support::*;

const CAP: usize = 1 << 16;
/// An LZ4 frame may name blocks of 4 MiB, for which its decoder makes room whatever the cap.
const LARGEST_ALLOCATION: usize = 4 << 20;

/// Uses the bytes in every way, and checks that whatever passes validation can be read.
fn exercise(bytes: Bytes) {
    let limits = Limits { max_decompressed_bytes: CAP, ..Limits::default() };
    let ((), allocations) = watch(|| {
        for batch in Batch::split(bytes.clone()).flatten() {
            let _ =
                (format!("{batch:?}"), batch.last_sequence(), batch.offset_count(), batch.marker_commits());
            let _ = batch.retain(CAP, |record| record.offset % 2 == 0 && record.headers.iter().count() < 2);
        }
        if let Ok(batch) = Batch::validate(bytes, &limits) {
            let offsets: Vec<i64> = read(&batch).iter().map(|record| record.offset).collect();
            assert_eq!(offsets, Vec::from_iter(0..i64::from(batch.offset_count())));
            assert_eq!(Batch::validate(batch.bytes().clone(), &limits), Ok(batch));
        }
    });
    assert!(allocations.largest <= LARGEST_ALLOCATION, "asked for {} bytes", allocations.largest);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1_000))]

    #[test]
    fn random_bytes(mut bytes in vec(any::<u8>(), 0..200)) {
        exercise(bytes.clone().into());
        if let Some(magic) = bytes.get_mut(16) {
            *magic = 2;
            exercise(bytes.into());
        }
    }

    #[test]
    fn random_records_under_a_sound_header(payload in vec(any::<u8>(), 0..100), codec in any_codec()) {
        exercise(with_payload(&builder_of(&sample(1)).finish(), codec, &payload));
    }

    #[test]
    fn a_sound_batch_with_edits_and_a_new_checksum(
        records in any_records(),
        codec in any_codec(),
        edits in vec((any::<Index>(), prop_oneof![any::<u8>(), Just(0xff), Just(0x7f)], 1..6usize), 1..4),
    ) {
        exercise(edited(&builder_of(&records).compression(codec).finish(), |bytes| {
            for (at, value, run) in edits {
                let at = at.index(bytes.len());
                bytes.iter_mut().skip(at).take(run).for_each(|byte| *byte = value);
            }
        }));
    }
}
