//! Tests against running nodes, in one binary so that the suite links once.

mod cli_errors;
mod cli_jobs;
mod cli_nodes;
mod cli_records;
mod cli_support;
mod client_consumer;
mod client_faults;
mod client_producer;
mod client_support;
mod groups;
mod healing;
mod membership;
mod replication;
mod retention;
mod transactions;
