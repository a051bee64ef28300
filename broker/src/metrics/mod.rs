//! What a node tells monitoring: [`Broker::metrics`], [`Broker::liveness`] and [`Broker::readiness`].
//!
//! Only events are counted as they happen, and those once per batch. All else is read from the node when it is
//! scraped, so whatever was deleted or has moved away is simply not there. Each figure about the cluster has
//! one reporter, which makes a sum over nodes right:
//!
//! | Figure                                   | Reported by                  |
//! |------------------------------------------|------------------------------|
//! | A partition's traffic and replication    | Its leader                   |
//! | A task                                   | The leader of its changelog  |
//! | A group                                  | Its coordinator              |
//! | Counts of nodes, topics and jobs' states | The leader of the controller |

mod counters;
mod lag;
mod node;
mod page;
mod probes;
mod process;
mod topics;

use logmill_proto::v1::Error;

pub(crate) use self::counters::{Metrics, TopicTraffic, Traffic, Write};
use self::{lag::Readers, page::Page};
use crate::{
    Broker,
    access::{Operation, Resource},
    error::blocking,
};

/// The media type of [`Broker::metrics`].
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

impl Broker {
    /// This node's figures, as OpenMetrics text, for a caller that may describe the cluster. It waits at most a
    /// second for other nodes, and leaves out the lags that it could not work out by then.
    pub async fn metrics(&self) -> Result<String, Error> {
        self.authorize(Operation::Describe, Resource::Cluster).await?;
        let _turn = self.node.metrics.scrapes.acquire().await;
        let node = self.node.clone();
        let readers = blocking(move || Readers::on(&node)).await?;
        let ranges = readers.offset_ranges(&self.node).await;
        let node = self.node.clone();
        let write = move || {
            let mut page = Page::default();
            node::add(&mut page, &node);
            node.metrics.add_to(&mut page);
            topics::add(&mut page, &node);
            readers.add_to(&mut page, &ranges);
            process::add(&mut page);
            page.text()
        };
        blocking(write).await
    }
}
