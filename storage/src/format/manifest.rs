//! The manifest: the list of segments that make up a log, with its terms and its checkpoint.
//!
//! It is the only authority. A segment file that it does not list is garbage, and so are the bytes
//! past a sealed segment's listed length. Every change of shape (roll, truncate, trim, compact,
//! install) is therefore one atomic replacement of this file.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes, TryGetError};

use super::{VERSION, envelope};
use crate::entry::Checkpoint;
use crate::error::{Result, StorageError};
use crate::fs::Fs;
use crate::segment::{self, Summary};
use crate::terms::Terms;

pub(crate) const FILE_NAME: &str = "manifest";
const MAGIC: &[u8] = b"LMMF";

#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    pub checkpoint: Checkpoint,
    /// From the base through the sealed segments.
    pub terms: Terms,
    pub last_dropped_tombstone: Option<i64>,
    /// Never empty. The last one is active: it is listed as empty, and recovery finds its end.
    pub segments: Vec<Summary>,
}

impl Manifest {
    pub fn encode_file(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_u64_le(self.checkpoint.index);
        body.put_u64_le(self.checkpoint.term);
        body.put_i64_le(self.last_dropped_tombstone.unwrap_or(-1));
        body.put_u64_le(self.terms.runs().len() as u64);
        for &(index, term) in self.terms.runs() {
            body.put_u64_le(index);
            body.put_u64_le(term);
        }
        body.put_u64_le(self.segments.len() as u64);
        for segment in &self.segments {
            encode_summary(segment, &mut body);
        }
        body.put_slice(&self.checkpoint.data);
        envelope::wrap(MAGIC, VERSION, &body)
    }

    pub fn load(fs: &dyn Fs, dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let body = envelope::read_small_file(fs, &path, MAGIC, VERSION)?;
        match Self::decode(&body.ok_or_else(|| StorageError::missing(&path))?) {
            Ok(Some(manifest)) if manifest.is_consistent() => Ok(manifest),
            _ => Err(StorageError::damaged(&path, "its contents make no sense")),
        }
    }

    fn decode(mut body: &[u8]) -> Result<Option<Self>, TryGetError> {
        let (index, term) = (body.try_get_u64_le()?, body.try_get_u64_le()?);
        let last_dropped_tombstone = Some(body.try_get_i64_le()?).filter(|&offset| offset >= 0);
        let mut runs = Vec::new();
        for _ in 0..body.try_get_u64_le()? {
            runs.push((body.try_get_u64_le()?, body.try_get_u64_le()?));
        }
        let mut segments = Vec::new();
        for _ in 0..body.try_get_u64_le()? {
            segments.push(decode_summary(&mut body)?);
        }
        let checkpoint = Checkpoint { index, term, data: Bytes::copy_from_slice(body) };
        Ok(Terms::from_runs(runs).map(|terms| Self { checkpoint, terms, last_dropped_tombstone, segments }))
    }

    /// The segments join up, and the compacted ones come first and end at the base.
    pub fn is_consistent(&self) -> bool {
        let base = self.terms.base_index();
        let joined =
            |a: &Summary, b: &Summary| a.next_index == b.first_index && a.next_offset == b.base_offset;
        let sound = |segment: &Summary| {
            segment.bytes >= segment::HEADER_BYTES
                && (1..=segment.next_index).contains(&segment.first_index)
                && segment.compacted == (segment.first_index <= base)
        };
        let first_whole = self.segments.iter().find(|segment| !segment.compacted);
        self.segments.is_sorted_by(joined)
            && self.segments.iter().all(sound)
            && first_whole.is_some_and(|segment| segment.first_index - 1 == base)
            && self.checkpoint.index >= base
    }
}

fn encode_summary(segment: &Summary, body: &mut Vec<u8>) {
    body.put_u64_le(segment.id);
    body.put_u64_le(segment.first_index);
    body.put_u64_le(segment.next_index);
    body.put_i64_le(segment.base_offset);
    body.put_i64_le(segment.next_offset);
    body.put_u64_le(segment.bytes);
    body.put_i64_le(segment.first_append_time);
    body.put_i64_le(segment.last_append_time);
    body.put_i64_le(segment.max_timestamp);
    body.put_u64_le(segment.tombstones);
    body.put_i64_le(segment.tombstones_cleaned_at);
    body.put_u8(u8::from(segment.compacted));
}

fn decode_summary(body: &mut &[u8]) -> Result<Summary, TryGetError> {
    Ok(Summary {
        id: body.try_get_u64_le()?,
        first_index: body.try_get_u64_le()?,
        next_index: body.try_get_u64_le()?,
        base_offset: body.try_get_i64_le()?,
        next_offset: body.try_get_i64_le()?,
        bytes: body.try_get_u64_le()?,
        first_append_time: body.try_get_i64_le()?,
        last_append_time: body.try_get_i64_le()?,
        max_timestamp: body.try_get_i64_le()?,
        tombstones: body.try_get_u64_le()?,
        tombstones_cleaned_at: body.try_get_i64_le()?,
        compacted: body.try_get_u8()? != 0,
    })
}
