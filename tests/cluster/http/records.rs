//! Paging through a topic, as the console's record browser does.

use logmill_client::NewTopic;
use logmill_tests::{Cluster, read_topic};
use serde_json::{Value, json};

use super::wire::get;
use crate::jobs_support::{create, write};

/// Every record's partition and offset, in the order of the log, from following the cursors one way.
async fn walk(cluster: &Cluster, topic: &str, take: &str) -> Vec<(u64, u64)> {
    let (has_more, cursor, bound) =
        if take == "newest" { ("has_older", "from", "to") } else { ("has_newer", "to", "from") };
    let (mut places, mut next) = (Vec::new(), String::new());
    loop {
        let page = get(cluster, &format!("/api/records?topic={topic}&take={take}{next}")).await.json();
        let place = |it: &Value| (it["partition"].as_u64().unwrap(), it["offset"].as_u64().unwrap());
        let found: Vec<_> = page["records"].as_array().unwrap().iter().rev().map(place).collect();
        assert!(page[has_more] == false || found.len() == 50, "a short page: {page}");
        let at = if take == "newest" { 0 } else { places.len() };
        places.splice(at..at, found);
        if page[has_more] == false {
            places.sort_by_key(|(partition, _)| *partition);
            return places;
        }
        next = format!("&{bound}={}", page[cursor].to_string().trim_matches(['[', ']']));
    }
}

#[tokio::test]
async fn pages_meet_exactly_whatever_the_times_and_gaps() {
    let cluster = Cluster::start(2).await;
    let client = cluster.client();
    let mut random = fastrand::Rng::with_seed(7);
    create(&client, "wide", 12).await;
    write(&client, "wide", (0..700).map(|index| format!("{index}:v@{}", random.u32(..1000)))).await;
    let compacted = NewTopic::new("gaps").partitions(2).config("cleanup.policy", "compact");
    client.admin().create_topic(compacted).await.unwrap();
    let key = |index: u32| if index.is_multiple_of(40) { index } else { 1 };
    write(&client, "gaps", (0..6000).map(|index| format!("{}:v", key(index)))).await;
    client.admin().compact_topic("gaps").await.unwrap();

    for (topic, count) in [("wide", 700), ("gaps", 151)] {
        let stored = read_topic(&client, topic).await;
        let places: Vec<_> = stored.iter().map(|it| (u64::from(it.partition), it.offset as u64)).collect();
        assert_eq!(places.len(), count);
        assert_eq!(walk(&cluster, topic, "newest").await, places, "{topic}");
        assert_eq!(walk(&cluster, topic, "oldest").await, places, "{topic}");
    }
}

#[tokio::test]
async fn a_page_starts_where_it_is_asked_to_and_stays_small() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "t", 1).await;
    let long = format!("c:{}@3000", "é".repeat(200_000));
    write(&client, "t", ["a:first@1000", "b@2000", &long]).await;
    let page = async |query: &str| get(&cluster, &format!("/api/records?topic=t&{query}")).await;

    for start in ["offset=1", "time=1970-01-01+00:00:02", "from=1"] {
        let records = &page(&format!("take=oldest&{start}")).await.json()["records"];
        assert_eq!((&records[1]["offset"], &records[1]["value"]), (&json!(1), &Value::Null));
        let value = &records[0]["value"];
        assert_eq!((&value["bytes"], &value["clipped"]), (&json!(400_000), &json!(true)));
        assert_eq!(value["text"], "é".repeat(8192));
    }
    let unfit = &page("to=1&value_format=i64").await.json()["records"][0]["value"];
    assert_eq!((&unfit["format"], &unfit["text"]), (&json!("hex"), &json!("6669727374")));
    for beyond in ["from=9223372036854775807", "to=-9223372036854775808", "from=3,4,5&to=1"] {
        assert_eq!(page(beyond).await.json()["records"], json!([]));
    }
    page("offset=one").await.fails(400, "invalid_argument", "not an offset");
    page("partition=1").await.fails(404, "unknown_partition", "only 1");
    get(&cluster, "/api/records?topic=u").await.fails(404, "unknown_topic", "u");
}
