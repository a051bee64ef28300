//! The decoders of what operators store and send each other, for the fuzzer. Not a stable interface.

use crate::operators::joins::foreign_key::Link;
use crate::operators::joins::subscriptions::{Reply, Request};
use crate::operators::{
    aggregator::Average, combiner::Part, pattern::Partials, suppress::Held, table_group::Swap,
};
use crate::runtime::{TaskStatus, task::note::is_note};
use crate::{Serde, Windowed, row};

/// Whether the bytes decode. Panics unless what they decode to survives being stored again.
pub fn decodes<T: Serde>(bytes: &[u8]) -> bool {
    let encoded = |value: T| {
        let mut out = Vec::new();
        value.encode(&mut out).expect("what was decoded can be encoded");
        out
    };
    let Ok(once) = T::decode(Some(bytes)).map(encoded) else { return false };
    assert_eq!(encoded(T::decode(Some(&once)).expect("what was encoded can be decoded")), once);
    true
}

/// Whether any decoder takes the bytes.
pub fn read_state(bytes: &[u8]) -> bool {
    decodes::<Average>(bytes)
        | decodes::<Part<String>>(bytes)
        | decodes::<Link<String, i64>>(bytes)
        | decodes::<Request<String>>(bytes)
        | decodes::<Reply<String>>(bytes)
        | decodes::<Partials<String>>(bytes)
        | decodes::<Held<String>>(bytes)
        | decodes::<Swap<String>>(bytes)
        | decodes::<Windowed<String>>(bytes)
        | row::read_value(bytes).is_ok()
        | row::read_window_key(bytes).is_ok()
        | TaskStatus::read(bytes).is_ok()
        | is_note(bytes)
}
