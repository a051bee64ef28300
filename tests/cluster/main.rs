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
mod kafka_admin;
mod kafka_bad_frames;
mod kafka_client;
mod kafka_cluster;
mod kafka_groups;
mod kafka_log;
mod kafka_transactions;
mod kafka_versions;
mod membership;
mod replication;
mod retention;
mod transactions;
