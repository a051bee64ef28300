//! What a client reads that is neither protobuf nor a batch, for the fuzzer. Not a stable interface.

use crate::channel::Scram;
use crate::group::wire::{Subscription, decode_assignment, encode_assignment};

/// Whether the bytes are another member's subscription or an assignment. Panics unless they encode to the same again.
pub fn read_group_message(bytes: &[u8]) -> bool {
    let subscription = Subscription::decode(bytes)
        .inspect(|read| assert_eq!(Subscription::decode(&read.encode()).as_ref(), Some(read)));
    let assignment = decode_assignment(bytes)
        .inspect(|read| assert_eq!(decode_assignment(&encode_assignment(read)).as_ref(), Some(read)));
    subscription.is_some() || assignment.is_some()
}

/// Whether the text is a SCRAM challenge to a client whose nonce is `mine`.
pub fn read_challenge(text: &str) -> bool {
    let exchange = Scram::with_nonce("SCRAM-SHA-256", "user", "password", "mine".to_owned());
    exchange.is_ok_and(|exchange| exchange.read_challenge(text).is_some())
}
