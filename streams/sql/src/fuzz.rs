//! The decoders of what SQL jobs store, for the fuzzer. Not a stable interface.

use logmill_streams::fuzz::decodes;

use crate::{aggregate::Group, codec::binary::Row, ranking::Ranked};

/// Whether the bytes are a row, a group's aggregates or a ranking.
pub fn read_state(bytes: &[u8]) -> bool {
    decodes::<Row>(bytes) | decodes::<Group>(bytes) | decodes::<Ranked>(bytes)
}
