//! The segmented, memory-mapped log of Logmill.
