//! The `logmill` command, with the topologies that tests need beside the stock ones.

use std::process::ExitCode;

fn main() -> ExitCode {
    logmill_tests::app().run()
}
