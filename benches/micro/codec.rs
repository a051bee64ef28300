//! Building, validating and decoding a record batch.

use criterion::{BenchmarkId, Criterion, Throughput};
use logmill_record::{Batch, Compression, Limits};

use crate::{BATCH_RECORDS, batch, values};

pub fn codec(criterion: &mut Criterion) {
    let (values, limits) = (values(), Limits::default());
    let mut group = criterion.benchmark_group("codec");
    group.throughput(Throughput::Elements(BATCH_RECORDS));
    for compression in [Compression::None, Compression::Lz4, Compression::Zstd] {
        let built = batch(&values, 0, compression);
        group.bench_function(BenchmarkId::new("build", compression), |bencher| {
            bencher.iter(|| batch(&values, 0, compression));
        });
        group.bench_function(BenchmarkId::new("validate", compression), |bencher| {
            bencher.iter(|| Batch::validate(built.bytes().clone(), &limits).unwrap());
        });
        group.bench_function(BenchmarkId::new("decode", compression), |bencher| {
            bencher.iter(|| {
                let records = built.records(limits.max_decompressed_bytes).unwrap();
                records.iter().map(|record| record.unwrap().value.unwrap().len()).sum::<usize>()
            });
        });
    }
}
