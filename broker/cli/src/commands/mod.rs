//! The command line, with one module for each command.

mod access;
mod backup;
mod bench;
mod cluster;
mod completions;
mod consume;
mod demo;
mod dev;
mod group;
mod job;
mod job_new;
mod job_report;
mod log;
mod mirror;
mod produce;
mod recover;
mod serve;
mod sql;
mod table;
mod topic;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::App;
use crate::connection::Connection;
use crate::error::Result;
use crate::settings::{self, Settings};

/// A replicated commit log that runs stream jobs
#[derive(Parser, Debug)]
#[command(
    name = "logmill",
    version,
    after_help = "New here? `logmill demo` shows it at work, and `logmill dev` starts a cluster to try."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Run a node
    #[command(
        after_help = "Each flag is also a variable, such as LOGMILL_NODE_ID, and a key of the --config file."
    )]
    Serve(Box<Settings>),
    /// Run a local cluster until Ctrl-C
    Dev(dev::Dev),
    /// Count words on three nodes, kill one half-way, and check every count
    Demo(demo::Demo),
    /// See how the cluster is, remove nodes, and recover
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Manage topics
    #[command(subcommand)]
    Topic(topic::Topic),
    /// Write a file or stdin to a topic
    Produce(Box<produce::Produce>),
    /// Print a topic's records
    Consume(consume::Consume),
    /// Manage consumer groups
    #[command(subcommand)]
    Group(group::Group),
    /// Manage stream jobs
    #[command(subcommand)]
    Job(job::Job),
    /// Read the stores of jobs
    #[command(subcommand)]
    Table(table::Table),
    /// Run SQL statements, or a shell for them
    Sql(sql::Sql),
    /// Copy topics and group positions from a Kafka cluster
    Mirror(mirror::Mirror),
    /// Measure a cluster's throughput and latency
    #[command(subcommand)]
    Bench(bench::Bench),
    /// Manage users, their passwords and quotas
    #[command(subcommand)]
    User(access::User),
    /// Manage what users may do
    #[command(subcommand)]
    Acl(access::Acl),
    /// Back up a running cluster, and restore one
    #[command(subcommand)]
    Backup(backup::Backup),
    /// Inspect a node's files, without changing them
    #[command(subcommand)]
    Log(log::Log),
    /// Print a script that completes commands in a shell
    Completions(completions::Completions),
}

impl Cli {
    /// Exits the process after `--help`, and with code 2 after a mistake in a flag.
    pub fn from_arguments(arguments: &[OsString]) -> Result<Self> {
        let parse = |command: clap::Command| -> Result<Self> {
            let matches = command.get_matches_from(arguments);
            crate::connection::check_not_for_nodes(&matches)?;
            Ok(Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
        };
        let command = Self::command().mut_subcommand("serve", settings::with_variables);
        let cli: Self = parse(command.clone())?;
        if let Command::Serve(settings) = &cli.command
            && let (Some(file), Some(serve)) = (&settings.config, command.find_subcommand("serve"))
        {
            let serve = settings::with_file(serve.clone(), file)?;
            return parse(command.mut_subcommand("serve", |_| serve));
        }
        Ok(cli)
    }

    pub async fn run(self, app: App) -> Result {
        let connection = &self.connection;
        match self.command {
            Command::Serve(settings) => serve::run(&settings, app).await,
            Command::Dev(command) => command.run().await,
            Command::Demo(command) => command.run().await,
            Command::Cluster(command) => command.run(connection).await,
            Command::Topic(command) => command.run(connection).await,
            Command::Produce(command) => command.run(connection).await,
            Command::Consume(command) => command.run(connection).await,
            Command::Group(command) => command.run(connection).await,
            Command::Job(command) => command.run(connection).await,
            Command::Sql(command) => command.run(connection).await,
            Command::Table(command) => command.run(connection).await,
            Command::Mirror(command) => command.run(connection).await,
            Command::Bench(command) => command.run(connection).await,
            Command::User(command) => command.run(connection).await,
            Command::Acl(command) => command.run(connection).await,
            Command::Backup(command) => command.run(connection).await,
            Command::Log(command) => command.run(),
            Command::Completions(command) => command.run(),
        }
    }
}

fn parse_pair(text: &str) -> std::result::Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.to_owned())),
        _ => Err("write it as KEY=VALUE"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
