//! The small parsers: logins, framing, HTTP requests, groups' messages, settings, and the records of operators, tasks, the
//! controller and the coordinators. The first byte picks one.

use bytes::Bytes;
use logmill_broker::sim::{
    Catalog, Coordinator, PartitionId, Role, TopicId, follow_messages,
    jobs::{Summary, read_bucket, read_change_key, read_outbox},
    read_authorization, read_scram, read_subscription,
};
use logmill_kafka::fuzz::cut_frames;
use logmill_record::{BatchBuilder, Record};
use prost::Message;

use super::{backups, batches::batch};

struct Parser {
    run: fn(&[u8]) -> bool,
    samples: fn() -> Vec<Vec<u8>>,
}

const TO: PartitionId = PartitionId { topic: TopicId(4), index: 1 };
/// The number 7 for that partition, in protobuf.
const MARK: &[u8] = b"\x08\x04\x10\x01\x18\x07";
/// Offset 7, committed at time 1.
const OFFSET: &[u8] = b"\x08\x07\x28\x01";
const FORMAT: u8 = 1;

const PARSERS: &[Parser] = &[
    Parser {
        run: |input| halves(input).is_some_and(|(first, last)| read_scram(first, last)),
        samples: || vec![b"n,,n=user,r=mine\nc=biws,r=mineyours,p=cHJvb2Y=".into()],
    },
    Parser { run: read_subscription, samples: || vec![b"\0\x01\0\0\0\x02\0\x01t\0\x03two".into()] },
    Parser {
        run: |input| str::from_utf8(input).is_ok_and(logmill::fuzz::read_setting),
        samples: || ["1.5GiB", "1h30m", "2024-02-29T12:00:00+01:00", "1=a:9"].map(Vec::from).into(),
    },
    Parser {
        run: |input| Summary::read(Bytes::copy_from_slice(input)).map(|summary| summary.position(TO)).is_ok(),
        samples: || vec![[&[FORMAT][..], &field(4, MARK)].concat()],
    },
    Parser { run: |input| read_outbox(Bytes::copy_from_slice(input)).is_ok(), samples: outboxes },
    Parser { run: |input| read_change_key(input).is_ok(), samples: || vec![b"\x81\x01key".into()] },
    Parser { run: apply_metadata, samples: metadata_records },
    Parser {
        run: |input| str::from_utf8(input).is_ok_and(|definition| logmill_sql::compile(definition).is_ok()),
        samples: sql_definitions,
    },
    Parser {
        run: |input| start_coordinator(Role::Groups, input),
        samples: || {
            let members = [b"\x08\x01\x10\x01", &field(6, b"\x0a\x01m\x28\x64")[..]].concat();
            vec![
                coordinator_record(1, &members),
                coordinator_record(2, OFFSET),
                coordinator_record(3, OFFSET),
            ]
        },
    },
    Parser {
        run: |input| start_coordinator(Role::Transactions, input),
        samples: || vec![coordinator_record(1, &[&field(1, b"\x08\x07")[..], b"\x18\x01\x48\x01"].concat())],
    },
    Parser { run: read_bucket, samples: || vec![b"\0\0\0\x01k\0\0\0\x01v".into()] },
    Parser { run: logmill_kafka::fuzz::read_plain, samples: || vec![b"user\0user\0password".into()] },
    Parser {
        run: follow_framing,
        samples: || vec![b"\x02\0\0\0\x01a\0\0\0\0".into(), b"\x06\0\0\0\0\x02ab".into()],
    },
    Parser {
        run: |input| str::from_utf8(input).is_ok_and(logmill_console::fuzz::read_request),
        samples: || {
            let address = "/v1/tables/job/store/a%2Fb?time=2024-02-29T12:00:00%2B01:00";
            vec![
                format!("{address}\nhost:localhost:1\norigin:http://[::1]\nsec-fetch-site:same-origin")
                    .into(),
            ]
        },
    },
    Parser {
        run: logmill_client::fuzz::read_group_message,
        samples: || vec![b"\0\x02\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x03".into()],
    },
    Parser {
        run: |input| str::from_utf8(input).is_ok_and(logmill_client::fuzz::read_challenge),
        samples: || vec![b"r=mineyours,s=c2FsdA==,i=4096".into()],
    },
    Parser {
        run: logmill_streams::fuzz::read_state,
        samples: || vec![b"\x01\x02\x02\x02a\x02b".into(), vec![1; 24]],
    },
    Parser {
        run: logmill_sql::fuzz::read_state,
        samples: || vec![b"\x01\x04\x06\x02a\x0c\x02\x03\x0e".into(), b"\x01\x02\x02\x00\x02\x0e".into()],
    },
    Parser {
        run: read_authorization,
        samples: || {
            ["Basic dXNlcjpwYXNzd29yZA==", "Bearer user.1800000000000.c2lnbmVk"].map(Vec::from).into()
        },
    },
    Parser { run: logmill_console::fuzz::read_cookies, samples: || vec![b"a=\xff; session=c".into()] },
];

/// A place to split the stream at, and the stream. Kafka's length prefixes and gRPC's mean the same however it arrives.
fn follow_framing(input: &[u8]) -> bool {
    let Some((place, stream)) = input.split_first() else { return false };
    let (first, second) = stream.split_at(stream.len().min(usize::from(*place)));
    let (frames, rest) = (cut_frames(first, second), follow_messages(&[first, second]));
    assert_eq!(frames, cut_frames(stream, &[]));
    assert_eq!(rest, follow_messages(&[stream]));
    frames.is_some() || rest.is_some()
}

fn halves(input: &[u8]) -> Option<(&[u8], &[u8])> {
    input.iter().position(|byte| *byte == b'\n').map(|at| (&input[..at], &input[at + 1..]))
}

fn field(tag: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(tag, &content.to_vec(), &mut bytes);
    bytes
}

fn outboxes() -> Vec<Vec<u8>> {
    let item =
        [field(1, MARK), field(2, b"note"), field(3, batch(BatchBuilder::new(), 1000).bytes())].concat();
    vec![[&[FORMAT][..], &field(1, &item)].concat()]
}

/// A key and a value, on a line each.
fn apply_metadata(input: &[u8]) -> bool {
    let Some((key, value)) = halves(input) else { return false };
    let (key, value) = (Some(Bytes::copy_from_slice(key)), Some(Bytes::copy_from_slice(value)));
    let mut catalog = Catalog::default();
    let applied = catalog.apply(&Record { offset: 0, timestamp: 0, key, value, headers: Vec::new() });
    catalog.placed().for_each(drop);
    applied.is_ok()
}

/// A key's length, the key and a value.
fn start_coordinator(role: Role, input: &[u8]) -> bool {
    let record = input.split_first().and_then(|(length, rest)| rest.split_at_checked(usize::from(*length)));
    record.is_some_and(|(key, value)| Coordinator::starts_from(role, key, value, 1_800_000_000_000))
}

fn coordinator_record(kind: u8, value: &[u8]) -> Vec<u8> {
    let key = [&[0x08, kind][..], &field(2, b"name")].concat();
    [&[key.len() as u8][..], &key, &[FORMAT], value].concat()
}

#[derive(Message)]
struct BackupItem {
    #[prost(message, tag = "2")]
    record: Option<MetadataRecord>,
}

#[derive(Message)]
struct MetadataRecord {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

fn backed_up_records() -> impl Iterator<Item = MetadataRecord> {
    backups::ITEMS.iter().filter_map(|item| BackupItem::decode(*item).unwrap().record)
}

fn metadata_records() -> Vec<Vec<u8>> {
    backed_up_records().map(|record| format!("{}\n{}", record.key, record.value).into()).collect()
}

fn sql_definitions() -> Vec<Vec<u8>> {
    let derived = backed_up_records().find(|record| record.key == "relation/hourly").expect("a SQL job");
    let relation: serde_json::Value = serde_json::from_str(&derived.value[size_of_val(&FORMAT)..]).unwrap();
    vec![relation["definition"].as_str().unwrap().into()]
}

pub fn run(input: &[u8]) -> bool {
    input
        .split_first()
        .is_some_and(|(choice, rest)| (PARSERS[usize::from(*choice) % PARSERS.len()].run)(rest))
}

pub fn samples() -> Vec<Vec<u8>> {
    let of = |(choice, parser): (u8, &Parser)| {
        (parser.samples)().into_iter().map(move |sample| [&[choice], &sample[..]].concat())
    };
    (0..).zip(PARSERS).flat_map(of).collect()
}
