//! The records of the groups' topic, as docs/formats.md describes them.

use bytes::Bytes;
use logmill_proto::v1::GroupProtocol;
use prost::Message;

/// A group's generation and members.
pub(super) const MEMBERSHIP: u32 = 1;
/// A committed offset.
pub(super) const OFFSET: u32 = 2;
/// An offset of an open transaction.
pub(super) const PENDING_OFFSET: u32 = 3;

#[derive(Clone, Message)]
pub(super) struct Key {
    #[prost(uint32, tag = 1)]
    pub kind: u32,
    #[prost(string, tag = 2)]
    pub group: String,
    #[prost(string, tag = 3)]
    pub topic: String,
    #[prost(uint32, tag = 4)]
    pub partition: u32,
    #[prost(int64, tag = 5)]
    pub producer_id: i64,
}

impl Key {
    pub fn membership(group: &str) -> Self {
        Self { kind: MEMBERSHIP, group: group.to_owned(), ..Self::default() }
    }

    pub fn offset(group: &str, (topic, partition): &(String, u32)) -> Self {
        Self { kind: OFFSET, topic: topic.clone(), partition: *partition, ..Self::membership(group) }
    }

    pub fn pending_offset(group: &str, place: &(String, u32), producer_id: i64) -> Self {
        Self { kind: PENDING_OFFSET, producer_id, ..Self::offset(group, place) }
    }
}

#[derive(Clone, Message)]
pub(super) struct StoredMembership {
    /// A `GroupState`.
    #[prost(int32, tag = 1)]
    pub state: i32,
    #[prost(int32, tag = 2)]
    pub generation: i32,
    #[prost(string, tag = 3)]
    pub protocol_type: String,
    #[prost(string, tag = 4)]
    pub protocol: String,
    #[prost(string, tag = 5)]
    pub leader: String,
    #[prost(message, repeated, tag = 6)]
    pub members: Vec<StoredMember>,
    #[prost(int64, tag = 7)]
    pub empty_since: i64,
}

#[derive(Clone, Message)]
pub(super) struct StoredMember {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, tag = 2)]
    pub instance_id: String,
    #[prost(string, tag = 3)]
    pub client_id: String,
    #[prost(string, tag = 4)]
    pub client_host: String,
    #[prost(uint32, tag = 5)]
    pub session_timeout_ms: u32,
    #[prost(uint32, tag = 6)]
    pub rebalance_timeout_ms: u32,
    #[prost(message, repeated, tag = 7)]
    pub protocols: Vec<GroupProtocol>,
    #[prost(bytes = "bytes", tag = 8)]
    pub assignment: Bytes,
}

#[derive(Clone, Message)]
pub(super) struct StoredOffset {
    #[prost(int64, tag = 1)]
    pub offset: i64,
    #[prost(int32, optional, tag = 2)]
    pub leader_epoch: Option<i32>,
    #[prost(string, tag = 3)]
    pub metadata: String,
    /// The offset does not count for a later topic of the same name.
    #[prost(uint64, tag = 4)]
    pub topic_id: u64,
    #[prost(int64, tag = 5)]
    pub commit_time: i64,
    /// Rises with each commit for the partition, so that the last one sent wins, whenever its transaction ends.
    #[prost(uint64, tag = 6)]
    pub order: u64,
    /// Which of its producer's transactions a pending offset belongs to.
    #[prost(uint64, tag = 7)]
    pub serial: u64,
}
