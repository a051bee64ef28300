//! The checker passes a true history, and names the anomaly in each falsified one.

use std::collections::BTreeSet;

use super::{
    checker::{Anomaly, Anomaly::*, check},
    history::*,
};

const KEY: u32 = 0;

/// One partition, which has each write but the failed one at the offset of its id.
///
/// | Id | Write |
/// |---|---|
/// | 0, 1 | Acknowledged |
/// | 2 | Aborted |
/// | 3, 4 | In a transaction whose commit was not answered |
/// | 5 | Not answered |
/// | 6 | Failed |
struct Story {
    history: History,
    committed: Vec<Entry>,
    everything: Vec<Entry>,
}

impl Story {
    fn new() -> Self {
        let mut history = History { transactions: vec![Fate::Aborted, Fate::Unknown], ..History::default() };
        for transaction in [None, None, Some(0), Some(1), Some(1), None, None] {
            history.begin_write("writer", KEY, transaction);
        }
        (0..5).for_each(|id| history.writes[id].outcome = Outcome::Acknowledged(id as i64));
        history.writes[6].outcome = Outcome::Failed;
        let mut story = Self { history, committed: Vec::new(), everything: Vec::new() };
        story.committed = story.entries(&[0, 1, 3, 4, 5]);
        story.everything = story.entries(&[0, 1, 2, 3, 4, 5]);
        story
    }

    fn entries(&self, ids: &[usize]) -> Vec<Entry> {
        ids.iter().map(|id| Entry { offset: *id as i64, record: self.history.writes[*id].record }).collect()
    }

    fn partition(&self) -> u32 {
        self.history.writes[0].record.partition()
    }

    fn poll(&mut self, committed_only: bool, from: i64, ids: &[usize]) -> &mut Vec<Entry> {
        let (partition, entries) = (self.partition(), self.entries(ids));
        self.history.polls.push(Poll { reader: "reader", partition, committed_only, from, entries });
        &mut self.history.polls.last_mut().unwrap().entries
    }

    fn change_log(&mut self, change: impl Fn(&mut Vec<Entry>)) {
        change(&mut self.committed);
        change(&mut self.everything);
    }

    fn append(&mut self, id: usize) {
        let record = self.history.writes[id].record;
        self.change_log(|log| log.push(Entry { offset: 6, record }));
    }

    /// With results that are right for the log.
    fn ending(&self) -> Ending {
        let mut ending = Ending::default();
        ending.committed[self.partition() as usize] = self.committed.clone();
        ending.everything[self.partition() as usize] = self.everything.clone();
        ending.copies.push(("copy", ending.committed.clone()));
        for Entry { record, .. } in &self.committed {
            for (totals, key, amount) in [
                (&mut ending.sums, record.key.to_string(), record.amount),
                (&mut ending.counts, record.amount.to_string(), 1),
            ] {
                let total = totals.table.entry(key.clone()).or_default();
                *total += amount;
                totals.outputs.entry(key).or_default().push(*total);
            }
        }
        ending
    }
}

fn anomalies(history: &History, ending: &Ending) -> Vec<Anomaly> {
    Vec::from_iter(check(history, ending).into_iter().map(|(anomaly, _)| anomaly).collect::<BTreeSet<_>>())
}

#[track_caller]
fn assert_finds<T>(expected: &[Anomaly], change: impl FnOnce(&mut Story) -> T) {
    let mut story = Story::new();
    change(&mut story);
    assert_eq!(anomalies(&story.history, &story.ending()), expected);
}

#[test]
fn whatever_an_unanswered_call_did_is_accepted() {
    assert_finds(&[], |story| {
        story.poll(true, 0, &[0, 1, 3, 4, 5]);
        story.poll(false, 1, &[1, 2, 3]);
    });
    assert_finds(&[], |story| story.change_log(|log| log.retain(|entry| entry.offset != 5)));
    assert_finds(&[], |story| story.committed.retain(|entry| !(3..=4).contains(&entry.offset)));
    assert_finds(&[], |story| {
        story.history.writes[0].outcome = Outcome::Unknown;
        story.change_log(|log| log.retain(|entry| entry.offset != 0));
        story.append(0);
    });
}

#[test]
fn lost_records_are_found() {
    assert_finds(&[Lost], |story| story.change_log(|log| log.retain(|entry| entry.offset != 1)));
    assert_finds(&[Lost], |story| story.everything.remove(2));
    assert_finds(&[Lost], |story| story.history.transactions[0] = Fate::Committed);
}

#[test]
fn repeated_reordered_and_invented_records_are_found() {
    assert_finds(&[Repeated], |story| story.append(1));
    assert_finds(&[Repeated], |story| story.append(5));
    assert_finds(&[Reordered], |story| {
        story.history.writes[0].outcome = Outcome::Acknowledged(6);
        story.change_log(|log| log.retain(|entry| entry.offset != 0));
        story.append(0);
    });
    assert_finds(&[Invented], |story| story.change_log(|log| log.last_mut().unwrap().record.amount = 99));
    assert_finds(&[Invented], |story| story.change_log(|log| log.last_mut().unwrap().record.id = 99));
}

#[test]
fn aborted_reads_and_torn_transactions_are_found() {
    assert_finds(&[AbortedRead], |story| story.append(6));
    assert_finds(&[AbortedRead], |story| story.committed = story.everything.clone());
    assert_finds(&[AbortedRead], |story| story.poll(true, 2, &[2]).len());
    assert_finds(&[AbortedRead], |story| {
        story.poll(true, 3, &[3]);
        story.committed = story.entries(&[0, 1, 5]);
    });
    assert_finds(&[TornTransaction], |story| story.committed = story.entries(&[0, 1, 3, 5]));
}

#[test]
fn offsets_with_two_values_are_found() {
    assert_finds(&[TwoValues], |story| story.history.writes[1].outcome = Outcome::Acknowledged(0));
    assert_finds(&[TwoValues], |story| story.poll(false, 1, &[5])[0].offset = 1);
    assert_finds(&[TwoValues], |story| story.committed.last_mut().unwrap().offset = 9);
    assert_finds(&[TwoValues], |story| {
        story.poll(false, 5, &[5]);
        story.change_log(|log| log.retain(|entry| entry.offset != 5));
    });
}

#[test]
fn polls_and_offsets_that_skip_or_go_back_are_found() {
    assert_finds(&[Skipped], |story| story.poll(true, 0, &[0, 3]).len());
    assert_finds(&[Skipped], |story| story.poll(false, 2, &[3]).len());
    assert_finds(&[WentBack], |story| story.poll(true, 1, &[0, 1]).len());
    assert_finds(&[WentBack], |story| story.poll(true, 0, &[0, 0]).len());
    assert_finds(&[Stale], |story| {
        story.history.readings.push(Reading { what: "an end".into(), known: 5, found: 4 })
    });
    assert_finds(&[UnexpectedError], |story| story.history.complaints.push("a job failed".into()));
}

#[test]
fn wrong_results_are_found() {
    fn sums(ending: &mut Ending) -> &mut Vec<i64> {
        ending.sums.outputs.get_mut(&KEY.to_string()).unwrap()
    }
    fn copy(ending: &mut Ending) -> &mut Vec<Entry> {
        ending.copies[0].1.iter_mut().find(|entries| !entries.is_empty()).unwrap()
    }
    let story = Story::new();
    assert_eq!(sums(&mut story.ending()), &[1, 3, 7, 12, 18]);
    let changes: [fn(&mut Ending); 10] = [
        |ending| copy(ending).truncate(4),
        |ending| copy(ending).swap(0, 1),
        |ending| copy(ending).extend_from_within(4..),
        |ending| *sums(ending) = vec![1, 3, 3, 18],
        |ending| *sums(ending) = vec![3, 1, 18],
        |ending| *sums(ending) = vec![1, 4, 18],
        |ending| *sums(ending) = vec![1, 12],
        |ending| ending.sums.table.clear(),
        |ending| ending.counts.table.values_mut().for_each(|count| *count += 1),
        |ending| ending.counts.table.extend([("stray".to_owned(), 1)]),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut ending = story.ending();
        change(&mut ending);
        assert_eq!(anomalies(&story.history, &ending), [WrongResult], "change {number}");
    }
    assert_finds(&[WrongResult], |story| {
        let found = Rows::from([("deleted".into(), "1".into())]);
        story.history.tables.push(TableRead { what: "a scan", written: Rows::new(), found })
    });
}
