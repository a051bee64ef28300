//! A job's code on the other side of a boundary that only bytes cross, as with WebAssembly.
//!
//! Someone who writes a job needs only [`export_job!`](crate::export_job). The rest is for hosts: a
//! [`Sandbox`] carries messages to a [`Guest`], and [`SandboxedJob`] makes ordinary job code of that.
//!
//! The host calls once per batch of records. The guest gathers its writes and outputs, and sends them when
//! it has to read a store, when they are many, and at the end of the call. The host trusts none of it.

mod exports;
mod guest;
mod host;
mod serve;
#[cfg(test)]
mod tests;
mod wire;

#[doc(hidden)]
#[cfg(target_family = "wasm")]
pub use exports::module;
pub use guest::{Define, Guest};
pub use host::{Sandbox, SandboxedJob, Serve};

/// The version of the messages between host and guest, and of the functions that carry them.
pub const VERSION: u32 = 1;
