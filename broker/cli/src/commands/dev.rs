//! `logmill dev`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::cluster::await_healthy;
use crate::connection::Connection;
use crate::error::{Context, Failure, Result};
use crate::local_cluster::LocalCluster;
use crate::output::{Table, print, tell};
use crate::signals::StopSignals;

const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args, Debug)]
pub(crate) struct Dev {
    /// How many nodes
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=15))]
    nodes: u16,
    /// Keep the data here, for the next run [default: a temporary directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Node 1's client port. Each node takes two ports from here on; 0 picks free ones
    #[arg(long, default_value_t = logmill_broker::CLIENT_PORT)]
    port: u16,
}

impl Dev {
    pub async fn run(self) -> Result {
        let mut signals = StopSignals::catch()?;
        let temporary;
        let directory = match &self.data_dir {
            Some(_) if self.port == 0 => {
                return Err(Failure::usage("--data-dir needs fixed ports; leave out --port 0"));
            }
            Some(directory) => {
                std::fs::create_dir_all(directory)
                    .context(format_args!("cannot create {}", directory.display()))?;
                directory.as_path()
            }
            None => {
                temporary = tempfile::TempDir::with_prefix("logmill-dev-")
                    .context("cannot create a temporary directory")?;
                temporary.path()
            }
        };
        let mut cluster = LocalCluster::start(self.nodes, directory, self.port)?;
        tokio::select! {
            result = self.watch(&mut cluster) => result,
            () = signals.next() => Ok(()),
        }
    }

    async fn watch(&self, cluster: &mut LocalCluster) -> Result {
        let client = Connection::to(cluster.brokers(), START_TIMEOUT).client()?;
        cluster.while_alive(await_healthy(&client)).await?;
        let mut table = Table::new(&["NODE", "ADDRESS", "KAFKA", "HTTP", "PID", "LOG"]);
        for node in &cluster.nodes {
            table.row(&[
                &node.id,
                &node.address,
                &node.kafka_address,
                &node.http_address,
                &node.process_id(),
                &node.log.display(),
            ]);
        }
        let fate = if self.data_dir.is_some() { "keeps" } else { "deletes" };
        print(format_args!(
            "{table}\n\nexport LOGMILL_BROKER={}\n\nThe console is at http://{}\n\
             The cluster is ready. Ctrl-C stops it and {fate} its data.",
            cluster.brokers(),
            cluster.nodes[0].http_address
        ))?;
        // Killing a node is a fair experiment, so the others go on.
        while !cluster.nodes.is_empty() {
            tell(cluster.next_ending().await);
        }
        Err(Failure::new("every node has ended"))
    }
}
