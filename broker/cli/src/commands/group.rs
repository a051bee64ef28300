//! `logmill group`.

use clap::{ArgGroup, Args, Subcommand};
use logmill_client::{
    Admin, GroupDetails, GroupLag, GroupState, MemberDetails, Offsets, Position, TopicPartition,
};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::error::{Failure, Result};
use crate::input::parse_instant;
use crate::output::{Table, counted, or_dash, print};

#[derive(Subcommand, Debug)]
pub(crate) enum Group {
    /// List consumer groups
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a group's members, offsets and lag
    Describe {
        /// The group
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Move the offsets of a group that has no members
    Reset(Reset),
    /// Delete a group that has no members, and its offsets
    Delete {
        /// The group
        name: String,
    },
}

#[derive(Args, Debug)]
#[command(group = ArgGroup::new("to").required(true))]
pub(crate) struct Reset {
    /// The group
    name: String,
    /// A topic to move it in [default: every topic it has offsets for]
    #[arg(long)]
    topic: Vec<String>,
    /// Only in this partition
    #[arg(long, value_name = "P")]
    partition: Option<u32>,
    /// To the oldest record
    #[arg(long, alias = "to-earliest", group = "to")]
    to_beginning: bool,
    /// To after the newest record
    #[arg(long, alias = "to-latest", group = "to")]
    to_end: bool,
    /// To this offset, or the nearest one that exists
    #[arg(long, value_name = "N", group = "to", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record of this time or later
    #[arg(long, value_name = "T", group = "to", value_parser = parse_instant)]
    to_time: Option<i64>,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Group {
    pub async fn run(self, connection: &Connection) -> Result {
        let admin = connection.client()?.admin();
        match self {
            Self::List { json } => list(&admin, json).await,
            Self::Describe { name, json } => describe(&admin, &name, json).await,
            Self::Reset(reset) => reset.run(&admin).await,
            Self::Delete { name } => {
                admin.delete_group(&name).await?;
                print(format_args!("Deleted group {name}."))
            }
        }
    }
}

fn state(group: &GroupDetails) -> &'static str {
    match group.state {
        GroupState::Empty => "empty",
        GroupState::PreparingRebalance | GroupState::CompletingRebalance => "rebalancing",
        GroupState::Stable => "stable",
        _ => "unknown",
    }
}

async fn list(admin: &Admin, json: bool) -> Result {
    let groups = admin.list_groups().await?;
    if json {
        let group = |group: &GroupDetails| json!({ "name": group.name, "state": state(group), "coordinator": group.coordinator });
        return print(groups.iter().map(group).collect::<Value>());
    }
    let mut table = Table::new(&["GROUP", "STATE", "COORDINATOR"]);
    groups.iter().for_each(|group| table.row(&[&group.name, &state(group), &group.coordinator]));
    print(table)
}

async fn describe(admin: &Admin, name: &str, json: bool) -> Result {
    let (group, lags) = (admin.describe_group(name).await?, admin.group_lag(name).await?);
    let total_lag: u64 = lags.iter().map(|lag| lag.lag).sum();
    if json {
        let partition = |name: &TopicPartition| json!({ "topic": name.topic, "partition": name.partition });
        let member = |member: &MemberDetails| {
            json!({
                "id": member.id, "instance_id": member.instance_id, "client": member.client_name, "host": member.host,
                "partitions": member.partitions.iter().map(partition).collect::<Value>(),
            })
        };
        let offset = |lag: &GroupLag| {
            json!({
                "topic": lag.partition.topic, "partition": lag.partition.partition, "offset": lag.committed,
                "end_offset": lag.end, "lag": lag.lag, "member": lag.member,
            })
        };
        return print(json!({
            "name": name, "state": state(&group), "protocol": group.protocol, "generation": group.generation,
            "coordinator": group.coordinator, "lag": total_lag,
            "members": group.members.iter().map(member).collect::<Value>(),
            "offsets": lags.iter().map(offset).collect::<Value>(),
        }));
    }
    let mut offsets = Table::new(&["TOPIC", "PARTITION", "OFFSET", "END", "LAG", "MEMBER"]);
    for GroupLag { partition, committed, end, lag, member, .. } in &lags {
        offsets.row(&[
            &partition.topic,
            &partition.partition,
            &or_dash(*committed),
            end,
            lag,
            &or_dash(member.as_ref()),
        ]);
    }
    let size = counted(group.members.len() as u64, "member");
    print(format_args!(
        "Group {name} is {}, with {size} and a lag of {total_lag}.\n\n{offsets}",
        state(&group)
    ))?;
    let mut members = Table::new(&["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"]);
    for MemberDetails { id, instance_id, client_name, host, partitions, .. } in &group.members {
        members.row(&[id, &or_dash(instance_id.as_ref()), client_name, host, &partitions.len()]);
    }
    if group.members.is_empty() { Ok(()) } else { print(format_args!("\n{members}")) }
}

impl Reset {
    async fn run(self, admin: &Admin) -> Result {
        let end_or_beginning = if self.to_end { Position::End } else { Position::Beginning };
        let position = self
            .to_offset
            .map(Position::Offset)
            .or(self.to_time.map(Position::Time))
            .unwrap_or(end_or_beginning);
        let previous = admin.group_offsets(&self.name).await?;
        let mut topics = self.topic.clone();
        if topics.is_empty() {
            topics.extend(previous.keys().map(|name| name.topic.clone()));
            topics.dedup();
        }
        let mut offsets = Offsets::new();
        for topic in &topics {
            let wanted = admin.offsets_at(topic, position).await?;
            for extent in admin.topic_offsets(topic).await? {
                if self.partition.is_none_or(|only| only == extent.partition.partition)
                    && let Some(offset) = wanted.get(&extent.partition)
                {
                    offsets.insert(extent.partition, (*offset).min(extent.end).max(extent.start));
                }
            }
        }
        if offsets.is_empty() {
            return Err(Failure::new(match self.partition.filter(|_| !topics.is_empty()) {
                Some(partition) => format!("there is no partition {partition} in {}", topics.join(" or ")),
                None => format!(
                    "group {:?} has no offsets; check its name, or name a topic with --topic",
                    self.name
                ),
            }));
        }
        if !self.dry_run {
            admin.set_group_offsets(&self.name, &offsets).await?;
        }
        let mut table = Table::new(&["TOPIC", "PARTITION", "FROM", "TO"]);
        let mut rows = Vec::new();
        for (name, offset) in &offsets {
            table.row(&[&name.topic, &name.partition, &or_dash(previous.get(name)), offset]);
            rows.push(json!({ "topic": name.topic, "partition": name.partition, "previous_offset": previous.get(name), "offset": offset }));
        }
        if self.json { print(Value::from(rows)) } else { print(table) }
    }
}
