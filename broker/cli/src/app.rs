//! The command as a library.

use std::process::ExitCode;
use std::time::Duration;

use logmill_streams::{BoxError, JobBuilder, Params, Registry};

use crate::commands::Cli;
use crate::error::{Context, Failure, Result};

/// The whole `logmill` command, with the topologies that its nodes can run.
///
/// ```no_run
/// use logmill::streams::{BoxError, JobBuilder, Params};
///
/// fn shout(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
///     let lines = job.stream::<(), String>(params.require("input")?);
///     lines.map_values(|line| line.to_uppercase()).to("shouts");
///     Ok(())
/// }
///
/// fn main() -> std::process::ExitCode {
///     logmill::App::new().topology("shout", shout).run()
/// }
/// ```
///
/// Every node runs this binary, and `job submit NAME --native shout --param input=lines` starts the job.
#[derive(Clone, Debug)]
#[must_use]
pub struct App {
    topologies: Registry,
}

impl Default for App {
    fn default() -> Self {
        Self { topologies: Registry::stock() }
    }
}

impl App {
    /// The command with the stock topologies: `wordcount`, `sum-by-key` and `copy`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a topology, in place of any other of that name. Every node calls `define`, and must get the same job.
    pub fn topology(
        mut self,
        name: impl Into<String>,
        define: impl Fn(&JobBuilder, &Params) -> std::result::Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.topologies.register(name, define);
        self
    }

    /// Runs the command that the process's arguments name, on a tokio runtime of its own.
    pub fn run(self) -> ExitCode {
        self.try_run().map_or_else(Failure::report, |()| ExitCode::SUCCESS)
    }

    /// Gives a node the means to run every kind of job.
    pub(crate) fn equip(&self, config: &mut logmill_broker::NodeConfig) {
        config.topologies = self.topologies.clone();
        config.sql = Some(std::sync::Arc::new(crate::sql::Engine::default()));
        #[cfg(feature = "wasm")]
        {
            config.wasm = Some(std::sync::Arc::new(logmill_wasm::WasmRuntime::default()));
        }
    }

    fn try_run(self) -> Result {
        let cli = Cli::from_arguments(&std::env::args_os().collect::<Vec<_>>())?;
        let runtime = runtime().context("cannot start threads")?;
        let result = runtime.block_on(cli.run(self));
        // A thread may be blocked on stdin for good.
        runtime.shutdown_background();
        result
    }
}

/// How long a thread for blocking work may be idle. They take turns, so with tokio's 10 s even a light load keeps
/// every thread that a burst has started, and each gathers freed memory in a heap of its own.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(250);

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_keep_alive(IDLE_THREAD_LIFE).build()
}
