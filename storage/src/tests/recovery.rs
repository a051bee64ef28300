//! What `Log::open` makes of torn, damaged and foreign files.

use super::*;
use crate::format::envelope;

/// The bytes that the segment header takes, and each entry with a text of five letters.
const HEADER: usize = 44;
const FRAME: usize = 64 + 5;

/// Two synced entries, then three of which nothing says that they were synced.
fn log_with_unsynced_tail(seed: u64) -> (SimFs, PathBuf) {
    let fs = SimFs::new(seed);
    let mut log = create(&fs, 1 << 20);
    ["one..", "two.."].iter().for_each(|text| append_text(&mut log, text));
    log.record_synced_index();
    log.sync().unwrap();
    ["three", "four.", "five."].iter().for_each(|text| append_text(&mut log, text));
    (fs.clone(), files(&fs, DIR, ".log").remove(0))
}

#[track_caller]
fn assert_damaged_and_untouched(fs: &SimFs, culprit: &Path) {
    let before = contents(fs);
    match open(fs) {
        Err(StorageError::Damaged { path, .. }) => assert_eq!(path, culprit),
        other => panic!("expected damage, found {:?}", other.map(|(log, _)| texts(&log))),
    }
    assert!(contents(fs) == before, "a damaged log was changed");
}

#[test]
fn a_cut_at_any_byte_keeps_the_whole_entries_or_reports_lost_data() {
    let cuts: [fn(&mut Vec<u8>, usize); 3] =
        [Vec::truncate, |file, at| file[at..].fill(0), |file, at| file[at..].fill(0xA5)];
    for cut in cuts {
        for at in 0..=HEADER + 5 * FRAME {
            let (fs, segment) = log_with_unsynced_tail(1);
            fs.corrupt(&segment, |file| cut(file, at)).unwrap();
            if at < HEADER + 2 * FRAME {
                assert_damaged_and_untouched(&fs, &segment);
                continue;
            }
            let (mut log, _) = open(&fs).unwrap();
            append_text(&mut log, "after");
            log.sync().unwrap();
            fs.power_loss();
            let whole = &["one..", "two..", "three", "four.", "five."][..(at - HEADER) / FRAME];
            assert_eq!(texts(&open(&fs).unwrap().0), [whole, &["after"]].concat(), "cut at byte {at}");
        }
    }
}

#[test]
fn intact_frames_behind_a_torn_one_never_come_back() {
    let (fs, segment) = log_with_unsynced_tail(1);
    fs.flip_bit(&segment, (HEADER + 3 * FRAME - 1) as u64).unwrap();
    let (mut log, recovered) = open(&fs).unwrap();
    assert_eq!((log.last_index(), recovered.torn_bytes), (2, 3 * FRAME as u64));

    // The same size, index and term: "four." would follow on perfectly.
    append_text(&mut log, "THREE");
    log.sync().unwrap();
    fs.power_loss();
    assert_eq!(texts(&open(&fs).unwrap().0), ["one..", "two..", "THREE"]);
}

#[test]
fn a_flipped_bit_in_any_byte_that_a_later_frame_vouches_for_is_damage() {
    for at in 0..HEADER + 2 * FRAME {
        let fs = SimFs::new(at as u64);
        let mut log = create(&fs, 1 << 20);
        ["one..", "two.."].iter().for_each(|text| append_text(&mut log, text));
        log.sync().unwrap();
        append_text(&mut log, "three");
        let segment = files(&fs, DIR, ".log").remove(0);
        fs.flip_bit(&segment, at as u64).unwrap();
        assert_damaged_and_untouched(&fs, &segment);
    }
}

#[test]
fn a_payload_that_looks_like_frames_does_not_turn_a_torn_tail_into_damage() {
    let (other, segment) = log_with_unsynced_tail(2);
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1 << 20);
    let payload = Bytes::from(other.read(&segment).unwrap());
    log.append(&[Entry { header: next_header(&log, 0), payload, ..Entry::default() }]).unwrap();
    fs.flip_bit(&files(&fs, DIR, ".log")[0], HEADER as u64).unwrap();
    assert_eq!(open(&fs).unwrap().0.last_index(), 0);
}

fn log_of_three_segments() -> SimFs {
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1);
    ["one..", "two..", "three"].iter().for_each(|text| append_text(&mut log, text));
    log.set_hard_state(HardState { term: 7, vote: 3, commit: 2 });
    log.sync().unwrap();
    fs
}

#[test]
fn any_missing_or_short_file_is_damage() {
    for path in files(&log_of_three_segments(), DIR, "") {
        let fs = log_of_three_segments();
        fs.corrupt(&path, |file| file.truncate(50)).unwrap();
        assert_damaged_and_untouched(&fs, &path);
        fs.remove_file(&path).unwrap();
        assert_damaged_and_untouched(&fs, &path);
    }
}

#[test]
fn damage_inside_a_sealed_segment_is_never_served() {
    for at in HEADER..HEADER + FRAME {
        let fs = log_of_three_segments();
        fs.flip_bit(&files(&fs, DIR, ".log")[1], at as u64).unwrap();
        let (log, _) = open(&fs).unwrap();
        assert!(log.reader().entries(2, 3, usize::MAX).unwrap_err().is_damaged());
        assert!(log.reader().verify().unwrap_err().is_damaged());
        assert!(log.snapshot(3).next_chunk(usize::MAX).unwrap_err().is_damaged());
        assert_eq!(log.reader().entries(3, 3, usize::MAX).unwrap()[0].payload, "three");
    }
}

#[test]
fn a_frame_out_of_its_place_is_damage_though_its_checksums_hold() {
    use crate::format::{frame::FrameHeader, u64_at};
    for (index, base_offset) in [(1, 0), (3, 0), (2, 1)] {
        let fs = log_of_three_segments();
        let change = |file: &mut Vec<u8>| {
            let (id, at) = (u64_at(file, 16), HEADER as u64);
            let mut header = FrameHeader::decode(&file[HEADER..], id, at).unwrap();
            header.entry = EntryHeader { index, base_offset, ..header.entry };
            file[HEADER..][..64].copy_from_slice(&header.encode(id, at));
        };
        fs.corrupt(&files(&fs, DIR, ".log")[1], change).unwrap();
        let error = open(&fs).unwrap().0.reader().entries(1, 3, usize::MAX).unwrap_err();
        assert!(error.is_damaged() && error.to_string().contains("out of order"), "{error}");
    }
}

#[test]
fn the_vote_survives_damage_to_either_copy_but_both_are_reported() {
    let state = Path::new(DIR).join("state");
    for at in (0..60).chain(4096..4156) {
        let fs = log_of_three_segments();
        fs.flip_bit(&state, at).unwrap();
        assert_eq!(open(&fs).unwrap().1.hard_state, HardState { term: 7, vote: 3, commit: 2 });
        // Opening has mended that copy.
        fs.flip_bit(&state, at ^ 4096).unwrap();
        assert_eq!(open(&fs).unwrap().1.hard_state.vote, 3);
        [at, at ^ 4096].into_iter().for_each(|at| fs.flip_bit(&state, at).unwrap());
        assert_damaged_and_untouched(&fs, &state);
    }
}

#[test]
fn a_crash_while_one_copy_of_the_state_is_bad_spares_the_other() {
    for (seed, io) in (0..60).flat_map(|seed| (0..8).map(move |io| (seed, io))) {
        let fs = SimFs::new(seed);
        let mut log = create(&fs, 1 << 20);
        log.set_hard_state(HardState { term: 7, vote: 3, commit: 0 });
        log.sync().unwrap();
        // Opening will write a new synced mark.
        append_text(&mut log, "one..");
        log.sync().unwrap();
        fs.flip_bit(&Path::new(DIR).join("state"), seed % 2 * 4096 + 20).unwrap();
        fs.crash_after(io);
        drop(open(&fs));
        fs.power_loss();
        assert_eq!(open(&fs).unwrap().1.hard_state.vote, 3);
    }
}

#[test]
fn a_flipped_bit_anywhere_in_the_manifest_is_damage() {
    let manifest = Path::new(DIR).join("manifest");
    for at in 0..log_of_three_segments().read(&manifest).unwrap().len() {
        let fs = log_of_three_segments();
        fs.flip_bit(&manifest, at as u64).unwrap();
        assert_damaged_and_untouched(&fs, &manifest);
    }
}

#[test]
fn a_newer_version_of_any_file_is_refused_untouched() {
    for path in files(&log_of_three_segments(), DIR, "") {
        let fs = log_of_three_segments();
        fs.create(&Path::new(DIR).join("unlisted.log")).unwrap();
        fs.corrupt(&path, |file| {
            let newer = envelope::wrap(&file[..4], 2, b"who knows");
            file[..newer.len()].copy_from_slice(&newer);
        })
        .unwrap();
        let before = contents(&fs);
        let error = open(&fs).unwrap_err();
        assert!(
            matches!(error, StorageError::UnknownVersion { found: 2, supported: 1, .. }),
            "{path:?}: {error}"
        );
        assert!(contents(&fs) == before);
    }
}

#[test]
fn a_missing_or_damaged_index_is_rebuilt_and_saved_again() {
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1 << 20);
    (0..40).for_each(|number| append_text(&mut log, &format!("{number:1000}")));
    clean(&mut log, None, None).unwrap();
    let index = files(&fs, DIR, ".index").remove(0);
    let intact = fs.read(&index).unwrap();
    for remove in [false, true] {
        if remove { fs.remove_file(&index) } else { fs.flip_bit(&index, 40) }.unwrap();
        let (mut log, _) = open(&fs).unwrap();
        assert_eq!(log.reader().entries(31, 40, 0).unwrap()[0].payload, format!("{:1000}", 30));
        clean(&mut log, None, None).unwrap();
        assert_eq!(fs.read(&index).unwrap(), intact);
    }
}

#[test]
fn creating_and_destroying_are_atomic() {
    for (io, seed) in (0..30).flat_map(|io| (0..8).map(move |seed| (io, seed))) {
        let fs = SimFs::new(seed);
        let checkpoint = Checkpoint { index: 1, term: 1, data: "members".into() };
        let exists_whole = || {
            fs.power_loss();
            let exists = Log::list(&fs, "/data").unwrap() == ["log"];
            assert_eq!(fs.list(Path::new("/data")).unwrap_or_default().len(), usize::from(exists));
            assert!(!exists || open(&fs).unwrap().1.checkpoint == checkpoint);
            exists
        };
        fs.crash_after(io);
        let created =
            Log::create(Arc::new(fs.clone()), DIR, config(100), checkpoint.clone(), HardState::default());
        assert!(exists_whole() || created.is_err());
        fs.crash_after(seed);
        let destroyed = Log::destroy(&fs, DIR);
        assert!(!exists_whole() || destroyed.is_err());
    }
}

#[test]
fn directories_left_by_a_killed_process_are_made_durable() {
    let dir = Path::new("/node/data/partitions");
    for (io, seed) in (0..12).flat_map(|io| (0..8).map(move |seed| (io, seed))) {
        let fs = SimFs::new(seed);
        fs.crash_after(io);
        let _ = crate::create_dir_all(&fs, dir);
        fs.restart();
        crate::create_dir_all(&fs, dir).unwrap();
        fs.power_loss();
        assert!(fs.exists(dir).unwrap(), "it is lost after a kill at IO {io}, with seed {seed}");
    }
}

#[test]
fn a_small_file_is_replaced_whole_or_not_at_all() {
    let path = Path::new("/identity");
    for (io, seed) in (0..6).flat_map(|io| (0..8).map(move |seed| (io, seed))) {
        let fs = SimFs::new(seed);
        assert_eq!(read_small_file(&fs, path, b"TEST", 1).unwrap(), None);
        write_small_file(&fs, path, b"TEST", 1, b"old").unwrap();
        fs.crash_after(io);
        let written = write_small_file(&fs, path, b"TEST", 1, b"new");
        fs.power_loss();
        let found = read_small_file(&fs, path, b"TEST", 1).unwrap().unwrap();
        assert!(found == b"new" || (found == b"old" && written.is_err()));
    }
}

#[test]
fn a_failed_sync_is_final_and_reopening_writes_the_lost_pages_again() {
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1 << 20);
    append_text(&mut log, "one..");
    fs.fail_after(0);
    assert!(log.sync().is_err());
    assert!(log.begin_sync().is_none() && log.sync().is_err());

    fs.restart();
    assert_eq!(texts(&open(&fs).unwrap().0), ["one.."]);
    fs.power_loss();
    assert_eq!(texts(&open(&fs).unwrap().0), ["one.."]);
}

#[test]
fn a_steady_append_and_sync_is_one_write_and_one_sync() {
    let fs = SimFs::new(1);
    let mut log = create(&fs, 1 << 20);
    append_text(&mut log, "first");
    log.sync().unwrap();
    let before = fs.io_count();
    append_text(&mut log, "again");
    log.set_hard_state(HardState { commit: 1, ..log.hard_state() });
    log.sync().unwrap();
    assert_eq!(fs.io_count() - before, 2);
    assert!(log.begin_sync().is_none());
}

#[test]
fn entries_that_do_not_fit_and_truncations_of_committed_ones_are_refused() {
    let (mut log, _) = open(&log_of_three_segments()).unwrap();
    let good = next_header(&log, 0);
    let bad = [
        EntryHeader { index: 5, ..good },
        EntryHeader { term: 0, ..good },
        EntryHeader { base_offset: 1, ..good },
        EntryHeader { offset_count: 1, ..good },
    ];
    for header in bad {
        assert!(matches!(log.append(&[Entry { header, ..Entry::default() }]), Err(StorageError::Invalid(_))));
    }
    assert!(matches!(log.truncate(2), Err(StorageError::Invalid(_))));
    log.truncate(3).unwrap();
    assert_eq!(texts(&log), ["one..", "two.."]);
}

#[test]
fn running_out_of_maps_is_an_error_that_passes_and_loses_nothing() {
    let fs = SimFs::new(0);
    let mut log = create(&fs, 1 << 20);
    append_text(&mut log, "kept");
    log.sync().unwrap();
    fs.refuse_maps(true);
    let rolling = log.roll().unwrap_err();
    drop(log);
    for error in [rolling, open(&fs).unwrap_err()] {
        assert!(!error.is_damaged() && error.to_string().starts_with("cannot map"), "{error}");
    }
    fs.refuse_maps(false);
    assert_eq!(texts(&open(&fs).unwrap().0), ["kept"]);
}

#[test]
fn a_log_cannot_start_after_the_last_index() {
    let checkpoint = Checkpoint { index: u64::MAX, ..Checkpoint::default() };
    let created = Log::create(Arc::new(SimFs::new(0)), DIR, config(1), checkpoint, HardState::default());
    assert!(matches!(created, Err(StorageError::Invalid(_))));
}
