//! One member of a group.

use bytes::Bytes;
use logmill_proto::v1::{Error, ErrorCode, GroupMember, GroupProtocol, JoinGroupRequest};
use prost::Message;

use super::{machine::Ticket, records::StoredMember};
use crate::coordinator::{MINUTE, Millis};

const SESSION_TIMEOUTS: std::ops::RangeInclusive<Millis> = 1000..=30 * MINUTE;
const MAX_PROTOCOLS: usize = 32;
const MAX_METADATA_BYTES: usize = 1 << 20;
const MAX_LABEL_BYTES: usize = 1024;

#[derive(Debug)]
pub(super) struct Member {
    pub stored: StoredMember,
    pub last_heard: Millis,
    /// Its JoinGroup while the group prepares a rebalance, or its SyncGroup while the group completes one.
    pub parked: Option<Ticket>,
}

impl Member {
    /// The member that a request describes, with no id or assignment yet.
    pub fn joining(now: Millis, request: &JoinGroupRequest) -> Result<Self, Error> {
        check_join(request)?;
        let label = |text: &str| text[..text.floor_char_boundary(MAX_LABEL_BYTES)].to_owned();
        // A copy, since a slice would keep the whole request in memory.
        let copy = |protocol: &GroupProtocol| GroupProtocol {
            name: protocol.name.clone(),
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        };
        let stored = StoredMember {
            instance_id: request.instance_id.clone(),
            client_id: label(&request.client_id),
            client_host: label(&request.client_host),
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                0 => request.session_timeout_ms,
                timeout => timeout,
            },
            protocols: request.protocols.iter().map(copy).collect(),
            ..StoredMember::default()
        };
        Ok(Self::from_stored(now, stored))
    }

    pub fn from_stored(now: Millis, stored: StoredMember) -> Self {
        Self { stored, last_heard: now, parked: None }
    }

    pub fn is_static(&self) -> bool {
        !self.stored.instance_id.is_empty()
    }

    /// When its session ends. A parked member cannot send heartbeats, so its session does not.
    pub fn expiry(&self) -> Option<Millis> {
        self.parked.is_none().then(|| self.last_heard + Millis::from(self.stored.session_timeout_ms))
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.stored.protocols.iter().find(|offer| offer.name == protocol).map(|offer| &offer.metadata)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.stored.encoded_len()
    }

    /// Its identity, with its subscription if a protocol is given.
    pub fn describe(&self, protocol: Option<&str>) -> GroupMember {
        GroupMember {
            member_id: self.stored.id.clone(),
            instance_id: self.stored.instance_id.clone(),
            client_id: self.stored.client_id.clone(),
            client_host: self.stored.client_host.clone(),
            metadata: protocol.and_then(|name| self.metadata(name)).cloned().unwrap_or_default(),
            assignment: Bytes::new(),
        }
    }
}

fn check_join(request: &JoinGroupRequest) -> Result<(), Error> {
    if !SESSION_TIMEOUTS.contains(&request.session_timeout_ms.into()) {
        let message = format!(
            "the session timeout is {} ms; give one from 1 second to 30 minutes",
            request.session_timeout_ms
        );
        return Err(Error::new(ErrorCode::InvalidTimeout, message));
    }
    if request.protocol_type.is_empty() || !(1..=MAX_PROTOCOLS).contains(&request.protocols.len()) {
        let message = format!("a member needs a protocol type and 1 to {MAX_PROTOCOLS} protocols");
        return Err(Error::new(ErrorCode::InconsistentGroupProtocol, message));
    }
    let names = request.protocols.iter().map(|protocol| &protocol.name);
    if names.chain([&request.protocol_type, &request.instance_id]).any(|name| name.len() > MAX_LABEL_BYTES) {
        let message =
            format!("instance ids and protocol names and types have at most {MAX_LABEL_BYTES} bytes");
        return Err(Error::new(ErrorCode::InvalidArgument, message));
    }
    if request.protocols.iter().any(|protocol| protocol.metadata.len() > MAX_METADATA_BYTES) {
        let message = "the subscription is over 1 MiB; subscribe to fewer topics";
        return Err(Error::new(ErrorCode::InvalidArgument, message));
    }
    Ok(())
}

/// The topics of a subscription in Kafka's consumer format, of which every version starts the same way.
pub(super) fn subscribed_topics(subscription: &[u8]) -> Option<Vec<&str>> {
    let (_version, rest) = subscription.split_first_chunk::<2>()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    (0..u32::from_be_bytes(*count))
        .map(|_| {
            let (length, tail) = rest.split_first_chunk()?;
            let (topic, tail) = tail.split_at_checked(u16::from_be_bytes(*length).into())?;
            rest = tail;
            str::from_utf8(topic).ok()
        })
        .collect()
}
