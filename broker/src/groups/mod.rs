//! The group coordinator: membership, rebalancing and committed offsets, for native and Kafka clients alike.
//!
//! `machine` holds all the rules, and does no IO. `calls` takes each request to the right machine. Offsets in a
//! transaction are ordinary records that stay pending until the transaction coordinator settles them.

mod calls;
mod machine;
mod member;
mod membership;
mod offsets;
mod parked;
mod pending;
mod positions;
mod records;
#[cfg(feature = "sim")]
pub(crate) mod sim;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    machine::Groups,
    parked::Parked,
    pending::pending_offsets,
    positions::{GroupPositions, group_positions},
};
