//! Stream and table jobs for Logmill.

mod codec;
mod row;
pub mod runtime;
mod window;

pub use window::{Window, Windowed};
