use ErrorCode::*;
use GroupState::*;

use super::*;

fn pair() -> (Test, Vec<GroupMembership>) {
    Test::stable(&[consumer("a", "t"), consumer("b", "t")])
}

#[test]
fn members_that_start_together_share_a_generation_and_wait_for_the_leader() {
    let mut test = Test::new();
    let gathering = |name| JoinGroupRequest { initial_delay_ms: 3000, ..consumer(name, "t") };
    let a = test.join(&gathering("a"));
    test.wait(2000);
    let b = test.join(&gathering("b"));
    test.wait(2999);
    assert!(test.is_parked(a) && test.is_parked(b));
    test.wait(1);
    let (a, b) = (test.joined(a).unwrap(), test.joined(b).unwrap());
    assert_eq!((a.generation, b.generation, a.members.len(), b.members.len()), (1, 1, 2, 0));

    let (a, b) = (member(&a), member(&b));
    let follower = test.sync(&b, &[]);
    assert!(test.is_parked(follower));
    assert_eq!(test.heartbeat(&a), Ok(()));
    let leader = test.sync(&a, std::slice::from_ref(&b));
    assert_eq!(test.assignment(follower), Ok(b.member_id.into()));
    assert_eq!(test.assignment(leader), Ok(Bytes::new()));
}

#[test]
fn an_id_given_first_makes_no_member_and_lapses() {
    let mut test = Test::new();
    let request = JoinGroupRequest { id_first: true, ..consumer("a", "t") };
    let [used, unused] = [(); 2].map(|()| {
        let ticket = test.join(&request);
        member(&test.joined(ticket).unwrap())
    });
    assert_eq!((used.generation, test.shape()), (-1, (Empty, 0, 0)));
    test.wait(1);
    test.rejoin(&used, request.clone());
    assert_eq!(test.shape(), (CompletingRebalance, 1, 1));
    test.wait(SESSION - 1);
    let late = test.rejoin(&unused, request);
    assert_eq!(test.joined(late), Err(UnknownMember));
}

#[test]
fn the_leader_gets_each_members_newest_subscription() {
    let (mut test, members) = pair();
    let same = test.rejoin(&members[1], consumer("b", "t"));
    assert_eq!((test.joined(same).unwrap().generation, test.shape()), (1, (Stable, 1, 2)));

    test.rejoin(&members[1], consumer("b", "u"));
    assert_eq!(test.heartbeat(&members[0]), Err(RebalanceInProgress));
    let leader = test.rejoin(&members[0], consumer("a", "t"));
    assert_eq!(test.joined(leader).unwrap().members[1].metadata, consumer("b", "u").protocols[0].metadata);
    assert_eq!(test.heartbeat(&members[0]), Err(IllegalGeneration));
}

#[test]
fn the_leaders_rejoin_starts_a_rebalance() {
    let (mut test, members) = pair();
    test.rejoin(&members[0], consumer("a", "t"));
    assert_eq!(test.shape(), (PreparingRebalance, 1, 2));
}

#[test]
fn a_silent_member_expires() {
    let (mut test, members) = pair();
    test.keep_alive(&members[1], SESSION);
    assert_eq!(test.heartbeat(&members[0]), Err(UnknownMember));
    let rejoined = test.rejoin(&members[1], consumer("b", "t"));
    assert_eq!(test.joined(rejoined).unwrap().leader, members[1].member_id);
}

#[test]
fn a_parked_member_outlasts_its_session_and_one_that_never_rejoins_is_dropped() {
    let (mut test, members) = Test::stable(&[consumer("a", "t")]);
    let newcomer = test.join(&consumer("b", "t"));
    test.keep_alive(&members[0], REBALANCE - 5000);
    assert!(test.is_parked(newcomer));
    test.keep_alive(&members[0], 5000);
    assert_eq!(test.joined(newcomer).unwrap().members.len(), 1);
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let (mut test, members) = pair();
    let tickets =
        [test.rejoin(&members[0], consumer("a", "t")), test.rejoin(&members[1], consumer("b", "t"))];
    let [leader, follower] = tickets.map(|ticket| member(&test.joined(ticket).unwrap()));
    let waiting = test.sync(&follower, &[]);
    test.keep_alive(&leader, REBALANCE);
    assert_eq!(test.assignment(waiting), Err(RebalanceInProgress));
    assert_eq!(test.shape(), (PreparingRebalance, 2, 1));
}

#[test]
fn the_protocol_is_chosen_by_vote_among_those_that_all_offer() {
    let offering = |name, protocols: &[&str]| {
        let protocols =
            protocols.iter().map(|name| GroupProtocol { name: name.to_string(), ..Default::default() });
        JoinGroupRequest { protocols: protocols.collect(), ..consumer(name, "t") }
    };
    let (mut test, _) = Test::stable(&[
        offering("a", &["z", "y", "x"]),
        offering("b", &["z", "x", "y"]),
        offering("c", &["x", "y"]),
    ]);
    assert_eq!(test.rig.machine.describe("g").unwrap().protocol, "x");
    for stranger in
        [offering("d", &["z"]), JoinGroupRequest { protocol_type: "connect".into(), ..offering("d", &["x"]) }]
    {
        let ticket = test.join(&stranger);
        assert_eq!(test.joined(ticket), Err(InconsistentGroupProtocol));
    }
    assert_eq!(test.shape(), (Stable, 1, 3));
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_former_self() {
    let (mut test, members) = Test::stable(&[static_consumer("a"), static_consumer("b")]);
    let ticket = test.join(&JoinGroupRequest { id_first: true, ..static_consumer("a") });
    let joined = test.joined(ticket).unwrap();
    assert!(joined.skip_assignment && joined.leader == joined.member_id);
    assert_eq!((joined.generation, &joined.former_member_id), (1, &members[0].member_id));

    test.rig.fail_over();
    let synced = test.sync(&member(&joined), &[]);
    assert_eq!(test.assignment(synced), Ok(members[0].member_id.clone().into()));
    assert_eq!(test.heartbeat(&members[0]), Err(FencedInstance));
    assert_eq!(test.heartbeat(&members[1]), Ok(()));

    assert_eq!(test.leave(&GroupMembership { instance_id: "a".into(), ..Default::default() }), None);
    assert_eq!(test.shape(), (PreparingRebalance, 1, 1));
}

#[test]
fn a_static_member_that_misses_a_rebalance_keeps_its_place() {
    let (mut test, members) = Test::stable(&[static_consumer("a")]);
    let newcomer = test.join(&consumer("b", "t"));
    test.keep_alive(&members[0], REBALANCE);
    let joined = test.joined(newcomer).unwrap();
    assert_eq!((joined.members.len(), &joined.leader), (2, &joined.member_id));
}

#[test]
fn a_new_coordinator_forces_no_rebalance() {
    let (mut test, members) = pair();
    test.wait(SESSION - 1);
    test.rig.fail_over();
    test.wait(SESSION - 1);
    assert_eq!(members.iter().map(|who| test.heartbeat(who)).collect::<Vec<_>>(), [Ok(()), Ok(())]);
    let synced = test.sync(&members[1], &[]);
    assert_eq!(test.assignment(synced), Ok(members[1].member_id.clone().into()));
}

#[test]
fn a_new_coordinator_finishes_a_rebalance() {
    let (mut test, members) = pair();
    test.leave(&members[1]);
    test.rig.fail_over();
    assert_eq!(test.heartbeat(&members[0]), Err(RebalanceInProgress));
    let ticket = test.rejoin(&members[0], consumer("a", "t"));
    let leader = member(&test.joined(ticket).unwrap());
    test.rig.fail_over();
    test.sync(&leader, &[]);
    assert_eq!(test.shape(), (Stable, 2, 1));
}

#[test]
fn refused_calls_leave_no_group_behind() {
    let mut test = Test::new();
    let ghost = GroupMembership { member_id: "ghost".into(), ..Default::default() };
    let unknown = test.rejoin(&ghost, consumer("a", "t"));
    let hasty = test.join(&JoinGroupRequest { session_timeout_ms: 1, ..consumer("a", "t") });
    assert_eq!([test.joined(unknown), test.joined(hasty)], [Err(UnknownMember), Err(InvalidTimeout)]);
    assert_eq!(test.leave(&ghost), Some(UnknownMember));
    assert!(test.rig.machine.list().is_empty() && test.rig.log.is_empty());
}

#[test]
fn a_groups_size_is_bounded() {
    let mut test = Test::new();
    let protocols = vec![GroupProtocol { name: "range".into(), metadata: vec![0; 1 << 20].into() }];
    let large = JoinGroupRequest { protocols, initial_delay_ms: 1, ..consumer("a", "t") };
    let tickets: Vec<_> = (0..8).map(|_| test.join(&large)).collect();
    assert_eq!(test.joined(tickets[7]), Err(GroupFull));
    assert_eq!(test.shape(), (PreparingRebalance, 0, 7));
}

/// Whatever members do, each parked call is answered exactly once, and the group empties when they stop.
#[test]
fn random_calls_are_all_answered() {
    for seed in 0..200 {
        let (mut test, mut random) = (Test::new(), fastrand::Rng::with_seed(seed));
        let mut tickets = Vec::new();
        for _ in 0..60 {
            let group = test.rig.machine.describe("g").unwrap_or_default();
            let known = random.choice(&group.members).cloned().unwrap_or_default();
            let who = GroupMembership {
                member_id: known.member_id,
                generation: group.generation,
                ..Default::default()
            };
            let newcomer =
                [consumer("n", "t"), static_consumer("s"), static_consumer("z")][random.usize(..3)].clone();
            match random.u8(..8) {
                0 => tickets.push(
                    test.join(&JoinGroupRequest { initial_delay_ms: random.u32(..2) * 3000, ..newcomer }),
                ),
                1..=3 => tickets.push(test.rejoin(&who, consumer("r", ["t", "u"][random.usize(..2)]))),
                4 | 5 => tickets.push(test.sync(&who, &[])),
                6 if random.bool() => _ = test.leave(&who),
                _ => test.keep_alive(&who, random.i64(1..=8) * 5000),
            }
        }
        test.wait(4 * REBALANCE);
        assert!(tickets.iter().all(|ticket| !test.is_parked(*ticket)), "seed {seed}");
        assert!(test.rig.machine.list().iter().all(|group| group.state() == Empty), "seed {seed}");
    }
}
