//! The one error type: what failed, whether to retry, and whether it may have happened anyway.

use std::{fmt, sync::Arc, time::Duration};

use logmill_proto::v1::{self, ErrorCode};

/// The result of a client call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The cluster refused the request, or the client did because the cluster would have.
    Refused(ErrorCode),
    /// The client retried until its timeout ran out. The message holds the last failure.
    TimedOut,
    /// A key or value could not be encoded or decoded.
    Serde,
    /// The call or a setting is wrong, such as a commit by a consumer that has no group.
    Usage,
    /// The record's transaction was aborted.
    Aborted,
    /// The runtime that ran the producer or consumer has shut down.
    Closed,
    /// A node or a group member sent something that this client cannot read.
    Protocol,
}

/// A failure, with a message that names the cause and the next step. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    may_have_happened: bool,
}

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cluster's reason, if the kind is [`ErrorKind::Refused`].
    pub fn code(&self) -> Option<ErrorCode> {
        match self.kind {
            ErrorKind::Refused(code) => Some(code),
            _ => None,
        }
    }

    /// Whether the same call can succeed later, unchanged.
    ///
    /// Before repeating a write, see [`may_have_happened`](Self::may_have_happened).
    pub fn is_retriable(&self) -> bool {
        match self.kind {
            ErrorKind::Refused(code) => code.is_retriable() || code == ErrorCode::DiskFull,
            kind => kind == ErrorKind::TimedOut,
        }
    }

    /// Whether the write or change may have taken effect despite the error. If not, it never will.
    pub fn may_have_happened(&self) -> bool {
        self.may_have_happened
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self { kind, message: message.into(), may_have_happened: false }
    }

    pub(crate) fn refused(code: ErrorCode, message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Refused(code), message).uncertain(code.may_have_happened())
    }

    pub(crate) fn usage(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn protocol(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Protocol, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(
            ErrorKind::Closed,
            "the client's tokio runtime has shut down; flush or close before it does",
        )
    }

    pub(crate) fn timed_out(after: Duration, last: impl fmt::Display) -> Self {
        Self::new(ErrorKind::TimedOut, format!("gave up after {after:?}: {last}"))
    }

    pub(crate) fn uncertain(self, may_have_happened: bool) -> Self {
        Self { may_have_happened, ..self }
    }

    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message).into(), ..self }
    }

    pub(crate) fn is(&self, code: ErrorCode) -> bool {
        self.code() == Some(code)
    }

    /// Whether the client retries it by itself, as it does elections and lost connections.
    pub(crate) fn is_transient(&self) -> bool {
        self.code().is_some_and(ErrorCode::is_retriable)
    }

    /// Whether a partition's leader may answer differently once everybody's metadata is current.
    pub(crate) fn is_routing(&self) -> bool {
        use ErrorCode::{Storage, UnknownPartition, UnknownTopic};
        self.is_transient() || matches!(self.code(), Some(UnknownTopic | UnknownPartition | Storage))
    }

    /// Not a `From`, which would tie the public interface to one version of tonic.
    pub(crate) fn from_status(status: tonic::Status) -> Self {
        v1::Error::from(status).into()
    }

    /// Converts the failure of a call, naming the node if the connection was at fault.
    pub(crate) fn from_node(address: &str, status: tonic::Status) -> Self {
        let from_transport = std::error::Error::source(&status).is_some();
        let error = Self::from_status(status);
        match (from_transport, error.may_have_happened) {
            (false, _) => error,
            (true, false) => error.context(format_args!("cannot reach {address}")),
            (true, true) => error.context(format_args!("lost the connection to {address}")),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Self {
        Self::refused(error.code(), error.message)
    }
}

impl From<logmill_record::SerdeError> for Error {
    fn from(error: logmill_record::SerdeError) -> Self {
        Self::new(ErrorKind::Serde, error.to_string())
    }
}

/// The first failure among the items of an answer.
pub(crate) fn first_failure(outcomes: Vec<v1::Outcome>) -> Result<()> {
    outcomes.into_iter().find_map(|outcome| outcome.error).map_or(Ok(()), |error| Err(error.into()))
}
