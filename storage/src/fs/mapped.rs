//! Where the process's maps of real files are.

use std::collections::BTreeMap;

use memmap2::MmapRaw;
use parking_lot::RwLock;

/// The end of each, by its start.
static MAPS: RwLock<BTreeMap<usize, usize>> = RwLock::new(BTreeMap::new());

/// Whether these bytes are lent from a map of [`OsFs`](super::OsFs). A log never writes other bytes in their place,
/// so their pages may be passed on in place of a copy.
pub fn is_mapped(bytes: &[u8]) -> bool {
    let range = bytes.as_ptr_range();
    MAPS.read().range(..=range.start.addr()).next_back().is_some_and(|(_, end)| range.end.addr() <= *end)
}

/// A map that [`is_mapped`] knows of for as long as it exists.
#[derive(Debug)]
pub(super) struct Listed(MmapRaw);

impl Listed {
    pub fn new(map: MmapRaw) -> Self {
        MAPS.write().insert(map.as_ptr().addr(), map.as_ptr().addr() + map.len());
        Self(map)
    }
}

impl std::ops::Deref for Listed {
    type Target = MmapRaw;

    fn deref(&self) -> &MmapRaw {
        &self.0
    }
}

impl Drop for Listed {
    // This runs before the map goes, and so before its addresses can be given to anything else.
    fn drop(&mut self) {
        MAPS.write().remove(&self.0.as_ptr().addr());
    }
}
