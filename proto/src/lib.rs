//! The gRPC API of Logmill: generated messages, clients and servers, and error codes.
//!
//! Apart from what `logmill-client` and `logmill-streams` re-export, this crate may change in any release.
//!
//! The `.proto` files under `protos/` are the contract. Messages gain fields over time, so build them
//! with `..Default::default()`. Rust programs normally use `logmill-client` instead.

mod codec;
mod error;
#[doc(hidden)]
pub mod pieces;
mod secrets;

pub use codec::{Codec, decode_bounded};

/// Version 1 of the API.
#[allow(missing_docs, clippy::all, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("logmill.v1");
}

/// The encoded descriptors of the `.proto` files, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest gRPC message that a node takes or sends.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
