//! A binary of your own: the whole `logmill` command, whose nodes can also run your jobs.
//!
//! ```sh
//! cargo run --example own_binary -- dev
//! logmill topic create payments
//! logmill job submit fraud --native fraud
//! ```

use logmill_examples::{fraud, orders, sensors};

fn main() -> std::process::ExitCode {
    logmill::App::new()
        .topology("fraud", fraud::define)
        .topology("orders", orders::define)
        .topology("sensors", sensors::define)
        .run()
}
