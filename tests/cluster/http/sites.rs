//! What a page on another site could make a browser send, to a node on loopback without users.

use logmill_tests::Cluster;
use serde_json::json;

use super::wire::{get, request};

#[tokio::test]
async fn foreign_hosts_and_other_sites_are_refused_on_every_route() {
    let cluster = Cluster::start_with(1, &["--http-allowed-host", "console.example,other.example"]).await;
    let address = cluster.http_address(1);
    let create = json!({ "script": "CREATE STREAM made (line TEXT)" });

    for (method, path) in logmill_console::ROUTES.iter().filter(|(_, path)| !path.ends_with('z')) {
        let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}', '*'], ""));
        let plain = request(&cluster, &line).json(&create);
        for host in ["evil.example", "localhost.evil.example:9180", "evil.example@localhost", "192.0.2.1", ""]
        {
            let answer = plain.clone().header("host", host).send().await;
            answer.fails(403, "foreign_host", "--http-allowed-host");
        }
        for (name, value) in [
            ("origin", "https://evil.example".to_owned()),
            ("origin", "null".to_owned()),
            ("origin", format!("http://{}:1", address.ip())),
            ("origin", "https://console.example".to_owned()),
            ("sec-fetch-site", "cross-site".to_owned()),
            ("sec-fetch-site", "same-site".to_owned()),
        ] {
            let answer = plain.clone().header(name, value).send().await;
            answer.fails(403, "cross_site", "other sites");
            assert_eq!(answer.header("access-control-allow-origin"), None);
        }
    }
    // An old browser sends neither header with a form, but cannot call it JSON.
    let sql = request(&cluster, "POST /api/sql").json(&create);
    sql.clone().header("content-type", "text/plain").send().await.fails(415, "invalid_argument", "JSON");
    assert!(cluster.admin().describe_topic("made").await.is_err());

    sql.header("origin", format!("http://{address}")).send().await.ok();
    cluster.admin().describe_topic("made").await.unwrap();
    let status = request(&cluster, "GET /api/cluster");
    for host in ["localhost:1234", "[::1]:9180", "Console.Example"] {
        status.clone().header("host", host).send().await.ok();
    }
    let through_proxy =
        status.header("origin", "https://console.example").header("sec-fetch-site", "same-origin");
    through_proxy.clone().send().await.ok();
    // The proxy may ask for a password of its own, and pass it on.
    through_proxy.header("x-requested-with", "console").basic("gate", "keeper").send().await.ok();
    request(&cluster, "GET /healthz").header("host", "balancer.example").send().await.ok();

    let link = |line| {
        request(&cluster, line).header("sec-fetch-site", "cross-site").header("sec-fetch-dest", "document")
    };
    link("GET /").send().await.ok();
    link("GET /metrics").send().await.fails(403, "cross_site", "other sites");

    for target in ["/", "/api/topics", "/nothing"] {
        let answer = get(&cluster, target).await;
        let policy = answer.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
    }
}
