//! Writes typed records to a topic and reads them back.
//!
//! Start a node with `logmill serve`, then: `cargo run -p logmill-client --example produce_and_consume`

use logmill_client::{Client, ErrorCode, NewTopic, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(std::env::var("LOGMILL_BROKER").unwrap_or("127.0.0.1".into())).await?;
    match client.admin().create_topic(NewTopic::new("temperatures").partitions(2)).await {
        Err(error) if error.code() != Some(ErrorCode::TopicExists) => return Err(error),
        _ => {}
    }

    let producer = client.producer().build().await?;
    let temperatures = producer.topic::<String, f64>("temperatures").await?;
    for (city, degrees) in [("Oslo", -3.5), ("Lima", 22.0), ("Oslo", -4.0)] {
        temperatures.send(&city.to_owned(), &degrees).await?;
    }
    producer.flush().await?;

    let mut consumer = client.consumer().stop_at_end().build::<String, f64>();
    consumer.assign_topic("temperatures").await?;
    while let Some(record) = consumer.recv().await? {
        println!("{}/{}: {} {}", record.partition, record.offset, record.key, record.value);
    }
    Ok(())
}
