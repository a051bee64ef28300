//! A replicated commit log that runs stream jobs.
