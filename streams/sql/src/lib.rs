//! Compiles SQL to Logmill stream jobs.
