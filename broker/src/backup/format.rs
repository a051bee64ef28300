//! The bytes of a backup: a header, then items, each after its length. The tags are a stored format.
//!
//! Every checksum covers all that comes before it but the other checksums, so an item that is lost, repeated,
//! moved or taken from another backup is noticed.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use logmill_proto::{MAX_MESSAGE_BYTES, v1::Error};
use prost::Message;

use crate::{
    error::invalid,
    ids::{PartitionId, TopicId},
};

const MAGIC: &[u8; 4] = b"LMBK";
const VERSION: u32 = 1;
const CHECKSUM_BYTES: usize = 4;
/// An item travels between nodes in one message.
const MAX_ITEM_BYTES: usize = MAX_MESSAGE_BYTES - 1024;

/// Why some bytes are not a backup that can be restored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BackupError {
    /// They do not start like a backup.
    #[error("it is not a Logmill backup; give a file that `logmill backup create` wrote")]
    Foreign,
    /// Another release wrote them.
    #[error(
        "it has format version {0}, and this release reads version {VERSION}; run the release that wrote it"
    )]
    UnknownVersion(u32),
    /// They stop before the end of the backup.
    #[error("it is incomplete: it stops after {0} bytes; copy it again, or use another backup")]
    Incomplete(u64),
    /// They have changed since they were written.
    #[error("it is damaged at byte {position}: {cause}; copy it again, or use another backup")]
    Damaged {
        /// Where the damaged item starts.
        position: u64,
        /// What is wrong.
        cause: String,
    },
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum Item {
    #[prost(message, tag = "1")]
    Start(Start),
    /// A topic, a job or an entry of the SQL catalog, as in the controller's log.
    #[prost(message, tag = "2")]
    Record(Record),
    #[prost(bytes = "bytes", tag = "3")]
    Users(Bytes),
    #[prost(message, tag = "4")]
    LogStart(LogStart),
    /// A chunk of the log's snapshot stream.
    #[prost(bytes = "bytes", tag = "5")]
    Chunk(Bytes),
    #[prost(message, tag = "6")]
    LogEnd(()),
    #[prost(message, tag = "7")]
    End(()),
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Start {
    #[prost(int64, tag = "1")]
    pub created_at: i64,
    #[prost(uint64, tag = "2")]
    pub cluster: u64,
    #[prost(string, tag = "3")]
    pub release: String,
    /// The controller's last id. Topics and jobs keep theirs, since logs refer to them.
    #[prost(uint64, tag = "4")]
    pub last_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct LogStart {
    #[prost(uint64, tag = "1")]
    pub topic: u64,
    #[prost(uint32, tag = "2")]
    pub index: u32,
    /// The partition's state after the last entry.
    #[prost(bytes = "bytes", tag = "3")]
    pub checkpoint: Bytes,
}

#[derive(Clone, PartialEq, Message)]
struct AnyItem {
    #[prost(oneof = "Item", tags = "1, 2, 3, 4, 5, 6, 7")]
    item: Option<Item>,
}

impl LogStart {
    pub fn partition(&self) -> PartitionId {
        PartitionId { topic: TopicId(self.topic), index: self.index }
    }
}

impl Item {
    pub fn to_bytes(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(self.encoded_len());
        self.encode(&mut bytes);
        bytes.into()
    }

    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        let item = AnyItem::decode(bytes).ok().and_then(|any| any.item);
        item.ok_or_else(|| invalid("an item is of an unknown kind"))
    }
}

#[derive(Default)]
pub(super) struct Encoder {
    checksum: crc32fast::Hasher,
    output: BytesMut,
}

impl Encoder {
    pub fn new() -> Self {
        let mut encoder = Self::default();
        encoder.put(&[*MAGIC, VERSION.to_le_bytes()].concat());
        encoder
    }

    pub fn push(&mut self, item: &[u8]) {
        self.put(&(item.len() as u32).to_le_bytes());
        self.put(item);
    }

    /// The bytes since the last call.
    pub fn take(&mut self) -> Bytes {
        self.output.split().freeze()
    }

    pub fn pending_bytes(&self) -> usize {
        self.output.len()
    }

    fn put(&mut self, part: &[u8]) {
        self.checksum.update(part);
        self.output.extend_from_slice(part);
        self.output.put_u32_le(self.checksum.clone().finalize());
    }
}

/// Finds the items in bytes that are cut anywhere.
#[derive(Default)]
pub(super) struct Decoder {
    checksum: crc32fast::Hasher,
    input: BytesMut,
    /// How many bytes came before `input`.
    position: u64,
    item_position: u64,
    /// Of the item that comes next, once that is read.
    length: Option<usize>,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// The next item, unless that needs more bytes.
    pub fn next(&mut self) -> Result<Option<Bytes>, BackupError> {
        if self.position == 0 {
            if !self.input.iter().zip(MAGIC).all(|(found, expected)| found == expected) {
                return Err(BackupError::Foreign);
            }
            match self.part(8)?.map(|header| header.slice(4..).get_u32_le()) {
                None => return Ok(None),
                Some(VERSION) => {}
                Some(other) => return Err(BackupError::UnknownVersion(other)),
            }
        }
        if self.length.is_none() {
            self.item_position = self.position;
            self.length = self.part(4)?.map(|mut length| length.get_u32_le() as usize);
        }
        let Some(length) = self.length else { return Ok(None) };
        if length > MAX_ITEM_BYTES {
            return Err(self.damaged("an item is too long"));
        }
        Ok(self.part(length)?.inspect(|_| self.length = None))
    }

    pub fn total_bytes(&self) -> u64 {
        self.position + self.input.len() as u64
    }

    /// Whether the bytes so far end with an item.
    pub fn is_between_items(&self) -> bool {
        self.input.is_empty() && self.length.is_none()
    }

    /// An error about the latest item.
    pub fn damaged(&self, cause: impl Into<String>) -> BackupError {
        BackupError::Damaged { position: self.item_position, cause: cause.into() }
    }

    fn part(&mut self, length: usize) -> Result<Option<Bytes>, BackupError> {
        if self.input.len() < length + CHECKSUM_BYTES {
            return Ok(None);
        }
        let part = self.input.split_to(length).freeze();
        self.position += (length + CHECKSUM_BYTES) as u64;
        self.checksum.update(&part);
        match self.input.get_u32_le() == self.checksum.clone().finalize() {
            true => Ok(Some(part)),
            false => Err(self.damaged("a checksum does not match")),
        }
    }
}
