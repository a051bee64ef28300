use logmill_proto::v1::{Error, ErrorCode, ErrorCode::*, TransactionState as State};

use super::{
    machine::{Ending, Target, Transactions},
    records::{Place, Producer},
};
use crate::coordinator::{DAY, Machine, Rig};

const TIMEOUT: u32 = 10_000;
const PLACE: Place = Place { topic_id: 3, partition: 1 };
const SPARE_ID: i64 = 200;

/// The transactional id "x".
struct Test(Rig<Transactions>);

fn code<T>(result: Result<T, Error>) -> Result<T, ErrorCode> {
    result.map_err(|error| error.code())
}

impl Test {
    /// With a transaction open on `PLACE` and the group "g".
    fn open() -> (Self, Producer) {
        let mut test = Self(Rig::new());
        let producer = test.0.machine.init(test.0.now, "x", TIMEOUT, None, 100).unwrap();
        test.add(producer).unwrap();
        test.0.commit();
        (test, producer)
    }

    fn init(&mut self, current: Option<Producer>) -> Result<Producer, ErrorCode> {
        code(self.0.machine.init(self.0.now, "x", TIMEOUT, current, SPARE_ID))
    }

    fn add(&mut self, producer: Producer) -> Result<(), ErrorCode> {
        code(self.0.machine.add(self.0.now, "x", producer, &[PLACE], &["g".into()]))
    }

    fn end(&mut self, producer: Producer, commit: bool, new_epoch: bool) -> Result<Producer, ErrorCode> {
        code(self.0.machine.end(self.0.now, "x", producer, commit, new_epoch.then_some(SPARE_ID)))
    }

    fn verify(&self, producer: Producer, target: Target) -> Result<u64, ErrorCode> {
        code(self.0.machine.verify("x", producer, target))
    }

    /// Writes the markers of the one transaction that is ending.
    fn finish(&mut self) -> Ending {
        let [ending] = <[Ending; 1]>::try_from(self.0.commit()).unwrap();
        self.0.machine.complete(self.0.now, "x", ending.serial);
        self.0.commit();
        ending
    }

    fn state(&self) -> State {
        self.0.machine.describe("x").unwrap().0.state()
    }
}

#[test]
fn a_decision_is_final_and_the_next_transaction_waits_for_its_markers() {
    let (mut test, producer) = Test::open();
    assert_eq!(test.end(producer, true, false), Ok(producer));
    assert_eq!(test.end(producer, true, false), Ok(producer));
    assert_eq!(test.end(producer, false, false), Err(InvalidTransactionState));
    assert_eq!(test.add(producer), Err(ConcurrentTransactions));
    test.0.wait(2 * i64::from(TIMEOUT));

    let (partitions, groups) = (vec![PLACE], vec!["g".into()]);
    let expected =
        Ending { transactional_id: "x".into(), producer, serial: 1, commit: true, partitions, groups };
    assert_eq!(test.finish(), expected);
    assert_eq!(test.end(producer, true, false), Ok(producer));
    test.add(producer).unwrap();
    assert_eq!(test.verify(producer, Target::Group("g")), Ok(2));
}

#[test]
fn only_writes_that_will_get_a_marker_are_verified() {
    let (mut test, producer) = Test::open();
    assert_eq!(test.verify(producer, Target::Partition(PLACE)), Ok(1));
    let recreated = Place { topic_id: 4, ..PLACE };
    assert_eq!(test.verify(producer, Target::Partition(recreated)), Err(InvalidTransactionState));
    assert_eq!(test.verify(producer, Target::Group("h")), Err(InvalidTransactionState));
    assert_eq!(test.verify(Producer { id: 1, ..producer }, Target::Group("g")), Err(UnknownTransactionalId));
    test.end(producer, false, false).unwrap();
    assert_eq!(test.verify(producer, Target::Partition(PLACE)), Err(InvalidTransactionState));
}

#[test]
fn a_new_coordinator_writes_the_markers_that_were_left() {
    let (mut test, producer) = Test::open();
    test.end(producer, true, false).unwrap();
    let lost = test.0.commit();
    test.0.fail_over();
    assert_eq!([test.finish()], lost[..]);
    test.0.fail_over();
    assert_eq!((test.0.commit(), test.state()), (vec![], State::CompleteCommit));
}

#[test]
fn a_new_producer_aborts_and_fences_the_old() {
    let (mut test, old) = Test::open();
    assert_eq!(test.init(None), Err(ConcurrentTransactions));
    let ending = test.finish();
    assert_eq!((ending.commit, ending.producer.epoch), (false, 1));
    assert_eq!(test.init(None), Ok(Producer { epoch: 2, ..old }));
    assert_eq!(test.add(old), Err(ProducerFenced));
    assert_eq!(test.end(old, false, true), Err(ProducerFenced));
    assert_eq!(test.init(Some(old)), Err(ProducerFenced));
}

#[test]
fn a_timeout_aborts_even_after_failover_and_the_producer_can_recover() {
    let (mut test, producer) = Test::open();
    test.0.wait(i64::from(TIMEOUT) - 1);
    test.0.fail_over();
    assert_eq!(test.state(), State::Ongoing);
    test.0.wait(1);
    assert!(!test.finish().commit);
    assert_eq!(test.end(producer, true, false), Err(ProducerFenced));
    assert_eq!(test.end(producer, true, true), Err(ProducerFenced));
    let next = Producer { epoch: 1, ..producer };
    assert_eq!(test.end(producer, false, true), Ok(next));
    assert_eq!([test.init(Some(producer)), test.init(Some(producer))], [Ok(next), Ok(next)]);
}

#[test]
fn with_new_epochs_a_delayed_call_cannot_end_the_next_transaction() {
    let (mut test, first) = Test::open();
    let second = test.end(first, true, true).unwrap();
    assert_eq!(test.end(first, true, true), Ok(second));
    assert_eq!(test.finish().producer, second);
    test.add(second).unwrap();
    assert_eq!(test.end(first, true, true), Err(ProducerFenced));
    assert_eq!(test.state(), State::Ongoing);
}

#[test]
fn the_last_epoch_marks_the_old_id_and_the_producer_gets_a_new_one() {
    let mut test = Test(Rig::new());
    let mut producer = test.0.machine.init(test.0.now, "x", TIMEOUT, None, 100).unwrap();
    while producer.epoch < 32_766 {
        producer = test.init(None).unwrap();
    }
    test.add(producer).unwrap();
    let next = Producer { id: SPARE_ID, epoch: 0 };
    assert_eq!([test.end(producer, true, true), test.end(producer, true, true)], [Ok(next), Ok(next)]);
    assert_eq!(test.finish().producer, Producer { id: 100, epoch: 32_767 });
}

#[test]
fn an_unused_id_is_forgotten_after_a_week() {
    let (mut test, producer) = Test::open();
    test.end(producer, true, false).unwrap();
    test.finish();
    test.0.wait(7 * DAY);
    test.0.commit();
    assert_eq!((test.add(producer), test.0.live_keys()), (Err(UnknownTransactionalId), 0));
}

#[test]
fn timeouts_over_a_quarter_of_an_hour_are_refused() {
    assert_eq!(code(Transactions::new(0).init(0, "x", 900_001, None, 1)), Err(InvalidTimeout));
}

#[test]
fn open_transactions_take_bounded_memory_and_give_it_back() {
    let mut machine = Transactions::new(0);
    let groups: Vec<_> = (0..16).map(|number| format!("{number:01024}")).collect();
    let open = |machine: &mut Transactions, id: i64| {
        let producer = machine.init(0, &id.to_string(), TIMEOUT, None, id).unwrap();
        code(machine.add(0, &id.to_string(), producer, &[], &groups))
    };
    let refused = (0..3000).find(|id| open(&mut machine, *id) == Err(Overloaded));
    assert_eq!(refused, Some(2048));
    machine.end(0, "0", Producer { id: 0, epoch: 0 }, true, None).unwrap();
    machine.complete(0, "0", 1);
    assert_eq!(open(&mut machine, 2048), Ok(()));
}

#[test]
fn a_transaction_has_10_000_partitions_and_16_groups() {
    let (mut test, producer) = Test::open();
    let mut add = |partitions: u32, groups: u32| {
        let partitions = Vec::from_iter((0..partitions).map(|partition| Place { partition, ..PLACE }));
        let groups = Vec::from_iter((1..groups).map(|number| format!("g{number:02}")));
        code(test.0.machine.add(test.0.now, "x", producer, &partitions, &groups))
    };
    assert_eq!([add(10_001, 1), add(0, 17)], [Err(InvalidArgument); 2]);
    assert_eq!(add(10_000, 16), Ok(()));
}

#[test]
fn a_coordinator_holds_100_000_ids_and_still_serves_those() {
    let mut machine = Transactions::new(0);
    let mut init = |id: i64| code(machine.init(0, &id.to_string(), TIMEOUT, None, id)).map(drop);
    assert_eq!((0..100_000).try_for_each(&mut init), Ok(()));
    assert_eq!([init(100_000), init(0)], [Err(Overloaded), Ok(())]);
}
