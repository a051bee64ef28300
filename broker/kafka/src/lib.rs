//! Serves the Kafka protocol on a Logmill node, over the same topics, groups and offsets as the native API.
//!
//! This crate is internal to Logmill, and may change in any release.
//!
//! ```no_run
//! use logmill_broker::{Node, NodeConfig};
//! use logmill_kafka::{KafkaConfig, KafkaListener};
//!
//! # async fn run() -> Result<(), logmill_broker::NodeError> {
//! let kafka = KafkaListener::bind(KafkaConfig::default())?;
//! let mut config = NodeConfig::new("logmill-data");
//! kafka.publish(&mut config);
//! let node = Node::start(config).await?;
//! kafka.serve(node.broker())?;
//! # Ok(())
//! # }
//! ```

mod connection;
mod errors;
mod frames;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod handlers;
mod listener;
mod login;
/// For Logmill's own tools and tests. It changes with the versions that are served.
#[doc(hidden)]
pub mod protocol;

pub use self::listener::{KAFKA_PORT, KafkaConfig, KafkaListener};
