//! Writing a batch: records are encoded straight into the buffer that goes on the wire.

use crate::layout::{self, BATCH_HEADER_BYTES, put};
use crate::{Batch, Compression, Headers, ProducerStamp, compression, varint};

/// Builds one [`Batch`]. Offsets count from 0; the broker assigns the real ones.
///
/// The caller bounds the size, with [`len`](Self::len) or [`push_within`](Self::push_within).
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    /// Room for the header, then the records.
    buffer: Vec<u8>,
    count: u32,
    base_timestamp: i64,
    max_timestamp: i64,
    compression: Compression,
    producer: ProducerStamp,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    /// An empty, uncompressed batch from no particular producer.
    pub fn new() -> Self {
        Self::with_capacity(256)
    }

    /// Like [`new`](Self::new), with room for a batch of this many bytes.
    pub fn with_capacity(bytes: usize) -> Self {
        let mut buffer = Vec::with_capacity(bytes.max(BATCH_HEADER_BYTES));
        buffer.resize(BATCH_HEADER_BYTES, 0);
        Self {
            buffer,
            count: 0,
            base_timestamp: -1,
            max_timestamp: -1,
            compression: Compression::None,
            producer: ProducerStamp::NONE,
        }
    }

    /// Compresses the records in [`finish`](Self::finish), unless that would not make them smaller.
    #[must_use]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Marks the batch as that of an idempotent or transactional producer.
    #[must_use]
    pub fn producer(mut self, producer: ProducerStamp) -> Self {
        self.producer = producer;
        self
    }

    /// Appends a record. `headers` is [`Headers::NONE`], a slice of headers or those of another record.
    #[inline]
    pub fn push<'h>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Into<Headers<'h>>,
    ) {
        self.push_within(usize::MAX, timestamp, key, value, headers);
    }

    /// Appends a record unless [`len`](Self::len) would then pass `max_bytes`. Says whether it did.
    #[inline]
    pub fn push_within<'h>(
        &mut self,
        max_bytes: usize,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Into<Headers<'h>>,
    ) -> bool {
        let headers = headers.into();
        let timestamp_delta = if self.count == 0 { 0 } else { timestamp.wrapping_sub(self.base_timestamp) };
        let body = body_size(timestamp_delta, self.count, key, value, headers);
        let size = varint::size(body as i64) + body;
        if self.buffer.len() + size > max_bytes {
            return false;
        }
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        let out = &mut self.buffer;
        out.reserve(size);
        prefetch_ahead(out, size);
        varint::write(out, body as i64);
        out.push(0);
        varint::write(out, timestamp_delta);
        varint::write(out, self.count.into());
        varint::write_bytes(out, key);
        varint::write_bytes(out, value);
        headers.write(out);
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
        true
    }

    /// The size of an uncompressed batch that holds only this record.
    #[inline]
    pub fn size_alone<'h>(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Into<Headers<'h>>,
    ) -> usize {
        let body = body_size(0, 0, key, value, headers.into());
        BATCH_HEADER_BYTES + varint::size(body as i64) + body
    }

    /// The size so far in bytes, header included. The finished batch is never larger.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// Whether no record has been pushed. A broker refuses such a batch.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How many records have been pushed.
    #[inline]
    pub fn record_count(&self) -> u32 {
        self.count
    }

    /// Writes the header, compresses the records and computes the checksum.
    pub fn finish(self) -> Batch {
        self.finish_with_flags(0)
    }

    pub(crate) fn finish_with_flags(mut self, flags: u8) -> Batch {
        let header = &mut self.buffer[..BATCH_HEADER_BYTES];
        put(header, layout::LEADER_EPOCH, (-1i32).to_be_bytes());
        header[layout::MAGIC] = layout::MAGIC_V2;
        header[layout::FLAGS] = flags;
        put(header, layout::LAST_OFFSET_DELTA, self.count.wrapping_sub(1).to_be_bytes());
        put(header, layout::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        put(header, layout::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        put(header, layout::RECORD_COUNT, self.count.to_be_bytes());
        self.producer.write(header);
        compress_and_seal(self.buffer, self.compression)
    }
}

/// A batch's buffer is seldom in the processor's cache, and a caller's next lock would wait for each store to it.
#[inline(always)]
fn prefetch_ahead(buffer: &[u8], size: usize) {
    const AHEAD_BYTES: usize = 1024;
    const CACHE_LINE_BYTES: usize = 64;
    for step in (0..size.min(AHEAD_BYTES)).step_by(CACHE_LINE_BYTES) {
        let _address = buffer.as_ptr_range().end.wrapping_add(AHEAD_BYTES + step);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has SSE, and a prefetch of any address is only a hint.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
        }
    }
}

#[inline(always)]
fn body_size(
    timestamp_delta: i64,
    offset_delta: u32,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: Headers<'_>,
) -> usize {
    1 + varint::size(timestamp_delta)
        + varint::size(offset_delta.into())
        + varint::bytes_size(key)
        + varint::bytes_size(value)
        + headers.encoded_size()
}

/// Finishes a header that is followed by uncompressed records.
pub(crate) fn compress_and_seal(mut batch: Vec<u8>, codec: Compression) -> Batch {
    batch[layout::FLAGS] &= !layout::CODEC_MASK;
    let (header, records) = batch.split_at(BATCH_HEADER_BYTES);
    if codec != Compression::None && !records.is_empty() {
        let mut packed = Vec::with_capacity(BATCH_HEADER_BYTES + records.len() / 2);
        packed.extend_from_slice(header);
        // The uncompressed form is always valid, so a codec's failure need not be the caller's.
        if compression::compress(codec, records, &mut packed).is_ok() && packed.len() < batch.len() {
            packed[layout::FLAGS] |= codec as u8;
            batch = packed;
        }
    }
    Batch::sealed(batch)
}
