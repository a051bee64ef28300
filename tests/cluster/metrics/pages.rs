//! The manual, the dashboard and the rules name what the program has.

use std::collections::BTreeSet;

use logmill_tests::Cluster;

use super::scrape::get;
use crate::{
    cli_support::{Run, logmill},
    jobs_support::create,
};

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).expect(path)
}

fn metrics_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|symbol: char| !symbol.is_ascii_alphanumeric() && symbol != '_');
    words
        .filter(|word| word.starts_with("logmill_") || word.starts_with("process_"))
        .map(From::from)
        .collect()
}

/// The text in backticks that starts each row of a page's tables.
fn row_heads(page: &str) -> BTreeSet<&str> {
    page.lines().filter_map(|line| line.strip_prefix("| `")?.split(['`', ' ']).next()).collect()
}

#[tokio::test]
async fn the_manual_dashboard_and_rules_name_the_metrics_that_are_exported() {
    let cluster = Cluster::start(1).await;
    let (mut documented_as, mut queried_as) = (BTreeSet::new(), BTreeSet::new());
    for line in get(&cluster, 1, "/metrics").1.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, kind) = line.split_once(' ').unwrap();
        let name = if kind == "counter" { format!("{name}_total") } else { name.to_owned() };
        let endings: &[_] = if kind == "histogram" { &["_bucket", "_sum", "_count"] } else { &[""] };
        queried_as.extend(endings.iter().map(|ending| format!("{name}{ending}")));
        documented_as.insert(name);
    }
    let page = read("docs/monitoring.md");
    assert_eq!(metrics_in(&Vec::from_iter(row_heads(&page)).join(" ")), documented_as);
    for path in ["deploy/grafana/logmill.json", "deploy/prometheus/alerts.yml"] {
        let named = metrics_in(&read(path));
        assert!(named.len() > 10, "{path}");
        assert_eq!(Vec::from_iter(named.difference(&queried_as)), [""; 0], "{path} names unknown metrics");
    }
}

#[tokio::test]
async fn the_manual_has_every_setting_of_a_node_and_of_a_topic() {
    let page = read("docs/configuration.md");
    let flags_of = |command: &str| -> BTreeSet<String> {
        let help = logmill(command).arg("-h").run().ok();
        let flags = help.lines().filter_map(|line| line.trim_start().strip_prefix("--")?.split(' ').next());
        flags.map(str::to_owned).collect()
    };
    // The flags that every command takes are for clients.
    let flags: BTreeSet<_> = flags_of("serve");
    let own: BTreeSet<_> = flags.difference(&flags_of("cluster")).cloned().collect();
    let listed: BTreeSet<_> = row_heads(&page).iter().filter_map(|head| head.strip_prefix("--")).collect();
    assert!(own.contains("node-id"), "{own:?}");
    assert_eq!(Vec::from_iter(own.iter().filter(|flag| !listed.contains(flag.as_str()))), [""; 0]);
    for flag in listed {
        assert!(flags.contains(flag), "there is no --{flag}");
        let variable = format!("`LOGMILL_{}`", flag.replace('-', "_").to_uppercase());
        assert!(page.contains(&variable), "{variable} is missing");
    }

    let cluster = Cluster::start(1).await;
    create(&cluster.client(), "t", 1).await;
    let settings = cluster.admin().describe_topic("t").await.unwrap().config;
    let known: BTreeSet<_> = settings.iter().map(|setting| setting.name.as_str()).collect();
    assert_eq!(BTreeSet::from_iter(row_heads(&page).into_iter().filter(|head| head.contains('.'))), known);
}
