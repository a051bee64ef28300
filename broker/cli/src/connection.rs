//! The options that every client command shares.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::Args;
use logmill_client::Client;

use crate::error::{Failure, Result};
use crate::progress;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Nodes to start from
    #[arg(
        long,
        global = true,
        env = "LOGMILL_BROKER",
        value_name = "HOST[:PORT],...",
        default_value = "127.0.0.1:9190"
    )]
    broker: String,
    /// How long to retry through elections and refused connections [default: 30]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
}

impl Connection {
    pub fn to(broker: String, timeout: Duration) -> Self {
        Self { broker, timeout: Some(timeout) }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// For commands that otherwise wait as long as the work takes.
    pub fn explicit_timeout(&self) -> Option<Duration> {
        self.timeout
    }

    pub fn client(&self) -> Result<Client> {
        let mut builder = Client::builder(&self.broker).timeout(self.timeout()).name("logmill");
        if std::io::stderr().is_terminal() {
            let said = AtomicBool::new(false);
            builder = builder.on_retry(move |retry| {
                if retry.elapsed > Duration::from_secs(1) && !said.swap(true, Ordering::Relaxed) {
                    progress::remark(format_args!("{}; retrying", retry.error));
                }
            });
        }
        builder.build().map_err(|error| Failure::usage(format_args!("--broker: {error}")))
    }
}

pub(crate) fn parse_seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    const YEAR: f64 = 365.0 * 86_400.0;
    match text.strip_suffix('s').unwrap_or(text).parse::<f64>() {
        Ok(seconds) if seconds > 0.0 => Ok(Duration::from_secs_f64(seconds.min(YEAR))),
        _ => Err("give a number of seconds above 0, such as 5 or 0.5"),
    }
}
