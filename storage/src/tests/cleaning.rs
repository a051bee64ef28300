//! Compaction and trimming by example, and a full disk.

use logmill_record::Compression;

use super::*;

fn compact(log: &mut Log, compaction: Compaction) {
    clean(log, None, Some(compaction)).unwrap();
}

#[test]
fn a_tombstone_stays_for_its_retention_from_the_first_compaction() {
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1 << 20);
    append_records(&mut log, "a=1 b=1 c=1");
    append_records(&mut log, "a b=2");
    compact(&mut log, compaction(1000));
    assert_eq!(records(&log), "2:c=1 3:a 4:b=2");
    let segment = log.reader().segments()[0];
    assert_eq!((segment.tombstones, segment.tombstones_cleaned_at), (1, Some(1000)));

    // Neither a restart nor a merge with newer tombstones moves the deadline.
    let (mut log, _) = open(&fs).unwrap();
    append_records(&mut log, "c");
    compact(&mut log, compaction(1099));
    assert_eq!((records(&log), log.reader().last_dropped_tombstone()), ("3:a 4:b=2 5:c".into(), None));
    compact(&mut log, Compaction { keep_tombstones_from_offset: 3, ..compaction(1100) });
    assert_eq!(records(&log), "3:a 4:b=2 5:c");
    compact(&mut log, compaction(1100));
    assert_eq!(records(&log), "4:b=2 5:c");
    assert_eq!(open(&fs).unwrap().0.reader().last_dropped_tombstone(), Some(3));
}

#[test]
fn the_last_batch_stays_even_when_it_is_empty() {
    let mut log = create(&SimFs::new(1), 1 << 20);
    append_records(&mut log, "a=1");
    append_batch(&mut log, 2, batch_of(BatchBuilder::new(), "a=aborted b=aborted"));
    append_text(&mut log, "no offsets");
    compact(&mut log, compaction(0));
    assert_eq!(records(&log), "0:a=1");
    let ends: Vec<i64> = all_entries(&log).iter().map(|entry| entry.header.next_offset()).collect();
    assert_eq!((ends, log.first_index()), (vec![1, 3], 4));
}

#[test]
fn a_batch_that_was_kept_whole_supersedes_once_it_is_judged_by_key() {
    let mut log = create(&SimFs::new(1), 1 << 20);
    append_records(&mut log, "a=1");
    append_batch(&mut log, 1, batch_of(BatchBuilder::new(), "a"));
    append_records(&mut log, "b=1");
    compact(&mut log, compaction(0));
    assert_eq!(records(&log), "0:a=1 1:a 2:b=1");
    for (now, left) in [(1000, "1:a 2:b=1"), (2000, "2:b=1")] {
        compact(&mut log, Compaction { verdict: Box::new(|_| Verdict::ByKey), ..compaction(now) });
        assert_eq!(records(&log), left);
    }
}

#[test]
fn an_entry_can_outlive_its_records() {
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1 << 20);
    append_records(&mut log, "a=1");
    append_text(&mut log, "unwanted");
    append_records(&mut log, "a=2");
    append_text(&mut log, "wanted");
    append_records(&mut log, "a=3");
    append_text(&mut log, "wanted at the end");
    let indexes = |log: &Log| -> Vec<_> {
        log.reader().read(0, u64::MAX, usize::MAX).unwrap().iter().map(|entry| entry.header.index).collect()
    };
    let keep = |entry: &Entry| match entry.header.index {
        3 | 4 | 6 => Verdict::ByKeyKeepingEntry,
        _ => Verdict::ByKey,
    };
    compact(&mut log, Compaction { verdict: Box::new(keep), ..compaction(0) });
    drop(log);
    let (mut log, _) = open(&fs).unwrap();
    assert_eq!((indexes(&log), records(&log)), (vec![3, 4, 5, 6], "2:a=3".into()));
    compact(&mut log, compaction(0));
    assert_eq!(indexes(&log), [5]);
}

#[test]
fn markers_do_not_supersede_each_other() {
    let mut log = create(&SimFs::new(1), 1 << 20);
    (1..4).for_each(|producer| append_batch(&mut log, 0, Batch::marker(producer, 0, true, 0, 0)));
    compact(&mut log, compaction(0));
    assert_eq!(all_entries(&log).len(), 3);
}

#[test]
fn many_passes_give_the_result_of_one_under_every_compression() {
    for &compression in Compression::ALL {
        let results = [1 << 20, 4000].map(|map_bytes| {
            let fs = SimFs::new(1);
            let mut log = create(&fs, 4000);
            for batch in 0..40 {
                let records: Vec<String> =
                    (0..20).map(|at| format!("k{}={batch}", (batch * 20 + at) * 7 % 300)).collect();
                append_batch(
                    &mut log,
                    0,
                    batch_of(BatchBuilder::new().compression(compression), &records.join(" ")),
                );
            }
            compact(&mut log, Compaction { map_bytes, ..compaction(0) });
            assert_eq!(files(&fs, DIR, ".log").len(), log.reader().segments().len());
            records(&log)
        });
        assert_eq!(results[0], results[1]);
        assert_eq!(results[0].split(' ').count(), 300);
        assert!(results[0].starts_with("500:k200=25 "));
    }
}

#[test]
fn small_segments_are_merged_and_large_unchanged_ones_are_not_rewritten() {
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1);
    (0..20).for_each(|key| append_records(&mut log, &format!("{key}=value")));
    log.set_config(config(1500));
    compact(&mut log, compaction(0));
    let before = files(&fs, DIR, ".log");
    assert_eq!(before.len(), 3);

    append_records(&mut log, "19=new");
    compact(&mut log, compaction(0));
    let after = files(&fs, DIR, ".log");
    assert!(after[0] == before[0] && after[1] != before[1]);
}

#[test]
fn a_second_clean_and_an_unsynced_checkpoint_are_refused() {
    let mut log = create(&SimFs::new(1), 1 << 20);
    append_records(&mut log, "a=1");
    let begin = |log: &mut Log| log.begin_clean(checkpoint_at_end(log), CleanPolicy::default());
    assert!(matches!(begin(&mut log).run(), Err(StorageError::Invalid(_))));
    log.sync().unwrap();
    let first = begin(&mut log);
    assert!(matches!(begin(&mut log).run(), Err(StorageError::Invalid(_))));
    drop(first);
    assert!(begin(&mut log).run().is_ok());
}

#[test]
fn a_job_that_outlives_its_log_leaves_the_next_one_alone() {
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1);
    append_records(&mut log, "a=1");
    log.sync().unwrap();
    let clean = log.begin_clean(checkpoint_at_end(&log), CleanPolicy::default());
    log.set_hard_state(HardState { term: 9, vote: 9, commit: 1 });
    let sync = log.begin_sync().unwrap();
    drop(log);
    Log::destroy(&fs, DIR).unwrap();
    drop(create(&fs, 1));

    let before = contents(&fs);
    assert!(matches!(clean.run(), Err(StorageError::Closed { .. })));
    assert!(matches!(sync.run(), Err(StorageError::Closed { .. })));
    assert!(contents(&fs) == before);
}

#[test]
fn a_full_disk_refuses_writes_but_can_be_reopened_voted_on_and_trimmed() {
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1 << 20);
    for key in 0..600 {
        append_records(&mut log, &format!("{key}={}", "v".repeat(1000)));
        if key % 200 == 199 {
            clean(&mut log, None, None).unwrap();
        }
    }
    drop(log);
    fs.set_capacity(Some(fs.used_bytes()));

    let (mut log, _) = open(&fs).unwrap();
    let entry = Entry { header: next_header(&log, 0), payload: vec![1; 5000].into(), ..Entry::default() };
    assert!(log.append(std::slice::from_ref(&entry)).unwrap_err().is_full_disk());
    log.set_hard_state(HardState { term: 2, vote: 1, commit: 600 });
    log.sync().unwrap();
    assert!(clean(&mut log, None, Some(compaction(0))).unwrap_err().is_full_disk());
    assert_eq!(all_entries(&log).len(), 600);

    clean(&mut log, Some(200), None).unwrap();
    assert_eq!((log.first_index(), log.reader().start_offset()), (201, 200));
    log.append(&[entry]).unwrap();
    log.sync().unwrap();
    fs.power_loss();
    assert_eq!(all_entries(&open(&fs).unwrap().0).len(), 401);
}
