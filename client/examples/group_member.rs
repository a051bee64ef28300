//! Shares a topic with the other members of a group, until Ctrl-C. Run it in several terminals.
//!
//! `cargo run -p logmill-client --example group_member -- TOPIC`

use logmill_client::{Client, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let topic = std::env::args().nth(1).unwrap_or("temperatures".into());
    let client = Client::connect(std::env::var("LOGMILL_BROKER").unwrap_or("127.0.0.1".into())).await?;
    let mut consumer = client
        .consumer()
        .group("example")
        .on_rebalance(|change| {
            for (partition, offset) in change.offsets() {
                println!("{:?}: {partition} at offset {offset}", change.kind());
            }
        })
        .build_raw();
    consumer.subscribe([topic]).await?;

    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        tokio::select! {
            record = consumer.recv() => {
                let Some(record) = record? else { break };
                println!("{}/{}: key {:?}", record.partition, record.offset, record.key);
            }
            _ = &mut interrupted => break,
        }
    }
    consumer.close().await
}
