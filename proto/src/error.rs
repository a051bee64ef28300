//! What each error code means for a caller, and how errors travel in a gRPC status.

use std::fmt;

use tonic::{Code, Status};

use crate::v1::{Error, ErrorCode};

const CODE_KEY: &str = "logmill-error-code";

/// A status message travels in an HTTP/2 header, and peers drop the connection over a large one.
const MAX_STATUS_MESSAGE_BYTES: usize = 2000;

impl ErrorCode {
    /// Whether the same request can succeed later.
    pub fn is_retriable(self) -> bool {
        use ErrorCode::*;
        matches!(
            self,
            Unavailable | OutcomeUnknown | NotLeader | Overloaded | NotCoordinator | ConcurrentTransactions
        )
    }

    /// Whether the request may have taken effect despite the error.
    pub fn may_have_happened(self) -> bool {
        matches!(self, Self::Unspecified | Self::Internal | Self::OutcomeUnknown)
    }

    /// Whether the user is known, but lacks a right.
    pub fn is_denied(self) -> bool {
        use ErrorCode::*;
        matches!(self, PermissionDenied | TopicDenied | GroupDenied | TransactionalIdDenied)
    }

    fn grpc_code(self) -> Code {
        use ErrorCode::*;
        match self {
            Unspecified | OutcomeUnknown => Code::Unknown,
            Internal => Code::Internal,
            Storage => Code::DataLoss,
            Unavailable | NotLeader | NotCoordinator | ConcurrentTransactions => Code::Unavailable,
            Overloaded | DiskFull => Code::ResourceExhausted,
            UnknownTopic | UnknownPartition | UnknownNode | UnknownGroup | UnknownJob | UnknownStore
            | UnknownUser => Code::NotFound,
            TopicExists | JobExists | UserExists => Code::AlreadyExists,
            Unauthenticated => Code::Unauthenticated,
            code if code.is_denied() => Code::PermissionDenied,
            OffsetOutOfRange => Code::OutOfRange,
            InvalidArgument | InvalidName | InvalidConfig | InvalidPartitions | InvalidReplicas
            | CorruptBatch | InvalidRecord | RecordTooLarge | InvalidTimestamp => Code::InvalidArgument,
            _ => Code::FailedPrecondition,
        }
    }
}

impl Error {
    /// An error of this kind. The message should name the cause and the next step.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = &error.message[..error.message.floor_char_boundary(MAX_STATUS_MESSAGE_BYTES)];
        let mut status = Status::new(error.code().grpc_code(), message);
        status.metadata_mut().insert(CODE_KEY, error.code.into());
        status
    }
}

impl From<Status> for Error {
    /// A status without our code comes from the transport, which cannot tell whether the node acted,
    /// unless it never connected.
    fn from(status: Status) -> Self {
        let sent = status.metadata().get(CODE_KEY).and_then(|code| code.to_str().ok()?.parse().ok());
        if let Some(code) = sent {
            return Self { code, message: status.message().to_owned() };
        }
        let causes = std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
        let code = match status.code() {
            _ if causes.clone().any(|cause| cause.is::<tonic::ConnectError>()) => ErrorCode::Unavailable,
            Code::InvalidArgument | Code::OutOfRange => ErrorCode::InvalidArgument,
            Code::Unimplemented => ErrorCode::Refused,
            _ => ErrorCode::OutcomeUnknown,
        };
        let message = match causes.last() {
            Some(root) => root.to_string(),
            None if status.message().is_empty() => status.code().description().to_owned(),
            None => status.message().to_owned(),
        };
        Self::new(code, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_a_status() {
        let error = Error::new(ErrorCode::UnknownTopic, "no topic \"é\"");
        let status = Status::from(error.clone());
        assert_eq!(status.code(), Code::NotFound);
        assert_eq!(Error::from(status), error);
    }

    #[test]
    fn a_long_message_is_cut_at_a_character() {
        let status = Status::from(Error::new(ErrorCode::Refused, "€".repeat(1000)));
        assert_eq!(status.message(), "€".repeat(666));
    }

    #[test]
    fn a_broken_transport_leaves_the_outcome_unknown() {
        let code = Error::from(Status::cancelled("stream reset")).code();
        assert!(code.is_retriable() && code.may_have_happened());
    }
}
