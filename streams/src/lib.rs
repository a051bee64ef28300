//! Stream and table jobs for Logmill.
