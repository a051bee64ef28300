//! How the mirror secures its connections to Kafka: TLS, and a SASL login.

use std::path::PathBuf;

use clap::Args;
use logmill_client::handshakes::Tls;

use crate::connection::secret;
use crate::error::{Failure, Result};

pub(super) const PLAIN: &str = "PLAIN";

#[derive(Args, Debug)]
#[command(next_help_heading = "Connection to Kafka")]
pub(crate) struct SecurityFlags {
    /// Connect to Kafka with TLS, and trust the system's certificate authorities
    #[arg(long)]
    from_tls: bool,
    /// Connect to Kafka with TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    from_tls_ca: Option<PathBuf>,
    /// Log in to Kafka as this user, with the password in --from-password-file or LOGMILL_FROM_PASSWORD
    #[arg(long, value_name = "NAME")]
    from_user: Option<String>,
    /// A file with the password of --from-user
    #[arg(long, value_name = "FILE", requires = "from_user")]
    from_password_file: Option<PathBuf>,
    /// The SASL mechanism
    #[arg(
        long,
        value_name = "NAME",
        requires = "from_user",
        default_value = "SCRAM-SHA-256",
        ignore_case = true
    )]
    #[arg(value_parser = ["SCRAM-SHA-256", "SCRAM-SHA-512", PLAIN])]
    from_mechanism: String,
}

/// It holds a password, so it has no `Debug`.
#[derive(Clone)]
pub(crate) struct Security {
    pub(super) tls: Option<Tls>,
    pub(super) sasl: Option<Sasl>,
}

#[derive(Clone)]
pub(super) struct Sasl {
    pub mechanism: String,
    pub user: String,
    pub password: String,
}

impl SecurityFlags {
    pub fn load(&self) -> Result<Security> {
        let wants_tls = self.from_tls || self.from_tls_ca.is_some();
        let tls = wants_tls.then(|| Tls::trusting(self.from_tls_ca.as_deref(), &[])).transpose()?;
        let Some(user) = self.from_user.clone() else { return Ok(Security { tls, sasl: None }) };
        let password =
            secret(self.from_password_file.as_deref(), "LOGMILL_FROM_PASSWORD")?.ok_or_else(|| {
                Failure::usage(
                    "--from-user needs a password; give --from-password-file, or set LOGMILL_FROM_PASSWORD",
                )
            })?;
        Ok(Security {
            tls,
            sasl: Some(Sasl { mechanism: self.from_mechanism.to_uppercase(), user, password }),
        })
    }
}
