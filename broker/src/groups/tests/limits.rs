use super::*;
use crate::groups::{member::Member, membership::Membership, records::StoredMembership};

#[test]
fn a_group_takes_2000_members() {
    let request = consumer("a", "t");
    let newcomer = || Member::joining(0, &request).unwrap();
    let stored = |number: u32| {
        let mut member = newcomer().stored;
        member.id = number.to_string();
        member
    };
    // Loaded, since each join looks at every member.
    let mut group = Membership::from_stored(StoredMembership {
        state: GroupState::Stable.into(),
        protocol_type: request.protocol_type.clone(),
        members: (0..1999).map(stored).collect(),
        ..Default::default()
    });
    let outcomes = [1, 2].map(|number| {
        let joined = group.join(0, Ticket(number), &request, newcomer(), number.into(), &mut Vec::new());
        joined.map_err(|error| error.code())
    });
    assert_eq!(outcomes, [Ok(()), Err(ErrorCode::GroupFull)]);
}

#[test]
fn all_groups_together_take_128_mib() {
    let Rig { mut machine, now, .. } = Rig::<Groups>::new();
    let protocols = vec![GroupProtocol { name: "range".into(), metadata: vec![0; 1 << 20].into() }];
    let large = JoinGroupRequest { protocols, initial_delay_ms: 1, ..consumer("a", "t") };
    let first_refusal = (1..=130).find_map(|number: u64| {
        let request = JoinGroupRequest { group: number.to_string(), ..large.clone() };
        machine.join(now, Ticket(number), &request).err().map(|error| (number, error.code()))
    });
    assert_eq!(first_refusal, Some((128, ErrorCode::Overloaded)));
}
