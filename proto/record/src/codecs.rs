//! The four codecs, in the framings that every Kafka client reads.
//!
//! Decompression stops at a cap, so a small hostile batch cannot claim much memory.

use std::io::{self, Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::{BatchError, Compression};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's densest element turns 3 bytes into 64.
const SNAPPY_MAX_RATIO: usize = 22;
const LZ4_MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
const LZ4_INDEPENDENT_BLOCKS: u8 = 1 << 5;
const ZSTD_LEVEL: i32 = 3;

/// Appends the compressed form of `input` to `out`.
pub(crate) fn compress(codec: Compression, input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    match codec {
        Compression::None => out.extend_from_slice(input),
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
            encoder.write_all(input)?;
            encoder.finish()?;
        }
        Compression::Snappy => compress_snappy(input, out)?,
        Compression::Lz4 => {
            let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
            let mut encoder = FrameEncoder::with_frame_info(frame, out);
            encoder.write_all(input)?;
            encoder.finish()?;
        }
        Compression::Zstd => out.extend_from_slice(&zstd::bulk::compress(input, ZSTD_LEVEL)?),
    }
    Ok(())
}

fn compress_snappy(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(XERIAL_MAGIC);
    out.extend_from_slice(&XERIAL_VERSIONS);
    let mut encoder = snap::raw::Encoder::new();
    let mut block = vec![0; snap::raw::max_compress_len(input.len().min(XERIAL_BLOCK_BYTES))];
    for chunk in input.chunks(XERIAL_BLOCK_BYTES) {
        let length = encoder.compress(chunk, &mut block)?;
        out.extend_from_slice(&(length as u32).to_be_bytes());
        out.extend_from_slice(&block[..length]);
    }
    Ok(())
}

pub(crate) fn decompress(codec: Compression, input: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    let mut out = Vec::with_capacity(input.len().saturating_mul(4).min(limit));
    let result = match codec {
        Compression::None => read_capped(input, limit, &mut out),
        Compression::Gzip => read_capped(flate2::bufread::MultiGzDecoder::new(input), limit, &mut out),
        Compression::Snappy => decompress_snappy(input, limit, &mut out),
        Compression::Lz4 => decompress_lz4(input, limit, &mut out),
        Compression::Zstd => decompress_zstd(input, limit, &mut out),
    };
    match result {
        Ok(()) => Ok(out),
        Err(Failure::OverLimit) => Err(BatchError::DecompressedTooLarge { limit }),
        Err(Failure::Damaged(reason)) => Err(BatchError::Decompression { codec, reason }),
    }
}

enum Failure {
    OverLimit,
    Damaged(String),
}

fn damaged(reason: impl ToString) -> Failure {
    Failure::Damaged(reason.to_string())
}

fn read_capped(reader: impl Read, limit: usize, out: &mut Vec<u8>) -> Result<(), Failure> {
    reader.take((limit as u64).saturating_add(1)).read_to_end(out).map_err(damaged)?;
    if out.len() > limit { Err(Failure::OverLimit) } else { Ok(()) }
}

fn decompress_snappy(input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), Failure> {
    let Some(framed) = input.strip_prefix(XERIAL_MAGIC) else {
        return decompress_snappy_block(input, limit, out);
    };
    let cut_short = || damaged("a block is cut short");
    let mut rest = framed.get(XERIAL_VERSIONS.len()..).ok_or_else(cut_short)?;
    while !rest.is_empty() {
        let (length, tail) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let (block, tail) =
            tail.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(cut_short)?;
        decompress_snappy_block(block, limit, out)?;
        rest = tail;
    }
    Ok(())
}

fn decompress_snappy_block(block: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), Failure> {
    let length = snap::raw::decompress_len(block).map_err(damaged)?;
    if length > block.len().saturating_mul(SNAPPY_MAX_RATIO) {
        return Err(damaged("a block claims more bytes than it can hold"));
    }
    let start = out.len();
    if length > limit - start {
        return Err(Failure::OverLimit);
    }
    out.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(damaged)?;
    Ok(())
}

/// Accepts only what Java's reader does, since a stored batch must suit every consumer.
fn decompress_lz4(input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), Failure> {
    let flags =
        input.strip_prefix(LZ4_MAGIC).and_then(<[u8]>::first).ok_or_else(|| damaged("no LZ4 frame"))?;
    if flags & LZ4_INDEPENDENT_BLOCKS == 0 {
        return Err(damaged("blocks must be independent, not linked"));
    }
    let mut source = NoEarlyEnd(input);
    read_capped(FrameDecoder::new(&mut source), limit, out)?;
    if source.0.is_empty() { Ok(()) } else { Err(damaged("bytes follow the frame")) }
}

/// The LZ4 decoder takes the end of its input for the end of the frame. This makes it an error.
struct NoEarlyEnd<'a>(&'a [u8]);

impl Read for NoEarlyEnd<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() && !buffer.is_empty() {
            return Err(io::Error::other("the frame is cut short"));
        }
        self.0.read(buffer)
    }
}

fn decompress_zstd(input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), Failure> {
    let mut decoder = zstd::stream::read::Decoder::with_buffer(input).map_err(damaged)?;
    // The decoder allocates the window that the frame names. Levels up to 19 stay within 8 MiB.
    decoder.window_log_max((limit.max(1).ilog2() + 1).clamp(23, 27)).map_err(damaged)?;
    read_capped(decoder, limit, out)
}
