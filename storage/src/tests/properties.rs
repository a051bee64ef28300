//! Random programs against the model. `PROPTEST_CASES` sets how many.

use proptest::prelude::*;

use super::harness::{Harness, Op};
use super::*;

fn program(len: usize) -> impl Strategy<Value = Vec<(Op, u64)>> {
    let op = prop_oneof![
        10 => Just(Op::Append),
        2 => Just(Op::Vote),
        4 => Just(Op::Commit),
        2 => Just(Op::Truncate),
        2 => Just(Op::Roll),
        1 => Just(Op::RecordSyncedIndex),
        5 => Just(Op::StepSync),
        4 => Just(Op::StepClean),
        4 => Just(Op::StepSnapshot),
        3 => Just(Op::Sync),
        3 => Just(Op::Clean),
        1 => prop_oneof![Just(Op::Reopen), Just(Op::PowerLoss)],
    ];
    prop::collection::vec((op, any::<u64>().no_shrink()), 1..len)
}

fn segment_bytes() -> impl Strategy<Value = u64> {
    prop_oneof![Just(1), Just(700), Just(20_000), Just(1 << 20)]
}

fn cases(default: u32) -> ProptestConfig {
    let config = ProptestConfig::default();
    if std::env::var_os("PROPTEST_CASES").is_some() {
        config
    } else {
        ProptestConfig { cases: default, ..config }
    }
}

fn simulated(seed: u64, segment_bytes: u64) -> (SimFs, Harness) {
    let sim = SimFs::new(seed);
    (sim.clone(), Harness::new(Arc::new(sim.clone()), Some(sim), DIR.into(), segment_bytes))
}

fn run_checked(mut harness: Harness, program: &[(Op, u64)]) {
    for &(op, seed) in program {
        harness.run(op, seed);
        harness.check(seed);
    }
    harness.recover(true);
    harness.check(0);
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn the_log_matches_the_model(program in program(120), seed: u64, segment_bytes in segment_bytes()) {
        run_checked(simulated(seed, segment_bytes).1, &program);
    }
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn the_log_matches_the_model_on_the_real_disk(program in program(80), segment_bytes in segment_bytes()) {
        let dir = tempfile::tempdir().unwrap();
        run_checked(Harness::new(Arc::new(OsFs), None, dir.path().join("log"), segment_bytes), &program);
    }

    #[test]
    fn a_fault_at_any_io_leaves_an_allowed_state(program in program(45), seed: u64, segment_bytes in segment_bytes()) {
        let (sim, mut harness) = simulated(seed, segment_bytes);
        let before = sim.io_count();
        program.iter().for_each(|&(op, seed)| harness.run(op, seed));

        for io in 0..sim.io_count() - before {
            let (sim, mut harness) = simulated(seed, segment_bytes);
            // A power loss, a killed process, or one failed call; the last two with a power loss later.
            let fault = seed.wrapping_add(io) % 4;
            harness.lose_power_on_error = fault < 2;
            if fault < 3 { sim.crash_after(io) } else { sim.fail_after(io) }
            program.iter().for_each(|&(op, seed)| harness.run(op, seed));
            harness.recover(true);
            harness.check(seed);
        }
    }
}
