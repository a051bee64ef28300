//! A producer's record batch.

use logmill_record::{BATCH_HEADER_BYTES, Batch, BatchBuilder, Compression, Header, Limits, ProducerStamp};

const MOST_BYTES: usize = 1 << 20;

/// Corrects the length and the checksum, which would otherwise refuse nearly every input.
fn sealed(input: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    if bytes.len() >= BATCH_HEADER_BYTES {
        bytes[8..12].copy_from_slice(&(input.len() as u32 - 12).to_be_bytes());
        bytes[17..21].copy_from_slice(&crc_fast::crc32_iscsi(&input[21..]).to_be_bytes());
    }
    bytes
}

pub fn run(input: &[u8]) -> bool {
    for batch in Batch::split(input.to_vec().into()).map_while(Result::ok) {
        let _ = (batch.last_offset(), batch.last_sequence(), batch.marker_commits());
        let _ = batch.retain(MOST_BYTES, |record| record.key.is_some());
    }
    let limits = Limits { max_decompressed_bytes: MOST_BYTES, ..Limits::default() };
    let Ok(batch) = Batch::validate(sealed(input).into(), &limits) else { return false };

    assert_eq!(Batch::validate(batch.bytes().clone(), &limits).unwrap().bytes(), batch.bytes());
    let stored = batch.with_base_offset(100, 1);
    let offsets = |batch: &Batch| {
        batch.verify_checksum().unwrap();
        Vec::from_iter(batch.records(MOST_BYTES).unwrap().iter().map(|record| record.unwrap().offset))
    };
    assert_eq!(offsets(&stored), Vec::from_iter(100..=stored.last_offset()));
    let compacted = stored.retain(MOST_BYTES, |record| record.offset % 2 == 1).unwrap();
    assert_eq!(offsets(&compacted), Vec::from_iter((101..=stored.last_offset()).step_by(2)));
    true
}

pub fn batch(mut builder: BatchBuilder, timestamp: i64) -> Batch {
    builder.push(timestamp, Some(b"key"), Some(&[b'v'; 200]), &[Header::new("name", "value")]);
    builder.push(timestamp - 5, None, Some(b""), &[Header { key: String::new(), value: None }]);
    builder.push(timestamp + 5, Some(b"key"), None, &[]);
    builder.finish()
}

pub fn samples() -> Vec<Vec<u8>> {
    use Compression::*;
    let stamp = ProducerStamp { id: 7, epoch: 1, base_sequence: 3, transactional: true };
    let builders = [None, Gzip, Snappy, Lz4, Zstd].map(|codec| BatchBuilder::new().compression(codec));
    let builders = builders.into_iter().chain([BatchBuilder::new().producer(stamp)]);
    builders.map(|builder| batch(builder, 1000).bytes().to_vec()).collect()
}
