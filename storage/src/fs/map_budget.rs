//! Keeps the process short of Linux's limit on maps. At the limit itself the allocator and new threads fail too,
//! which ends the process.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The part of the limit that is left to everything but logs.
const SPARE_SHARE: usize = 8;

static TAKEN: AtomicUsize = AtomicUsize::new(0);
/// As last read. It is read again before a map is refused, so raising it needs no restart.
static ALLOWED: AtomicUsize = AtomicUsize::new(0);

/// The right to one map.
#[derive(Debug)]
pub(super) struct MapTicket(());

impl MapTicket {
    pub fn take() -> io::Result<Self> {
        let (taken, ticket) = (TAKEN.fetch_add(1, Relaxed), Self(()));
        if taken >= ALLOWED.load(Relaxed) {
            match std::fs::read_to_string("/proc/sys/vm/max_map_count") {
                Ok(text) => {
                    let limit = text.trim().parse().unwrap_or(usize::MAX);
                    ALLOWED.store(limit - limit / SPARE_SHARE, Relaxed);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => ALLOWED.store(usize::MAX, Relaxed),
                // Such as for want of descriptors. The last reading stands, if there was one.
                Err(_) if ALLOWED.load(Relaxed) == 0 => return Ok(ticket),
                Err(_) => {}
            }
        }
        if taken < ALLOWED.load(Relaxed) { Ok(ticket) } else { Err(out_of_maps()) }
    }
}

impl Drop for MapTicket {
    fn drop(&mut self) {
        TAKEN.fetch_sub(1, Relaxed);
    }
}

pub(super) fn out_of_maps() -> io::Error {
    io::Error::new(
        io::ErrorKind::OutOfMemory,
        "the process is at its limit of maps or of address space; raise vm.max_map_count",
    )
}
