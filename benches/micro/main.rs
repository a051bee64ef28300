//! Micro-benchmarks of the parts that every record passes through.

mod codec;
mod log;
mod operators;

use logmill_record::{Batch, BatchBuilder, Compression, Headers};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH_RECORDS: u64 = 1000;

/// Values of 100 bytes that compress about as text does.
fn values() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut value = || (0..20).flat_map(|_| format!("w{:03} ", random.u8(..)).into_bytes()).collect();
    (0..BATCH_RECORDS).map(|_| value()).collect()
}

/// Its keys count up from `first_key`.
fn batch(values: &[Vec<u8>], first_key: u64, compression: Compression) -> Batch {
    let mut builder = BatchBuilder::new().compression(compression);
    for (value, key) in values.iter().zip(first_key..) {
        builder.push(0, Some(&key.to_be_bytes()), Some(value), Headers::NONE);
    }
    builder.finish()
}

criterion::criterion_main!(groups::all);

mod groups {
    use crate::{codec, log, operators};

    criterion::criterion_group!(
        all,
        codec::codec,
        log::append,
        log::read,
        log::compaction,
        operators::operators
    );
}
