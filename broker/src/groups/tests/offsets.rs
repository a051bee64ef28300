use ErrorCode::*;

use super::*;
use crate::{
    coordinator::{DAY, FormatError, MINUTE, Machine},
    groups::machine::Verified,
};

const PRODUCER: i64 = 77;

impl Test {
    fn commit_as(
        &mut self,
        who: Option<&GroupMembership>,
        transaction: Option<Verified>,
        topic: &str,
        offset: i64,
    ) -> Result<(), ErrorCode> {
        let offsets = vec![GroupOffset { topic: topic.into(), offset, ..Default::default() }];
        let request =
            CommitOffsetsRequest { group: "g".into(), member: who.cloned(), offsets, transaction: None };
        let result = self.rig.machine.commit(self.rig.now, &request, vec![Ok(5)], transaction);
        self.wait(0);
        result.map(|outcomes| assert_eq!(outcomes, [Outcome::default()])).map_err(|error| error.code())
    }

    fn commit_in(&mut self, serial: u64, offset: i64) -> Result<(), ErrorCode> {
        let verified = Verified { producer_id: PRODUCER, serial, asked_at: self.rig.now };
        self.commit_as(None, Some(verified), "t", offset)
    }

    fn end(&mut self, serial: u64, commit: bool) {
        self.rig.machine.end_transaction(self.rig.now, "g", PRODUCER, serial, commit);
        self.wait(0);
    }

    /// The offsets by topic, and how many partitions are unstable.
    fn offsets(&self) -> (Vec<i64>, usize) {
        let request = FetchOffsetsRequest { group: "g".into(), all_partitions: true, ..Default::default() };
        let (offsets, unstable) = self.rig.machine.fetch(&request);
        (offsets.iter().map(|(offset, _)| offset.offset).collect(), unstable.len())
    }
}

#[test]
fn only_members_of_the_generation_commit_and_not_while_they_await_an_assignment() {
    let (mut test, members) = Test::stable(&[consumer("a", "t"), consumer("b", "t")]);
    assert_eq!(test.commit_as(None, None, "t", 1), Err(UnknownMember));
    test.leave(&members[1]);
    assert_eq!(test.commit_as(Some(&members[1]), None, "t", 2), Err(UnknownMember));
    assert_eq!(test.commit_as(Some(&members[0]), None, "t", 3), Ok(()));
    let ticket = test.rejoin(&members[0], consumer("a", "t"));
    let next = member(&test.joined(ticket).unwrap());
    assert_eq!(test.commit_as(Some(&members[0]), None, "t", 4), Err(IllegalGeneration));
    assert_eq!(test.commit_as(Some(&next), None, "t", 5), Err(RebalanceInProgress));
    assert_eq!(test.offsets(), (vec![3], 0));
}

#[test]
fn an_offset_is_stored_as_given_and_a_bad_one_fails_alone() {
    let mut test = Test::new();
    let good = GroupOffset {
        topic: "t".into(),
        partition: 3,
        offset: -9,
        leader_epoch: Some(0),
        metadata: "é".into(),
    };
    let wordy = GroupOffset { partition: 4, metadata: "x".repeat(4097), ..good.clone() };
    let request =
        CommitOffsetsRequest { group: "g".into(), offsets: vec![good.clone(), wordy], ..Default::default() };
    let outcomes = test.rig.machine.commit(test.rig.now, &request, vec![Ok(5), Ok(5)], None).unwrap();
    let codes: Vec<_> = outcomes.iter().map(|outcome| outcome.error.as_ref().map(Error::code)).collect();
    assert_eq!(codes, [None, Some(RecordTooLarge)]);

    test.wait(0);
    test.rig.fail_over();
    let all = FetchOffsetsRequest { group: "g".into(), all_partitions: true, ..Default::default() };
    assert_eq!(test.rig.machine.fetch(&all).0, [(good, 5)]);
}

#[test]
fn transactional_offsets_count_once_committed() {
    let mut test = Test::new();
    test.commit_in(1, 10).unwrap();
    test.rig.fail_over();
    assert_eq!(test.offsets(), (vec![], 1));
    test.end(1, true);
    test.commit_in(2, 20).unwrap();
    test.end(1, true);
    assert_eq!(test.offsets(), (vec![10], 1), "a late repeat must not end the next transaction");
    test.end(2, false);
    test.rig.fail_over();
    assert_eq!((test.offsets(), test.rig.live_keys()), ((vec![10], 0), 1));
}

#[test]
fn offsets_that_arrive_after_their_transaction_ended_are_refused() {
    let mut test = Test::new();
    let verified = Verified { producer_id: PRODUCER, serial: 1, asked_at: test.rig.now };
    test.end(1, false);
    assert_eq!(test.commit_as(None, Some(verified), "t", 1), Err(InvalidTransactionState));
    test.wait(10 * MINUTE);
    assert_eq!(test.commit_as(None, Some(verified), "t", 1), Err(Unavailable));
    assert_eq!(test.offsets(), (vec![], 0));
}

#[test]
fn a_transaction_does_not_undo_a_later_commit() {
    let mut test = Test::new();
    test.commit_in(1, 10).unwrap();
    test.commit_as(None, None, "t", 20).unwrap();
    test.end(1, true);
    assert_eq!(test.offsets(), (vec![20], 0));
}

#[test]
fn offsets_expire_a_week_after_the_group_empties() {
    let lasting = JoinGroupRequest { session_timeout_ms: 30 * MINUTE as u32, ..consumer("a", "t") };
    let (mut test, members) = Test::stable(&[lasting]);
    test.commit_as(Some(&members[0]), None, "t", 1).unwrap();
    test.commit_as(Some(&members[0]), None, "unsubscribed", 2).unwrap();
    for _ in 0..8 * 24 * 3 {
        test.heartbeat(&members[0]).unwrap();
        test.wait(20 * MINUTE);
    }
    assert_eq!(test.offsets(), (vec![1], 0));

    test.leave(&members[0]);
    test.wait(7 * DAY - MINUTE);
    test.rig.fail_over();
    assert_eq!(test.offsets(), (vec![1], 0));
    test.wait(2 * MINUTE);
    assert_eq!((test.rig.machine.list(), test.rig.live_keys()), (vec![], 0));
}

#[test]
fn restored_offsets_are_kept_for_a_week_from_the_restore() {
    let (mut test, members) = Test::stable(&[consumer("a", "t")]);
    test.commit_as(Some(&members[0]), None, "t", 1).unwrap();
    test.leave(&members[0]);
    test.wait(MINUTE);
    test.rig.now += 10 * DAY;
    test.rig.fail_over();
    crate::coordinator::Machine::set_restored_at(&mut test.rig.machine, test.rig.now);
    test.wait(7 * DAY - MINUTE);
    assert_eq!(test.offsets(), (vec![1], 0));
    test.wait(2 * MINUTE);
    assert_eq!(test.rig.machine.list(), vec![]);
}

#[test]
fn deleting_spares_what_members_use() {
    let (mut test, members) = Test::stable(&[consumer("a", "t")]);
    test.commit_as(Some(&members[0]), None, "t", 1).unwrap();
    test.commit_as(Some(&members[0]), None, "u", 2).unwrap();
    let partitions = ["t", "u"].map(|topic| TopicPartition { topic: topic.into(), partition: 0 }).into();
    let outcomes =
        test.rig.machine.delete_offsets(&DeleteOffsetsRequest { group: "g".into(), partitions }).unwrap();
    assert_eq!(outcomes[0].error.as_ref().map(Error::code), Some(GroupNotEmpty));
    assert_eq!(test.offsets(), (vec![1], 0));
    assert_eq!(test.rig.machine.delete("g").unwrap_err().code(), GroupNotEmpty);

    test.leave(&members[0]);
    test.rig.machine.delete("g").unwrap();
    test.wait(0);
    test.rig.fail_over();
    assert_eq!((test.rig.machine.delete("g").unwrap_err().code(), test.rig.live_keys()), (UnknownGroup, 0));
}

#[test]
fn the_stored_format_is_fixed_and_a_newer_one_is_refused() {
    let mut test = Test::new();
    test.commit_as(None, None, "t", 9).unwrap();
    let change = test.rig.log[0].clone();
    assert_eq!(change.key, b"\x08\x02\x12\x01g\x1a\x01t"[..]);
    assert_eq!(change.value.unwrap(), b"\x01\x08\x09\x20\x05\x28\x80\xb8\x99\x29"[..]);
    let mut groups = Groups::new(0);
    assert!(matches!(groups.load(&change.key, Some(b"\x02")), Err(FormatError::UnknownVersion(2))));
    assert!(matches!(groups.load(b"\x08\x09", None), Err(FormatError::UnknownKind(9))));
}
