//! The peer protocol's bytes, for the fuzzer.

use bytes::Bytes;
use prost::Message as _;

use super::{proto, wire};
use crate::replica::{Message, Proposal};

/// An envelope with these messages.
pub fn encode_envelope(messages: Vec<Message>) -> Vec<u8> {
    let messages = messages.into_iter().map(wire::encode_message).collect();
    proto::Envelope { messages, ..Default::default() }.encode_to_vec()
}

/// The messages that a node takes from an envelope.
pub fn decode_envelope(bytes: Bytes) -> Vec<Message> {
    let envelope = proto::Envelope::decode(bytes).unwrap_or_default();
    envelope.claims.into_iter().for_each(|claim| drop(wire::decode_claim(claim)));
    envelope.messages.into_iter().filter_map(wire::decode_message).collect()
}

/// A request to propose this, if it is of a kind that travels.
pub fn encode_proposal(proposal: Proposal) -> Option<Vec<u8>> {
    let proposal = Some(wire::encode_proposal(proposal).ok()?);
    Some(proto::ProposeRequest { partition: None, proposal }.encode_to_vec())
}

/// The proposal that a node takes from a request.
pub fn decode_proposal(bytes: Bytes) -> Option<Proposal> {
    wire::decode_proposal(proto::ProposeRequest::decode(bytes).ok()?.proposal?).ok()
}
