//! The node of the fault runs. It has the stock command's allocator, since a soak measures its memory.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    logmill_tests::app().run()
}
