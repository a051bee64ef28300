//! A node's settings for logins.

use std::{fmt, ops::RangeInclusive};

use logmill_proto::v1::Error;

use crate::{NodeError, error::invalid};

pub(super) const PASSWORD_BYTES: RangeInclusive<usize> = 8..=256;

/// A node's settings for logins. Whatever they say, it asks for a login once its cluster has a user.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AccessConfig {
    /// With this the node never serves a caller without a login, and it founds the administrator `admin`
    /// if the cluster has no user.
    pub admin_password: Option<Password>,
    /// Whether to make `admin` an administrator with that password even if the cluster has users.
    pub reset_admin_password: bool,
}

impl AccessConfig {
    /// Whether the node asks for a login from its start.
    pub fn requires_login(&self) -> bool {
        self.admin_password.is_some()
    }

    pub(super) fn check(&self) -> Result<(), NodeError> {
        if self.reset_admin_password && self.admin_password.is_none() {
            let message = "--reset-admin-password needs the new password; add --admin-password-file";
            return Err(NodeError::Config(message.to_owned()));
        }
        Ok(())
    }
}

/// A password that a user can be given. `Debug` does not show it.
#[derive(Clone)]
pub struct Password(String);

impl Password {
    /// Refuses one that is too short or too long, or that some way of logging in could not carry.
    pub fn new(text: impl Into<String>) -> Result<Self, Error> {
        let (text, (least, most)) = (text.into(), PASSWORD_BYTES.into_inner());
        if !PASSWORD_BYTES.contains(&text.len()) {
            let problem = if text.len() < least { "short" } else { "long" };
            return Err(invalid(format!("the password is too {problem}; use {least} to {most} bytes")));
        }
        if text.contains(char::is_control) {
            return Err(invalid("the password has a line break or another control character; remove it"));
        }
        Ok(Self(text))
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Password(..)")
    }
}
