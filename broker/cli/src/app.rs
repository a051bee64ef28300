//! The command as a library.

use std::process::ExitCode;

use crate::commands::Cli;
use crate::error::{Context, Failure, Result};

/// The whole `logmill` command.
#[derive(Default)]
#[must_use]
pub struct App {}

impl App {
    /// The stock command.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs the command that the process's arguments name, on a tokio runtime of its own.
    pub fn run(self) -> ExitCode {
        self.try_run().map_or_else(Failure::report, |()| ExitCode::SUCCESS)
    }

    fn try_run(self) -> Result {
        let cli = Cli::from_arguments(&std::env::args_os().collect::<Vec<_>>())?;
        let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
        let result = runtime.block_on(cli.run(self));
        // A thread may be blocked on stdin for good.
        runtime.shutdown_background();
        result
    }
}
