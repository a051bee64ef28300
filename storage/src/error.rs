//! The crate's one error type.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

/// Why a storage operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    /// Data that was durable is now missing or wrong. The files are left as they were found.
    #[error("{} is damaged: {cause}; this copy must be rebuilt from a replica or a backup", path.display())]
    Damaged {
        /// The damaged file.
        path: PathBuf,
        /// What is wrong, and where.
        cause: String,
    },
    /// Mapped pages could not be brought into memory. The disk may be bad, or only out of reach for now.
    #[error("the disk cannot read bytes {} to {} of {}; check it", bytes.start, bytes.end, path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// A range that holds those pages.
        bytes: Range<usize>,
    },
    /// Another release wrote the file. It is left as it was found.
    #[error(
        "{} has format version {found}, and this release reads version {supported}; \
         run the release that wrote it",
        path.display()
    )]
    UnknownVersion {
        /// The file.
        path: PathBuf,
        /// The version it carries.
        found: u32,
        /// The version this release reads.
        supported: u32,
    },
    /// The operating system refused an operation.
    #[error("cannot {action} {}: {error}", path.display())]
    Io {
        /// What was attempted, as a verb.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The operating system's reason.
        error: io::Error,
    },
    /// A received snapshot is malformed. The local log is unharmed.
    #[error("the snapshot is refused: {0}")]
    BadSnapshot(String),
    /// The call breaks a rule of the interface. Nothing was changed.
    #[error("invalid use of the log: {0}")]
    Invalid(String),
    /// The log was closed, or an earlier write failed and left the disk in an unknown state.
    #[error("the log in {} is closed, or stopped after a failed write; open it again", path.display())]
    Closed {
        /// The log's directory.
        path: PathBuf,
    },
}

impl StorageError {
    /// Whether freeing disk space would help.
    pub fn is_full_disk(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    /// Whether durable data was lost.
    pub fn is_damaged(&self) -> bool {
        matches!(self, Self::Damaged { .. })
    }

    pub(crate) fn damaged(path: &Path, cause: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.into() }
    }

    pub(crate) fn missing(path: &Path) -> Self {
        Self::damaged(path, "the file is missing")
    }

    fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { error, .. } => Some(error.kind()),
            _ => None,
        }
    }
}

/// Names the operation and the path of a failed IO.
pub(crate) trait IoContext<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;

    /// As `at`, where a missing file is an answer and not an error.
    fn if_found(self, action: &'static str, path: &Path) -> Result<Option<T>>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| StorageError::Io { action, path: path.to_owned(), error })
    }

    fn if_found(self, action: &'static str, path: &Path) -> Result<Option<T>> {
        match self {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).at(action, path),
        }
    }
}
