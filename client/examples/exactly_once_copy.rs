//! Copies what is new in one topic to another, each record once even if this program is killed.
//!
//! `cargo run -p logmill-client --example exactly_once_copy -- FROM TO`

use logmill_client::{Client, ErrorCode, RawRecord, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let from = std::env::args().nth(1).unwrap_or("temperatures".into());
    let to = std::env::args().nth(2).unwrap_or(format!("{from}-copy"));
    let client = Client::connect(std::env::var("LOGMILL_BROKER").unwrap_or("127.0.0.1".into())).await?;
    match client.admin().create_topic(to.as_str()).await {
        Err(error) if error.code() != Some(ErrorCode::TopicExists) => return Err(error),
        _ => {}
    }

    // Taking the id aborts whatever an earlier run left open, so the group's offsets are final.
    let name = format!("copy-{from}-{to}");
    let producer = client.producer().transactional_id(&name).build().await?;
    let output = producer.raw_topic(&to).await?;
    let mut consumer = client.consumer().group(&name).manual_commits().stop_at_end().build_raw();
    consumer.assign_topic(&from).await?;

    while let Some(batch) = consumer.next_batch().await? {
        producer.begin()?;
        for record in batch.iter() {
            let record = record?;
            let copy =
                RawRecord::new(record.key, record.value).timestamp(record.timestamp).headers(record.headers);
            output.send_raw(copy).await?;
        }
        producer.send_offsets(&consumer.checkpoint()?).await?;
        producer.commit().await?;
    }
    println!("copied {} records", producer.acknowledged());
    Ok(())
}
