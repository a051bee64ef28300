//! The settings of `serve` for logins.

use std::path::PathBuf;

use logmill_broker::{NodeConfig, access::Password};

use crate::connection::read_secret;
use crate::error::{Failure, Result};

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct AccessSettings {
    /// Ask every caller for a login. A cluster without users gets the administrator "admin", with this password
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    admin_password_file: Option<PathBuf>,
    /// Give "admin" the password in that file even if the cluster has users. Leave it out again afterwards
    #[arg(long, help_heading = "Security")]
    reset_admin_password: bool,
}

impl AccessSettings {
    pub fn apply(&self, config: &mut NodeConfig) -> Result {
        config.access.reset_admin_password = self.reset_admin_password;
        if let Some(path) = &self.admin_password_file {
            let unfit =
                |error| Failure::usage(format_args!("--admin-password-file {}: {error}", path.display()));
            config.access.admin_password = Some(Password::new(read_secret(path)?).map_err(unfit)?);
        }
        Ok(())
    }
}
