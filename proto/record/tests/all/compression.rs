use std::io::Write;

use logmill_record::{BATCH_HEADER_BYTES, Batch, BatchBuilder, BatchError, Compression, Headers, Limits};
use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};

use crate::support::*;

const CODECS: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

fn payload(batch: &Batch) -> &[u8] {
    &batch.bytes()[BATCH_HEADER_BYTES..]
}

fn validate(bytes: bytes::Bytes) -> Result<Batch, BatchError> {
    Batch::validate(bytes, &Limits::default())
}

#[test]
fn each_codec_writes_its_standard_framing_across_many_blocks() {
    let records = sample(5_000);
    let magics: [&[u8]; 4] =
        [b"\x1f\x8b", b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", b"\x04\x22\x4d\x18\x60\x40", b"\x28\xb5\x2f\xfd"];
    for (codec, magic) in CODECS.into_iter().zip(magics) {
        let batch = validate(builder_of(&records).compression(codec).finish().into_bytes()).unwrap();
        assert_eq!(batch.compression(), codec);
        assert!(payload(&batch).starts_with(magic), "{codec}");
        assert_eq!(read(&batch), records);
        assert_eq!(codec.name().parse(), Ok(codec));
    }
}

#[test]
fn records_that_do_not_shrink_stay_uncompressed() {
    let mut builder = BatchBuilder::new().compression(Compression::Gzip);
    builder.push(0, None, Some(b"x"), Headers::NONE);
    assert_eq!(builder.finish().compression(), Compression::None);
}

#[test]
fn bare_snappy_is_read_too() {
    let plain = builder_of(&sample(50)).finish();
    let block = snap::raw::Encoder::new().compress_vec(payload(&plain)).unwrap();
    assert_eq!(read(&validate(with_payload(&plain, Compression::Snappy, &block)).unwrap()), sample(50));
}

#[test]
fn linked_lz4_blocks_are_refused() {
    let plain = builder_of(&sample(50)).finish();
    let mut encoder =
        FrameEncoder::with_frame_info(FrameInfo::new().block_mode(BlockMode::Linked), Vec::new());
    encoder.write_all(payload(&plain)).unwrap();
    let error = validate(with_payload(&plain, Compression::Lz4, &encoder.finish().unwrap())).unwrap_err();
    assert!(error.to_string().contains("must be independent"), "{error}");
}

#[test]
fn a_stream_that_is_cut_short_or_runs_on_is_refused() {
    for codec in CODECS {
        let batch = builder_of(&sample(20)).compression(codec).finish();
        for length in 0..payload(&batch).len() {
            let cut = with_payload(&batch, codec, &payload(&batch)[..length]);
            assert!(validate(cut).is_err_and(|error| error.is_corrupt()), "{codec} cut at {length}");
        }
        assert!(validate(edited(&batch, |bytes| bytes.push(0))).is_err(), "{codec} with a stray byte");
    }
}

#[test]
fn the_cap_is_exact() {
    let size = payload(&builder_of(&sample(2_000)).finish()).len();
    for codec in CODECS {
        let batch = builder_of(&sample(2_000)).compression(codec).finish();
        assert_eq!(batch.records(size).unwrap().size_bytes(), size);
        assert_eq!(batch.records(size - 1).err(), Some(BatchError::DecompressedTooLarge { limit: size - 1 }));
    }
}

#[test]
fn a_bomb_is_stopped_at_the_cap() {
    let limit = 100_000;
    let limits = Limits { max_decompressed_bytes: limit, ..Limits::default() };
    for codec in CODECS {
        let mut builder = BatchBuilder::new().compression(codec);
        builder.push(0, None, Some(&vec![0; 8 << 20]), Headers::NONE);
        let bomb = builder.finish().into_bytes();
        let (result, allocations) = watch(|| Batch::validate(bomb, &limits));
        assert_eq!(result, Err(BatchError::DecompressedTooLarge { limit }), "{codec}");
        assert!(allocations.largest <= 3 * limit, "{codec} asked for {} bytes", allocations.largest);
    }
}

#[test]
fn misnumbered_compressed_records_are_renumbered() {
    let plain = builder_of(&sample(20)).finish();
    let mut records = payload(&plain).to_vec();
    records[3] = 18;
    let compressed = zstd::bulk::compress(&records, 1).unwrap();
    let batch = validate(with_payload(&plain, Compression::Zstd, &compressed)).unwrap();
    assert_eq!((batch.compression(), read(&batch)), (Compression::Zstd, sample(20)));
}
