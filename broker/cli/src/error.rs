//! How a command fails.

use std::fmt::Display;
use std::process::ExitCode;

use logmill_client::ErrorKind;

use crate::output::tell;

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The command line is wrong, whatever the state of the cluster.
    Usage(String),
    Failed(String),
    /// Whoever read our output has gone, as `head` does.
    ClosedPipe,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    pub fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub fn report(self) -> ExitCode {
        let (message, code) = match self {
            Self::Usage(message) => (message, 2),
            Self::Failed(message) => (message, 1),
            Self::ClosedPipe => return ExitCode::SUCCESS,
        };
        tell(format_args!("error: {message}"));
        ExitCode::from(code)
    }
}

impl From<logmill_client::Error> for Failure {
    fn from(error: logmill_client::Error) -> Self {
        match error.kind() {
            ErrorKind::Usage => Self::usage(error),
            _ if error.may_have_happened() => {
                Self::new(format_args!("{error} (the request may still take effect)"))
            }
            _ => Self::new(error),
        }
    }
}

pub(crate) trait Context<T> {
    /// Fails with `what`, followed by the cause.
    fn context(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Failure::new(format_args!("{what}: {cause}")))
    }
}
