//! Snapshots between two logs, and streams that went wrong on the way.

use super::*;
use crate::format::frame::FrameHeader;

fn leader() -> Log {
    let mut log = create(&SimFs::new(1), 300);
    ["a=1 b=1", "a c=1"].iter().for_each(|records| append_records(&mut log, records));
    [0, 1000].into_iter().for_each(|now| clean(&mut log, None, Some(compaction(now))).unwrap());
    ["d=1", "e=1", "f=1"].iter().for_each(|records| append_records(&mut log, records));
    log
}

fn chunks(log: &Log) -> Vec<Bytes> {
    let mut source = log.snapshot(log.last_index());
    std::iter::from_fn(|| source.next_chunk(0).unwrap()).collect()
}

fn receive(fs: &SimFs, chunks: Vec<Bytes>, checkpoint: Checkpoint) -> Result<StagedLog, StorageError> {
    let mut sink = SnapshotSink::create(Arc::new(fs.clone()), DIR)?;
    chunks.into_iter().try_for_each(|chunk| sink.write(chunk))?;
    sink.finish(checkpoint)
}

#[test]
fn a_laggard_loses_the_value_whose_tombstone_it_missed() {
    let (leader, fs) = (leader(), SimFs::new(2));
    let mut laggard = create(&fs, 300);
    append_records(&mut laggard, "a=1 b=1");
    laggard.set_hard_state(HardState { term: 4, vote: 2, commit: 1 });
    laggard.sync().unwrap();
    let reader = laggard.reader();

    laggard.install(receive(&fs, chunks(&leader), checkpoint_at_end(&leader)).unwrap()).unwrap();
    assert_eq!(reader.entries(0, 5, usize::MAX).unwrap(), all_entries(&leader));
    assert_eq!(files(&fs, DIR, ".log").len(), reader.segments().len());
    fs.power_loss();
    let (laggard, recovered) = open(&fs).unwrap();
    assert_eq!(records(&laggard), "1:b=1 3:c=1 4:d=1 5:e=1 6:f=1");
    assert_eq!((laggard.first_index(), laggard.reader().last_dropped_tombstone()), (3, Some(2)));
    assert_eq!(recovered.hard_state, HardState { term: 4, vote: 2, commit: 5 });
}

#[test]
fn a_stream_with_a_bad_lost_repeated_or_cut_chunk_is_refused_and_leaves_nothing() {
    let (leader, fs) = (leader(), SimFs::new(2));
    let _follower = create(&fs, 300);
    let (good, before) = (chunks(&leader), contents(&fs));
    let assert_refused = |change: &dyn Fn(&mut Vec<Bytes>)| {
        let mut chunks = good.clone();
        change(&mut chunks);
        let error = receive(&fs, chunks, checkpoint_at_end(&leader)).unwrap_err();
        assert!(
            matches!(error, StorageError::BadSnapshot(_) | StorageError::UnknownVersion { .. }),
            "{error}"
        );
        assert!(contents(&fs) == before);
    };
    for (number, chunk) in good.iter().enumerate() {
        assert_refused(&|chunks| drop(chunks.remove(number)));
        assert_refused(&|chunks| chunks.insert(number, chunk.clone()));
        for at in 0..chunk.len() {
            assert_refused(&|chunks| chunks[number].truncate(at));
            assert_refused(&|chunks| {
                chunks[number] = [&chunk[..at], &[!chunk[at]], &chunk[at + 1..]].concat().into()
            });
        }
    }
}

#[test]
fn a_stream_with_good_checksums_and_wrong_numbers_is_refused_or_gives_a_log_that_opens() {
    let leader = leader();
    let good = chunks(&leader);
    let changes: [fn(&mut EntryHeader, u64); 5] = [
        |header, value| header.index = value,
        |header, value| header.term = value,
        |header, value| header.base_offset = value as i64,
        |header, value| header.offset_count = value as u32,
        |header, value| header.flags = value as u8,
    ];
    let (mut position, mut refusals) = (0, 0);
    for (number, chunk) in good.iter().enumerate() {
        let at = if number == 0 { 8 } else { 0 };
        let (tag, item_position) = (u64::from(chunk[at]), (position + at) as u64);
        position += chunk.len();
        for (change, value) in changes
            .iter()
            .flat_map(|change| [0, 1, 3, 9, u64::MAX >> 1, u64::MAX].map(|value| (change, value)))
        {
            let mut header = FrameHeader::decode(&chunk[at + 1..], tag, item_position).unwrap();
            change(&mut header.entry, value);
            let mut chunks = good.clone();
            chunks[number] =
                [&chunk[..=at], &header.encode(tag, item_position), &chunk[at + 65..]].concat().into();

            let fs = SimFs::new(2);
            let mut follower = create(&fs, 300);
            match receive(&fs, chunks, checkpoint_at_end(&leader)) {
                Ok(staged) => follower.install(staged).unwrap(),
                Err(_) => refusals += 1,
            }
            open(&fs).unwrap().0.reader().verify().unwrap();
        }
    }
    assert!(refusals > 100, "only {refusals} were refused");
}

#[test]
fn a_snapshot_that_would_lose_committed_entries_is_refused() {
    let (leader, fs) = (leader(), SimFs::new(2));
    let mut ahead = create(&fs, 300);
    (0..6).for_each(|_| append_text(&mut ahead, "mine"));
    clean(&mut ahead, None, None).unwrap();
    let staged = receive(&fs, chunks(&leader), checkpoint_at_end(&leader)).unwrap();
    assert!(matches!(ahead.install(staged), Err(StorageError::BadSnapshot(_))));
    assert_eq!(texts(&ahead), ["mine"; 6]);
}
