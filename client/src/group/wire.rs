//! Kafka's consumer protocol: the bytes of subscriptions and assignments.
//!
//! Later versions only append fields, so any version can be read. The bytes come from other
//! members, so no count in them is trusted for an allocation.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};

use super::Partitions;
use crate::TopicPartition;

pub(crate) const PROTOCOL_TYPE: &str = "consumer";
pub(crate) const PROTOCOL: &str = "cooperative-sticky";

/// The first version that carries both the owned partitions and their generation.
const VERSION: i16 = 2;
/// No topic has a longer name, and each partition read gets a copy of it.
const MAX_TOPIC_BYTES: usize = 249;

/// What a member tells the leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Subscription {
    pub topics: BTreeSet<String>,
    pub owned: Partitions,
    /// The generation in which it got `owned`.
    pub generation: i32,
}

impl Subscription {
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        out.put_i16(VERSION);
        out.put_u32(self.topics.len() as u32);
        for topic in &self.topics {
            put_string(&mut out, topic);
        }
        // Java's assignor before 3.4 looks for the generation in the user data.
        out.put_i32(4);
        out.put_i32(self.generation);
        put_partitions(&mut out, &self.owned);
        out.put_i32(self.generation);
        out.into()
    }

    pub fn decode(mut input: &[u8]) -> Option<Self> {
        let input = &mut input;
        let version = input.try_get_i16().ok()?;
        let topics = (0..input.try_get_i32().ok()?).map(|_| get_string(input)).collect::<Option<_>>()?;
        let user_data_length = input.try_get_i32().ok()?.max(0) as usize;
        let user_data = input.split_off(..user_data_length)?;
        let owned = if version >= 1 { get_partitions(input)? } else { Partitions::new() };
        let generation = match version {
            2.. => input.try_get_i32().ok()?,
            _ => user_data.last_chunk().map_or(-1, |generation| i32::from_be_bytes(*generation)),
        };
        Some(Self { topics, owned, generation })
    }
}

pub(crate) fn encode_assignment(partitions: &Partitions) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(VERSION);
    put_partitions(&mut out, partitions);
    out.put_i32(-1);
    out.into()
}

/// A member that the leader left out gets no bytes, which means no partitions.
pub(crate) fn decode_assignment(input: &[u8]) -> Option<Partitions> {
    if input.is_empty() { Some(Partitions::new()) } else { get_partitions(&mut input.get(2..)?) }
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

fn get_string(input: &mut &[u8]) -> Option<String> {
    let length = Some(usize::from(input.try_get_u16().ok()?)).filter(|&length| length <= MAX_TOPIC_BYTES)?;
    String::from_utf8(input.split_off(..length)?.to_vec()).ok()
}

fn put_partitions(out: &mut Vec<u8>, partitions: &Partitions) {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic);
    out.put_u32(topics.clone().count() as u32);
    for of_topic in topics {
        put_string(out, &of_topic[0].topic);
        out.put_u32(of_topic.len() as u32);
        for name in of_topic {
            out.put_u32(name.partition);
        }
    }
}

fn get_partitions(input: &mut &[u8]) -> Option<Partitions> {
    let mut partitions = Partitions::new();
    for _ in 0..input.try_get_i32().ok()? {
        let topic = get_string(input)?;
        for _ in 0..input.try_get_i32().ok()? {
            partitions.insert(TopicPartition::new(&topic, input.try_get_u32().ok()?));
        }
    }
    Some(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owned() -> Partitions {
        [TopicPartition::new("t", 1), TopicPartition::new("t", 3)].into()
    }

    const TOPICS: &[u8] = b"\0\0\0\x01\0\x01t";
    const OWNED: &[u8] = b"\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\x01\0\0\0\x03";
    const NULL: &[u8] = b"\xff\xff\xff\xff";

    #[test]
    fn a_subscription_has_kafkas_layout() {
        let subscription = Subscription { topics: ["t".into()].into(), owned: owned(), generation: 7 };
        let bytes = [b"\0\x02", TOPICS, b"\0\0\0\x04\0\0\0\x07", OWNED, b"\0\0\0\x07"].concat();
        assert_eq!(subscription.encode(), bytes);
        assert_eq!(Subscription::decode(&bytes), Some(subscription));
        for length in 0..bytes.len() {
            assert_eq!(Subscription::decode(&bytes[..length]), None);
        }
    }

    #[test]
    fn older_and_newer_subscriptions_are_read() {
        let read =
            |parts: &[&[u8]]| Subscription::decode(&parts.concat()).map(|read| (read.owned, read.generation));
        assert_eq!(read(&[b"\0\0", TOPICS, NULL]), Some((Partitions::new(), -1)));
        assert_eq!(read(&[b"\0\x01", TOPICS, b"\0\0\0\x04\0\0\0\x05", OWNED]), Some((owned(), 5)));
        assert_eq!(read(&[b"\0\x03", TOPICS, NULL, OWNED, b"\0\0\0\x09", b"\0\x04rack"]), Some((owned(), 9)));
    }

    #[test]
    fn an_assignment_has_kafkas_layout() {
        let bytes = [b"\0\x02", OWNED, NULL].concat();
        assert_eq!(encode_assignment(&owned()), bytes);
        assert_eq!(decode_assignment(&bytes), Some(owned()));
        assert_eq!(decode_assignment(b""), Some(Partitions::new()));
        assert_eq!(decode_assignment(b"\0\0\x7f\xff\xff\xff"), None);
    }
}
