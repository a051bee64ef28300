//! The options that every client command shares.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{ArgMatches, Args, parser::ValueSource};
use logmill_client::{Client, ClientBuilder};

use crate::error::{Context, Failure, Result};
use crate::progress;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SECRET_BYTES: u64 = 64 << 10;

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
    #[command(flatten)]
    security: Security,
}

/// No secret is a flag's value, since other users of the machine can read those.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Connection")]
struct Security {
    /// Connect with TLS, and trust the system's certificate authorities
    #[arg(long, global = true, env = "LOGMILL_TLS", value_parser = clap::builder::BoolishValueParser::new())]
    tls: bool,
    /// Connect with TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, env = "LOGMILL_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Log in as this user, with the password in --password-file or LOGMILL_PASSWORD
    #[arg(id = "login_user", long = "user", global = true, env = "LOGMILL_USER", value_name = "NAME")]
    user: Option<String>,
    /// A file with the password of --user
    #[arg(id = "login_password_file", long = "password-file", global = true, value_name = "FILE")]
    #[arg(env = "LOGMILL_PASSWORD_FILE")]
    password_file: Option<PathBuf>,
    /// A file with the token of an earlier login, to use in place of --user
    #[arg(long, global = true, env = "LOGMILL_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Security {
    fn apply(&self, mut builder: ClientBuilder) -> Result<ClientBuilder> {
        builder = match &self.tls_ca {
            Some(path) => builder.tls_ca_file(path),
            None if self.tls => builder.tls(),
            None => builder,
        };
        match (&self.user, &self.token_file) {
            (Some(_), Some(_)) => {
                Err(Failure::usage("--user and --token-file both log in; give only one of them"))
            }
            (Some(user), None) => {
                let password = secret(self.password_file.as_deref(), "LOGMILL_PASSWORD")?;
                let missing = "--user needs a password; give --password-file, or set LOGMILL_PASSWORD";
                Ok(builder.login(user, password.ok_or_else(|| Failure::usage(missing))?))
            }
            (None, Some(path)) => Ok(builder.token(read_secret(path)?)),
            (None, None) if self.password_file.is_some() => {
                Err(Failure::usage("--password-file needs --user; say whose password it is"))
            }
            (None, None) => Ok(builder),
        }
    }
}

/// Every subcommand takes a client's flags. One that starts nodes must not ignore those that sound like protection.
pub(crate) fn check_not_for_nodes(matches: &ArgMatches) -> Result {
    let Some((command @ ("serve" | "dev" | "demo"), matches)) = matches.subcommand() else { return Ok(()) };
    let is_given = |id: &str| matches.value_source(id) == Some(ValueSource::CommandLine);
    if ["tls", "tls_ca", "login_user", "login_password_file", "token_file"].into_iter().any(is_given) {
        return Err(Failure::usage(format_args!(
            "a client's flags for TLS and logins do not protect the nodes of `{command}`; give `serve` --tls-cert, \
             --tls-key and --peer-ca for TLS, and --admin-password-file for logins"
        )));
    }
    Ok(())
}

/// The secret in the file if there is one, and otherwise that in the variable.
pub(crate) fn secret(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    match (file, std::env::var_os(variable).filter(|value| !value.is_empty())) {
        (Some(path), _) => read_secret(path).map(Some),
        (None, value) => (value.map(|value| value.into_string()).transpose())
            .map_err(|_| Failure::usage(format_args!("{variable} is not UTF-8 text"))),
    }
}

/// A file's text, without the line break at its end.
pub(crate) fn read_secret(path: &Path) -> Result<String> {
    let mut text = String::new();
    (std::fs::File::open(path).and_then(|file| file.take(MAX_SECRET_BYTES).read_to_string(&mut text)))
        .context(format_args!("cannot read {}", path.display()))?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err(Failure::usage(format_args!("{} is empty; put the secret in it", path.display()))),
        secret => Ok(secret.to_owned()),
    }
}

impl Connection {
    pub fn to(broker: String, timeout: Duration) -> Self {
        Self { broker, timeout: Some(timeout), security: Security::default() }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// For commands that otherwise wait as long as the work takes.
    pub fn explicit_timeout(&self) -> Option<Duration> {
        self.timeout
    }

    pub fn client(&self) -> Result<Client> {
        // Apart, so that only a bad address is blamed on --broker.
        let plain = Client::builder(&self.broker).timeout(self.timeout()).name("logmill");
        plain.clone().build().map_err(|error| Failure::usage(format_args!("--broker: {error}")))?;
        let mut builder = self.security.apply(plain)?;
        if std::io::stderr().is_terminal() {
            let said = AtomicBool::new(false);
            builder = builder.on_retry(move |retry| {
                if retry.elapsed > Duration::from_secs(1) && !said.swap(true, Ordering::Relaxed) {
                    progress::remark(format_args!("{}; retrying", retry.error));
                }
            });
        }
        builder.build().map_err(Failure::usage)
    }
}

pub(crate) fn parse_seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    const YEAR: f64 = 365.0 * 86_400.0;
    match text.strip_suffix('s').unwrap_or(text).parse::<f64>() {
        Ok(seconds) if seconds > 0.0 => Ok(Duration::from_secs_f64(seconds.min(YEAR))),
        _ => Err("give a number of seconds above 0, such as 5 or 0.5"),
    }
}
