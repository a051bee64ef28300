//! A user's program: it reads a topic from a node, and runs a job over that in the test driver.

use logmill_client::Client;
use logmill_streams::{BoxError, testing::TestDriver, words};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::connect(std::env::var("LOGMILL_BROKER")?).await?;
    client.admin().create_topic("lines").await?;
    let lines = client.producer().build().await?.topic::<(), String>("lines").await?;
    lines.send(&(), &"To be or not to be".to_owned()).await?.await?;

    let driver = TestDriver::start(|job| {
        let words = job.stream::<(), String>("lines").flat_map_values(|line| words(&line));
        words.group_by(|_key, word| word.clone()).count("counts");
    })?;
    let mut consumer = client.consumer().stop_at_end().build::<(), String>();
    consumer.assign_topic("lines").await?;
    while let Some(record) = consumer.recv().await? {
        driver.topic::<(), String>("lines").send((), record.value.as_str())?;
    }
    println!("be: {:?}", driver.table::<String, i64>("counts").get("be")?);
    Ok(())
}
