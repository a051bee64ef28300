//! The `logmill` command, with the topologies that tests need beside the stock ones.
//!
//! It keeps the system's allocator, which reserves little in advance, so that a cap on memory is tight.

use std::process::ExitCode;

fn main() -> ExitCode {
    logmill_tests::app().run()
}
