//! Fetching and reading `/metrics`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    net::TcpStream,
};

use logmill_tests::{Cluster, PATIENCE, eventually};

/// The status and the body.
pub fn get(cluster: &Cluster, node: u32, path: &str) -> (u16, String) {
    let address = cluster.http_address(node);
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
    let answer = std::io::read_to_string(socket).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

/// The samples of some nodes together.
pub struct Scrape(Vec<Sample>);

struct Sample {
    name: String,
    labels: BTreeMap<String, String>,
    value: f64,
}

impl Scrape {
    pub fn of(cluster: &Cluster, nodes: &[u32]) -> Self {
        let mut samples = Vec::new();
        for node in nodes {
            let (status, text) = get(cluster, *node, "/metrics");
            assert!(status == 200 && text.ends_with("# EOF\n"), "{status}: {text}");
            let mut series = BTreeSet::new();
            for line in text.lines().filter(|line| !line.starts_with('#')) {
                assert!(series.insert(line.rsplit_once(' ').unwrap().0), "{line} comes twice");
                samples.push(Sample::parse(line).expect(line));
            }
        }
        Self(samples)
    }

    /// The sum of the series that match `NAME LABEL=VALUE...`, if there are any.
    pub fn sum(&self, pattern: &str) -> Option<f64> {
        let (name, labels) = pattern.split_once(' ').unwrap_or((pattern, ""));
        let labels: Vec<_> = labels.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect();
        let matches = |sample: &&Sample| {
            let has = |(label, value): &(&str, &str)| sample.labels.get(*label).is_some_and(|it| it == value);
            sample.name == name && labels.iter().all(has)
        };
        self.0.iter().filter(matches).map(|sample| sample.value).reduce(|sum, value| sum + value)
    }

    pub fn by_label(&self, name: &str, label: &str) -> BTreeMap<&str, f64> {
        let named = self.0.iter().filter(|sample| sample.name == name);
        named.map(|sample| (sample.labels[label].as_str(), sample.value)).collect()
    }
}

impl Sample {
    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
        let mut labels = BTreeMap::new();
        while rest != "}" {
            let (label, quoted) = rest.split_once('=')?;
            // The format's three escapes are also JSON's.
            let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
            labels.insert(label.to_owned(), strings.next()?.ok()?);
            rest = quoted[strings.byte_offset()..].trim_start_matches(',');
        }
        Some(Self { name: name.to_owned(), labels, value: value.parse().ok()? })
    }
}

/// Waits for one scrape of these nodes in which every sum is as expected. None stands for no such series.
pub async fn await_sums(cluster: &Cluster, nodes: &[u32], expected: &[(&str, Option<f64>)]) -> Scrape {
    eventually("the metrics are as expected", async || {
        let seen = Scrape::of(cluster, nodes);
        let wrong = expected.iter().filter(|(series, sum)| seen.sum(series) != *sum);
        let wrong: Vec<_> =
            wrong.map(|(series, sum)| format!("{series} is {:?}, not {sum:?}", seen.sum(series))).collect();
        if wrong.is_empty() { Ok(seen) } else { Err(wrong) }
    })
    .await
}
