//! Finds the native job that keeps killing this node.
//!
//! A mapped file says which tasks are taking a step just now, so it still says so after the process has died.
//! A kill from outside can hit a step too. So a task is blamed only if the node died in it twice running
//! with no input committed in between.
//!
//! The file is 256 slots of 32 bytes: a header, the suspects of the last death, and the running steps.

use std::{
    fs::OpenOptions,
    io::{self, Read, Write},
    path::Path,
};

use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::ids::JobId;

const SLOT_BYTES: usize = 32;
const SLOTS: usize = 256;
const FIRST_RUNNING: usize = SLOTS / 2;
/// The magic, and the format's version.
const HEADER: &[u8; 8] = b"LMRN\x01\0\0\0";
const FREE: Slot = [0; SLOT_BYTES];

type Slot = [u8; SLOT_BYTES];

/// Where a task is.
#[derive(Clone, Copy)]
pub struct Whereabouts {
    pub job: JobId,
    pub run: u64,
    pub stage: u32,
    pub partition: u32,
    pub progress: u64,
}

impl Whereabouts {
    fn slot(&self) -> Slot {
        let task = u64::from(self.stage) << 32 | u64::from(self.partition);
        let mut slot = FREE;
        slot.copy_from_slice(
            [self.job.0, self.run, task, self.progress].map(u64::to_le_bytes).as_flattened(),
        );
        slot
    }
}

pub struct Crashes {
    map: Mutex<MmapMut>,
    /// Each with the run in which it was found out.
    pub culprits: Vec<(JobId, u64)>,
}

/// Clears its slot when the step is over.
pub struct Stepping<'a> {
    crashes: &'a Crashes,
    slot: usize,
}

impl Crashes {
    /// Reads what the last process left, and starts afresh.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
        let mut old = Vec::new();
        (&file).take((SLOTS * SLOT_BYTES) as u64).read_to_end(&mut old)?;
        if old.starts_with(&HEADER[..4]) && !old.starts_with(HEADER) {
            return Err(io::Error::other("it has a newer format"));
        }
        // Real blocks, since a write to a hole in a mapping kills the process if the disk is full.
        file.write_all(&vec![0; SLOTS * SLOT_BYTES - old.len()])?;
        // SAFETY: the file is in the locked data directory, and only this map touches it from here on.
        let mut map = unsafe { MmapMut::map_mut(&file)? };
        if !map.starts_with(HEADER) {
            map.fill(0);
            map[..HEADER.len()].copy_from_slice(HEADER);
        }

        let (suspects, running) =
            map.as_chunks_mut::<SLOT_BYTES>().0[1..SLOTS].split_at_mut(FIRST_RUNNING - 1);
        let died_in: Vec<_> = running.iter().copied().filter(|slot| *slot != FREE).collect();
        let culprits = died_in.iter().filter(|slot| suspects.contains(slot)).map(|slot| {
            let numbers = slot.as_chunks().0;
            (JobId(u64::from_le_bytes(numbers[0])), u64::from_le_bytes(numbers[1]))
        });
        let culprits = culprits.collect();
        if !died_in.is_empty() {
            suspects.fill(FREE);
            suspects.iter_mut().zip(died_in).for_each(|(suspect, slot)| *suspect = slot);
        }
        running.fill(FREE);
        Ok(Self { map: Mutex::new(map), culprits })
    }

    /// Notes a step for as long as the result lives.
    pub fn enter(&self, task: Whereabouts) -> Option<Stepping<'_>> {
        let mut map = self.map.lock();
        let slots = map.as_chunks_mut::<SLOT_BYTES>().0;
        let slot = (FIRST_RUNNING..SLOTS).find(|&slot| slots[slot] == FREE)?;
        slots[slot] = task.slot();
        Some(Stepping { crashes: self, slot })
    }
}

impl Drop for Stepping<'_> {
    fn drop(&mut self) {
        self.crashes.map.lock().as_chunks_mut().0[self.slot] = FREE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One life of a node, which ends inside a step at this progress, if any. Gives whom it blamed at its start.
    fn live(path: &Path, dies_at: Option<u64>) -> Vec<(JobId, u64)> {
        let crashes = Crashes::open(path).unwrap();
        let at = |job, progress| Whereabouts { job: JobId(job), run: 3, stage: 0, partition: 1, progress };
        drop(crashes.enter(at(8, 0)));
        std::mem::forget(dies_at.map(|progress| crashes.enter(at(7, progress))));
        crashes.culprits.clone()
    }

    #[test]
    fn only_a_second_death_at_the_same_place_is_blamed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("running");
        assert_eq!(live(&path, Some(10)), []);
        assert_eq!(live(&path, Some(20)), []);
        assert_eq!(live(&path, None), []);
        assert_eq!(live(&path, Some(20)), []);
        assert_eq!(live(&path, None), [(JobId(7), 3)]);
        assert_eq!(live(&path, None), []);
    }
}
