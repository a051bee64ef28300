use crate::Compression;

/// Why some bytes are not an acceptable batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The bytes end before the batch does.
    #[error("the batch needs {needed} bytes but only {available} are there")]
    Truncated {
        /// The size that the format or the batch's header asks for.
        needed: usize,
        /// The size of the input.
        available: usize,
    },
    /// The batch is in an older or unknown format.
    #[error("record format version {0} is not supported; use a client that writes version 2")]
    UnsupportedVersion(u8),
    /// The bytes changed after the batch was built.
    #[error("the batch's checksum is {stored:#010x} but its bytes give {computed:#010x}; send it again")]
    Checksum {
        /// The checksum in the header.
        stored: u32,
        /// The checksum of the bytes.
        computed: u32,
    },
    /// The header or a record cannot be parsed.
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
    /// The batch parses, but a producer may not send it.
    #[error("the batch is not valid: {0}")]
    Invalid(&'static str),
    /// The batch is over the size limit.
    #[error("the batch has {size} bytes and the limit is {limit}; send less or raise the topic's limit")]
    TooLarge {
        /// The size of the batch as sent.
        size: usize,
        /// The largest size allowed.
        limit: usize,
    },
    /// The records are over the size limit once decompressed.
    #[error("the batch decompresses to more than {limit} bytes; send smaller batches")]
    DecompressedTooLarge {
        /// The largest size allowed.
        limit: usize,
    },
    /// The compressed records are damaged.
    #[error("cannot decompress the batch as {codec}: {reason}")]
    Decompression {
        /// The codec that the header names.
        codec: Compression,
        /// What the codec reported.
        reason: String,
    },
    /// A record has no key although [`Limits::keys_required`](crate::Limits) is set.
    #[error("record {index} of the batch has no key, and a compacted topic needs one on every record")]
    MissingKey {
        /// The record's place in the batch, from 0.
        index: u32,
    },
}

impl BatchError {
    /// Whether the bytes are damaged (Kafka's `CORRUPT_MESSAGE`), rather than against a rule.
    pub fn is_corrupt(&self) -> bool {
        matches!(
            self,
            Self::Truncated { .. } | Self::Checksum { .. } | Self::Malformed(_) | Self::Decompression { .. }
        )
    }

    /// Whether a size limit was passed (Kafka's `MESSAGE_TOO_LARGE`).
    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::TooLarge { .. } | Self::DecompressedTooLarge { .. })
    }
}
