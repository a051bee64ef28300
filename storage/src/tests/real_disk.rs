//! What only real files, maps and threads can show.

use std::sync::mpsc;

use super::*;

fn create_on_disk(dir: &Path, segment_bytes: u64) -> Log {
    Log::create(Arc::new(OsFs), dir, config(segment_bytes), Checkpoint::default(), HardState::default())
        .unwrap()
}

#[test]
fn borrowed_bytes_outlive_truncation_trimming_and_destruction() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("log");
    let mut log = create_on_disk(&dir, 1 << 20);
    ["kept", "old"].iter().for_each(|text| append_text(&mut log, text));
    let borrowed = all_entries(&log);

    log.truncate(2).unwrap();
    append_text(&mut log, "new");
    assert_eq!(texts(&log), ["kept", "new"]);
    clean(&mut log, Some(0), None).unwrap();
    drop(log);
    Log::destroy(&OsFs, &dir).unwrap();
    assert!(Log::list(&OsFs, parent.path()).unwrap().is_empty());
    assert_eq!([&borrowed[0].payload, &borrowed[1].payload], ["kept", "old"]);
}

#[test]
fn a_file_cut_at_any_byte_of_its_tail_opens() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("log");
    let mut log = create_on_disk(&dir, 1 << 20);
    append_text(&mut log, "first");
    let first_end = log.reader().size_bytes() as usize;
    append_text(&mut log, "second");
    let end = log.reader().size_bytes() as usize;
    drop(log);
    let (segment, state) = (files(&OsFs, &dir, ".log").remove(0), dir.join("state"));
    let (whole, unmarked) = (std::fs::read(&segment).unwrap(), std::fs::read(&state).unwrap());
    for at in first_end..=end {
        std::fs::write(&segment, &whole[..at]).unwrap();
        std::fs::write(&state, &unmarked).unwrap();
        let (log, _) = Log::open(Arc::new(OsFs), &dir, LogConfig::default()).unwrap();
        assert_eq!(texts(&log), ["first", "second"][..if at == end { 2 } else { 1 }]);
    }
}

#[test]
fn replay_trusts_only_what_opening_has_verified() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("log");
    let mut log = create_on_disk(&dir, 1 << 20);
    append_text(&mut log, "in a sealed segment");
    log.roll().unwrap();
    append_text(&mut log, "in the active one");
    log.sync().unwrap();
    drop(log);
    let (mut log, Recovered { replay, .. }) = Log::open(Arc::new(OsFs), &dir, config(1 << 20)).unwrap();
    append_text(&mut log, "in a later write");
    assert!(replay.entries(1, 3, usize::MAX).unwrap() == all_entries(&log));

    for path in files(&OsFs, &dir, ".log") {
        let (bytes, file) = (std::fs::read(&path).unwrap(), OsFs.open(&path).unwrap());
        for at in (0..bytes.len())
            .filter(|&at| bytes[at..].starts_with(b"in a") || bytes[at..].starts_with(b"in the"))
        {
            file.write_at(at as u64, &mut [std::io::IoSlice::new(b"X")]).unwrap();
        }
    }
    let readable = |reader: &LogReader| [1, 2, 3].map(|index| reader.entries(index, index, 0).is_ok());
    assert_eq!(readable(&replay), [false, true, false]);
    assert_eq!(readable(&log.reader()), [false; 3]);
}

#[test]
fn only_bytes_in_a_map_count_as_mapped() {
    let parent = tempfile::tempdir().unwrap();
    let mut log = create_on_disk(&parent.path().join("log"), 1 << 20);
    append_text(&mut log, "stored");
    let payload = all_entries(&log).remove(0).payload;
    drop(log);
    assert!(is_mapped(&payload) && is_mapped(&payload[1..3]));
    assert!(!is_mapped(&Bytes::copy_from_slice(&payload)) && !is_mapped(&vec![1; 8 << 20]));
}

#[test]
fn one_append_may_have_more_parts_than_a_system_call_takes_and_outgrow_the_map() {
    let parent = tempfile::tempdir().unwrap();
    let mut log = create_on_disk(&parent.path().join("log"), 1 << 30);
    let entry = |index: u64| Entry {
        header: EntryHeader { index, term: 1, ..EntryHeader::default() },
        origin: index.to_string().into(),
        payload: vec![index as u8; 700].into(),
    };
    let entries: Vec<Entry> = (1..=3000).map(entry).collect();
    log.append(&entries[..1]).unwrap();
    let early = all_entries(&log);
    log.append(&entries[1..]).unwrap();
    assert!(early == entries[..1] && all_entries(&log) == entries);
}

#[test]
fn readers_see_the_latest_values_while_other_threads_sync_and_compact() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("log");
    let mut log = create_on_disk(&dir, 2000);
    let reader = log.reader();
    let (appended, to_read) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for (index, offset) in to_read {
                reader.entries(0, index, usize::MAX).unwrap();
                let found = reader.read(offset, u64::MAX, 0).unwrap();
                assert!(found[0].header.base_offset >= offset);
            }
        });
        for round in 0..20 {
            let (index, term) = (log.synced_index(), log.term(log.synced_index()).unwrap());
            let policy =
                CleanPolicy { through_index: index, trim_before_offset: None, compact: Some(compaction(0)) };
            let clean = log.begin_clean(Checkpoint { index, term, data: Bytes::new() }, policy);
            let sync = log.begin_sync();
            let (clean, sync) = (scope.spawn(|| clean.run()), scope.spawn(|| sync.map(SyncJob::run)));
            for key in 0..30 {
                append_records(&mut log, &format!("{key}={round}"));
                appended.send((log.last_index(), log.next_offset() - 1)).unwrap();
            }
            append_text(&mut log, "uncommitted");
            if round % 3 == 0 {
                log.truncate(log.last_index()).unwrap();
            }
            log.finish_clean(clean.join().unwrap().unwrap());
            sync.join().unwrap().into_iter().for_each(|synced| log.finish_sync(synced.unwrap()));
        }
        drop(appended);
    });
    clean(&mut log, None, Some(compaction(0))).unwrap();
    drop(log);
    let (log, _) = Log::open(Arc::new(OsFs), &dir, LogConfig::default()).unwrap();
    let latest: Vec<String> = (0..30).map(|key| format!("{}:{key}=19", 570 + key)).collect();
    assert_eq!(records(&log), latest.join(" "));
}

/// Cutting a file is the one way to make a map's pages unreadable without a failing disk.
#[test]
fn pages_that_cannot_be_read_are_an_error_and_not_a_signal() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("log");
    let mut log = create_on_disk(&dir, 1 << 20);
    (0..30).for_each(|_| append_text(&mut log, &"x".repeat(10_000)));
    log.roll().unwrap();
    log.sync().unwrap();
    let reader = log.reader();
    let cut = |suffix, bytes| {
        let file = std::fs::File::options().write(true).open(&files(&OsFs, &dir, suffix)[0]).unwrap();
        file.set_len(bytes).unwrap();
    };
    assert_eq!(reader.entries(20, 30, usize::MAX).unwrap().len(), 11);

    cut(".index", 0);
    assert_eq!(reader.entries(20, 30, usize::MAX).unwrap().len(), 11, "an index is rebuilt");
    cut(".log", 100_000);
    let errors = [
        reader.entries(0, 30, usize::MAX).unwrap_err(),
        reader.entries(20, 30, usize::MAX).unwrap_err(),
        reader.verify().unwrap_err(),
        log.snapshot(30).next_chunk(usize::MAX).unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(error, StorageError::Unreadable { .. }), "{error}");
    }
}

#[test]
fn reserved_space_has_real_blocks() {
    use std::os::unix::fs::MetadataExt;
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("log");
    let mut log = create_on_disk(&dir, 1 << 30);
    append_text(&mut log, &"x".repeat(1 << 20));
    let file = std::fs::metadata(&files(&OsFs, &dir, ".log")[0]).unwrap();
    assert!(file.len() >= 2 << 20 && file.blocks() * 512 >= file.len(), "{file:?}");
}

/// Runs in a process of its own, since it takes the maps of the whole process.
#[cfg(target_os = "linux")]
#[test]
fn maps_run_out_with_an_error_while_the_process_can_still_work() {
    const IS_CHILD: &str = "TAKE_ALL_MAPS";
    if std::env::var_os(IS_CHILD).is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.arg("maps_run_out_with_an_error").env(IS_CHILD, "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("log");
    let mut log = create_on_disk(&dir, 1 << 20);
    append_text(&mut log, "before");

    // Large maps, so that the address space runs out first where the limit is in the millions.
    let file = OsFs.create(&parent.path().join("other")).unwrap();
    let mut maps = Vec::with_capacity(1 << 21);
    maps.extend(std::iter::from_fn(|| file.map(64 << 20).ok()));
    let refusal = file.map(64 << 20).unwrap_err().to_string();
    assert!(refusal.contains("vm.max_map_count"), "{refusal}");
    assert_eq!(std::thread::scope(|scope| scope.spawn(|| texts(&log)).join().unwrap()), ["before"]);

    drop(maps);
    log.roll().unwrap();
    append_text(&mut log, "after");
    assert_eq!(texts(&log), ["before", "after"]);
}
