//! Runs one example's story in the test driver, and prints what the job made of it.

use std::process::ExitCode;

use logmill_examples::{fraud, orders, sensors};

fn main() -> ExitCode {
    let told = match std::env::args().nth(1).as_deref() {
        Some("fraud") => fraud::story(),
        Some("orders") => orders::story(),
        Some("sensors") => sensors::story(),
        _ => Err("name an example: fraud, orders or sensors".into()),
    };
    match told {
        Ok(lines) => {
            println!("{}", lines.join("\n"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
