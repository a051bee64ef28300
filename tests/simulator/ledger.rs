//! The truth about the copiers' transactions, gathered from what they asked and what the logs committed.

use std::{collections::BTreeMap, ops::Range};

use logmill_broker::sim::EntryKind;
use logmill_proto::v1::{CommitOffsetsRequest, Error, FetchOffsetsRequest, GroupMembership, GroupOffset};
use logmill_record::Batch;

use crate::{
    controller::Cleanup,
    coordinators::GROUPS,
    report::{Invariant, Path, require},
    scripts::{Caller, sleep, world},
    world::{STORM_ENDS, World},
};

pub const GROUP: &str = "copiers";
/// It needs no log: each partition has a new record every `SOURCE_PERIOD` of the storm.
pub const SOURCE: &str = "source";
pub const SOURCE_PARTITIONS: u32 = 2;
const SOURCE_PERIOD: u64 = 100;
/// The groups that are copied to. One is trimmed, and one compacted.
pub const SINKS: [usize; 2] = [2, 3];

#[derive(Default)]
pub struct Ledger {
    /// The latest copier of each number.
    pub incarnations: BTreeMap<usize, u64>,
    /// The chance that a copier stops before a transaction, or within one.
    pub doze: f32,
    attempts: Vec<Attempt>,
    /// By sink and producer id, the attempts with records that wait for a marker.
    unmarked: BTreeMap<(usize, i64), Vec<usize>>,
    /// By sink, source partition and offset, the attempt that copied it.
    copied: BTreeMap<(usize, u32, i64), usize>,
    /// By generation and source partition.
    owners: BTreeMap<(i32, u32), String>,
    /// For each source partition, the highest offset that was acknowledged or fetched.
    floors: [i64; SOURCE_PARTITIONS as usize],
    /// The group's offsets were last fetched at the end of the source.
    pub is_confirmed: bool,
}

struct Attempt {
    partition: u32,
    offsets: Range<i64>,
    asked_to_commit: bool,
    /// As the first marker or acknowledgement had it.
    committed: Option<bool>,
}

impl Ledger {
    pub fn begin(&mut self, partition: u32, offsets: Range<i64>) -> usize {
        self.attempts.push(Attempt { partition, offsets, asked_to_commit: false, committed: None });
        self.attempts.len() - 1
    }

    pub fn ask(&mut self, attempt: usize, commit: bool) {
        self.attempts[attempt].asked_to_commit = commit;
    }

    /// The coordinator has answered that the attempt ends as was asked.
    pub fn acknowledge(&mut self, number: usize) {
        let Attempt { partition, offsets: Range { end, .. }, asked_to_commit, .. } = self.attempts[number];
        self.learn_outcome(number, asked_to_commit);
        if asked_to_commit {
            self.floors[partition as usize] = self.floors[partition as usize].max(end);
        }
    }

    fn learn_outcome(&mut self, number: usize, commit: bool) {
        let attempt = &mut self.attempts[number];
        require!(
            attempt.asked_to_commit || !commit,
            Invariant::Atomicity,
            "attempt {number} committed unasked"
        );
        let known = *attempt.committed.get_or_insert(commit);
        require!(known == commit, Invariant::Atomicity, "attempt {number} both committed and aborted");
    }

    pub fn check_share(&mut self, member: &GroupMembership, share: &[u32]) {
        let name = if member.instance_id.is_empty() { &member.member_id } else { &member.instance_id };
        for partition in share {
            let owner = self.owners.entry((member.generation, *partition)).or_insert_with(|| name.clone());
            require!(owner == name, Invariant::Ownership, "{owner} and {member:?} both got {partition}");
        }
    }
}

impl World {
    pub fn add_transactions(&mut self) {
        self.climate.go_easy();
        self.ledger = Some(Ledger { doze: [0.0, 0.01, 0.05][self.rng.usize(..3)], ..Ledger::default() });
        self.add_coordinators();
        assert_eq!([Cleanup::Trim, Cleanup::Compact].map(|cleanup| self.add_group(cleanup)), SINKS);
        self.add_trimmer(SINKS[0]);
        let is_static = self.rng.u8(..3) == 0;
        (0..2).for_each(|number| self.start_copier(number, is_static));
        self.every(2000, move |world| {
            if world.misfortune(0.25) {
                let number = world.rng.usize(..2);
                world.start_copier(number, is_static);
            }
        });
        self.spawn(None, watch_offsets());
        self.spawn(None, commit_plainly());
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        self.ledger.as_mut().expect("the scenario has transactions")
    }

    pub fn source_end(&self) -> i64 {
        (self.now.min(STORM_ENDS) / SOURCE_PERIOD) as i64
    }

    /// Takes an entry that has just been committed.
    pub fn check_committed_transaction(&mut self, sink: usize, index: u64) {
        let (entry, records) = &self.groups[sink].history.entries[&index];
        let Some(ledger) = self.ledger.as_mut().filter(|_| SINKS.contains(&sink) && entry.header.has_batch())
        else {
            return;
        };
        let batch = Batch::from_stored(entry.payload.clone()).unwrap();
        let unmarked = ledger.unmarked.entry((sink, batch.producer_id())).or_default();
        if EntryKind::of(entry) == Some(EntryKind::Records) {
            return unmarked
                .push(str::from_utf8(records[0].value.as_ref().unwrap()).unwrap().parse().unwrap());
        }
        let commit = batch.marker_commits().unwrap();
        for number in std::mem::take(unmarked) {
            ledger.learn_outcome(number, commit);
            self.coverage.reach(if commit { Path::TransactionCommitted } else { Path::TransactionAborted });
            let Attempt { partition, offsets, .. } = &ledger.attempts[number];
            for offset in offsets.clone().filter(|_| commit) {
                let earlier = ledger.copied.insert((sink, *partition, offset), number);
                require!(
                    earlier.is_none(),
                    Invariant::ExactlyOnce,
                    "attempts {earlier:?} and {number} both copied offset {offset} of partition {partition}"
                );
            }
        }
    }

    pub fn unfinished_transactions(&self) -> Option<String> {
        let ledger = self.ledger.as_ref()?;
        let (copied, all) =
            (ledger.copied.len(), SINKS.len() * SOURCE_PARTITIONS as usize * self.source_end() as usize);
        let open = ledger.unmarked.values().flatten().next();
        (copied < all || open.is_some() || !ledger.is_confirmed).then(|| {
            format!(
                "{copied} of {all} records are copied, {open:?} is open, and offsets are {:?}",
                ledger.floors
            )
        })
    }
}

async fn fetch(caller: Caller, group: &str) -> Result<logmill_proto::v1::FetchOffsetsResponse, Error> {
    let request =
        FetchOffsetsRequest { group: group.to_owned(), partitions: Vec::new(), all_partitions: true };
    let fetched = caller.call(GROUPS, move |world, address, respond| {
        world.coordinate(address, |groups, _| Ok(groups.fetch_offsets(&request)), respond);
    });
    fetched.await
}

/// The copiers' offset in each source partition for which no transaction holds another.
pub async fn fetch_offsets(caller: Caller) -> Result<BTreeMap<u32, i64>, Error> {
    let floors = world(|world| world.ledger().floors);
    let fetched = fetch(caller, GROUP).await?;
    let mut offsets: BTreeMap<_, _> = (0..SOURCE_PARTITIONS).map(|partition| (partition, 0)).collect();
    offsets.extend(fetched.offsets.iter().map(|offset| (offset.partition, offset.offset)));
    offsets.retain(|partition, _| fetched.unstable.iter().all(|unstable| unstable.partition != *partition));
    world(|world| {
        world.coverage.reach_if(!fetched.unstable.is_empty(), Path::OffsetUnstable);
        for (partition, &offset) in offsets.iter().map(|(partition, offset)| (*partition as usize, offset)) {
            let floor = floors[partition];
            require!(
                offset >= floor,
                Invariant::Offsets,
                "partition {partition} went from {floor} to {offset}"
            );
            world.ledger().floors[partition] = world.ledger().floors[partition].max(offset);
        }
    });
    Ok(offsets)
}

async fn watch_offsets() {
    loop {
        if let Ok(offsets) = fetch_offsets(Caller { from: None, repeats: true, timeout: 700 }).await {
            world(|world| {
                let at_end = offsets.values().filter(|offset| **offset == world.source_end());
                world.ledger().is_confirmed =
                    !world.is_stormy() && at_end.count() == SOURCE_PARTITIONS as usize;
            });
        }
        sleep(400).await;
    }
}

/// Commits a rising offset outside any transaction. What it fetches is the last that was acknowledged, or one
/// whose outcome it never learnt.
async fn commit_plainly() {
    let (caller, group) = (Caller { from: None, repeats: false, timeout: 700 }, "plain");
    let (mut acknowledged, mut in_doubt) = (None, Vec::new());
    for offset in 0.. {
        if world(|world| world.is_stormy()) {
            let offsets = vec![GroupOffset { topic: SOURCE.to_owned(), offset, ..GroupOffset::default() }];
            let request = CommitOffsetsRequest { group: group.to_owned(), offsets, ..Default::default() };
            match caller
                .call(GROUPS, move |world, address, respond| world.commit_offsets(address, request, respond))
                .await
            {
                Ok(()) => acknowledged = Some(offset),
                Err(error) if error.code().may_have_happened() => in_doubt.push(offset),
                Err(_) => {}
            }
        }
        sleep(400).await;
        if let Ok(fetched) = fetch(caller, group).await {
            let found = fetched.offsets.first().map(|offset| offset.offset);
            let is_right = found == acknowledged || found.is_some_and(|found| in_doubt.contains(&found));
            require!(
                is_right,
                Invariant::Offsets,
                "offset {found:?} was fetched after {acknowledged:?} was committed"
            );
        }
    }
}
