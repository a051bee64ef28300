//! The node's log, on stderr.

use std::io;

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct LogSettings {
    /// The least severe messages to log on stderr: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", help_heading = "Process")]
    log_level: Level,
    /// How each message is written
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t = Format::Text, help_heading = "Process")]
    log_format: Format,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Text,
    Json,
}

/// Libraries such as the HTTP/2 stack and the state store are heard only from `warn` up.
pub(crate) fn start(settings: &LogSettings) {
    let level = settings.log_level;
    let libraries = ["h2", "hyper", "hyper_util", "tonic", "tower", "axum", "rustls", "fjall", "lsm_tree"];
    let filter =
        Targets::new().with_default(level).with_targets(libraries.map(|name| (name, level.min(Level::WARN))));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match settings.log_format {
        Format::Text => lines.with_target(false).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // This fails only in a binary that has set up logging of its own, which then stays.
    let is_ours = tracing_subscriber::registry().with(lines).with(filter).try_init().is_ok();
    if is_ours && settings.log_format == Format::Json {
        // A job's code can panic without ending the node, and the usual report would break the log's format.
        std::panic::set_hook(Box::new(|panic| match std::backtrace::Backtrace::capture() {
            trace if trace.status() == std::backtrace::BacktraceStatus::Captured => {
                tracing::error!(backtrace = %trace, "{panic}")
            }
            _ => tracing::error!("{panic}"),
        }));
    }
}
