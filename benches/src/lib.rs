//! Benchmarks of Logmill.
