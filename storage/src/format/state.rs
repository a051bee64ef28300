//! The state file: the hard state and the synced mark, in two copies that are overwritten in place.
//! So a vote needs no free space and no directory sync.
//!
//! The first copy is written and synced before the second. Both then hold the same, so losing either
//! loses nothing. With alternating slots, one flipped bit would silently bring back an older vote.
//!
//! | First copy | Second copy | Meaning                             | Used    |
//! |------------|-------------|-------------------------------------|---------|
//! | good       | anything    | The second may be older, or torn    | first   |
//! | bad        | good        | A write that never finished, or rot | second  |
//! | bad        | bad         | Damage                              | neither |

use std::io::IoSlice;
use std::path::Path;

use super::{VERSION, envelope, u64_at};
use crate::entry::HardState;
use crate::error::{IoContext, Result, StorageError};
use crate::fs::Fs;

pub(crate) const FILE_NAME: &str = "state";
const MAGIC: &[u8] = b"LMST";
const BODY_BYTES: usize = 40;
/// The copies lie in different disk blocks.
const SECOND_COPY: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State {
    pub hard: HardState,
    /// The segment that `synced_index` speaks of. A truncation starts a new one, which voids the mark.
    pub synced_segment: u64,
    pub synced_index: u64,
}

/// The order in which to overwrite the copies. The only good one must go last.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    Usual,
    SecondIsBad,
}

impl State {
    fn encode(&self) -> Vec<u8> {
        let fields =
            [self.hard.term, self.hard.vote, self.hard.commit, self.synced_segment, self.synced_index];
        envelope::wrap(MAGIC, VERSION, fields.map(u64::to_le_bytes).as_flattened())
    }

    fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let body = envelope::unwrap(path, MAGIC, VERSION, bytes)?;
        if body.len() != BODY_BYTES {
            return Err(StorageError::damaged(path, "it has the wrong length"));
        }
        let hard = HardState { term: u64_at(body, 0), vote: u64_at(body, 8), commit: u64_at(body, 16) };
        Ok(Self { hard, synced_segment: u64_at(body, 24), synced_index: u64_at(body, 32) })
    }

    /// The contents of a new state file.
    pub fn encode_file(&self) -> Vec<u8> {
        let mut file = self.encode();
        file.resize(SECOND_COPY, 0);
        file.extend(self.encode());
        file
    }

    pub fn load(fs: &dyn Fs, dir: &Path) -> Result<(Self, Order)> {
        let path = dir.join(FILE_NAME);
        let file = fs.read(&path).if_found("read", &path)?.ok_or_else(|| StorageError::missing(&path))?;
        let second = file.get(SECOND_COPY..).unwrap_or_default();
        match (Self::decode(&path, &file), Self::decode(&path, second)) {
            (Err(error), _) | (_, Err(error)) if !error.is_damaged() => Err(error),
            (Ok(state), Err(_)) => Ok((state, Order::SecondIsBad)),
            (Ok(state), Ok(_)) | (Err(_), Ok(state)) => Ok((state, Order::Usual)),
            (Err(error), Err(_)) => Err(error),
        }
    }

    pub fn save(&self, fs: &dyn Fs, dir: &Path, order: Order) -> Result<()> {
        let path = dir.join(FILE_NAME);
        let file = fs.open(&path).at("open", &path)?;
        let bytes = self.encode();
        let positions = match order {
            Order::Usual => [0, SECOND_COPY],
            Order::SecondIsBad => [SECOND_COPY, 0],
        };
        for position in positions {
            file.write_at(position as u64, &mut [IoSlice::new(&bytes)]).at("write", &path)?;
            file.sync().at("sync", &path)?;
        }
        Ok(())
    }
}
