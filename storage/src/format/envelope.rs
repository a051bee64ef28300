//! The wrapping of every small structure: magic, version, length, body, checksum.
//!
//! The wrapping itself never changes. So the checksum can be tested before the version, which tells
//! a flipped bit from a newer release.

use std::path::Path;

use super::{u32_at, u64_at};
use crate::error::{IoContext, Result, StorageError};
use crate::fs::{self, Fs};

/// The bytes added to a body, given a magic of four.
pub(crate) const OVERHEAD: usize = 4 + 4 + 8 + 4;

pub(crate) fn wrap(magic: &[u8], version: u32, body: &[u8]) -> Vec<u8> {
    let mut bytes = [magic, &version.to_le_bytes(), &(body.len() as u64).to_le_bytes(), body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The body of the envelope with which `bytes` starts.
pub(crate) fn unwrap<'a>(path: &Path, magic: &[u8], version: u32, bytes: &'a [u8]) -> Result<&'a [u8]> {
    let start = magic.len() + 12;
    if bytes.len() < start + 4 || !bytes.starts_with(magic) {
        return Err(StorageError::damaged(path, "its header is missing"));
    }
    let len = u64_at(bytes, magic.len() + 4);
    if len > (bytes.len() - start - 4) as u64 {
        return Err(StorageError::damaged(path, "it is cut short"));
    }
    let end = start + len as usize;
    if crc32fast::hash(&bytes[..end]) != u32_at(bytes, end) {
        return Err(StorageError::damaged(path, "its checksum does not match"));
    }
    match u32_at(bytes, magic.len()) {
        found if found == version => Ok(&bytes[start..end]),
        found => Err(StorageError::UnknownVersion { path: path.to_owned(), found, supported: version }),
    }
}

/// Atomically and durably replaces a small file with `body`, under a magic, a version and a checksum.
pub fn write_small_file(
    fs: &dyn Fs,
    path: &Path,
    magic: impl AsRef<[u8]>,
    version: u32,
    body: &[u8],
) -> Result<(), StorageError> {
    stage(fs, path, &wrap(magic.as_ref(), version, body))?;
    publish(fs, path)
}

/// Reads the body that [`write_small_file`] wrote, or `None` if there is no such file.
pub fn read_small_file(
    fs: &dyn Fs,
    path: &Path,
    magic: impl AsRef<[u8]>,
    version: u32,
) -> Result<Option<Vec<u8>>, StorageError> {
    let Some(bytes) = fs.read(path).if_found("read", path)? else { return Ok(None) };
    Ok(Some(unwrap(path, magic.as_ref(), version, &bytes)?.to_vec()))
}

/// The first half of a replacement. If it fails, the old file certainly stays.
pub(crate) fn stage(fs: &dyn Fs, path: &Path, contents: &[u8]) -> Result<()> {
    let temporary = fs::temporary_name(path);
    fs::write_new(fs, &temporary, contents)?.sync().at("sync", &temporary)
}

/// The second half. If it fails, either file may be found after a crash.
pub(crate) fn publish(fs: &dyn Fs, path: &Path) -> Result<()> {
    fs.rename(&fs::temporary_name(path), path).at("replace", path)?;
    fs::sync_dir(fs, fs::parent(path))
}
