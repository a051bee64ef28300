//! What is fuzzed. `cargo test` and the crate in `tests/fuzz` both run these.

mod backups;
mod batches;
mod input;
pub mod kafka;
mod messages;
mod replica;
mod sql;
mod storage;
mod wasm;

/// A parser, and the code that relies on what it lets through.
pub struct Target {
    pub name: &'static str,
    /// Says whether the input was accepted. A panic is a finding.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: &[Target] = &[
    Target { name: "batches", run: batches::run, samples: batches::samples },
    Target { name: "segments", run: storage::open_log, samples: storage::log_files },
    Target { name: "snapshots", run: storage::install_snapshot, samples: storage::snapshots },
    Target { name: "checkpoints", run: replica::recover, samples: replica::checkpoints },
    Target { name: "peer_entries", run: replica::follow, samples: replica::envelopes },
    Target { name: "peer_proposals", run: replica::lead, samples: replica::requests },
    Target { name: "kafka_frames", run: kafka::run, samples: kafka::samples },
    Target { name: "sql", run: sql::run, samples: sql::samples },
    Target { name: "wasm_boundary", run: wasm::run, samples: wasm::samples },
    Target { name: "file_input", run: input::run, samples: input::samples },
    Target { name: "backups", run: backups::run, samples: backups::samples },
    Target { name: "messages", run: messages::run, samples: messages::samples },
];
