//! Measurements of Logmill alone, each on a cluster of its own.

pub mod growth;
pub mod idle;
pub mod large_state;

pub const NAMES: [(&str, &str); 3] = [
    ("idle", "What 3,000 idle partitions cost, and their failover"),
    ("large-state", "The memory that a table of 20 million keys takes, and its failover"),
    ("growth", "Time and resources with ten times the data, keys and partitions"),
];
