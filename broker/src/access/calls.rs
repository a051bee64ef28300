//! The rights that each call on a group or a transaction needs. They are those that Kafka asks for.

use logmill_proto::v1::{
    Operation::{Delete, Describe, Read, Write},
    *,
};

use super::{
    Resource::{Group, Topic, TransactionalId},
    Rights,
};
use crate::coordinator::check_count;

/// The items that were taken out of a request, each with its place and the reason.
type Withheld = Vec<(usize, Error)>;

/// A coordinator's request with the answer `Response`. No call can be served without this.
pub(crate) trait Call<Response> {
    /// Refuses the request, or takes out the items that the caller has no right to.
    fn admit(&mut self, rights: &Rights) -> Result<Withheld, Error>;

    /// Takes out of the answer what the caller may not see, and answers for the withheld items.
    fn amend(_response: &mut Response, _rights: &Rights, _withheld: Withheld) {}
}

/// Calls that need one right on the resource that a field names.
macro_rules! needs {
    ($($request:ident -> $response:ident: $operation:ident on $resource:ident($field:ident);)*) => {$(
        impl Call<$response> for $request {
            fn admit(&mut self, rights: &Rights) -> Result<Withheld, Error> {
                rights.check($operation, $resource(&self.$field)).map(|()| Vec::new())
            }
        }
    )*};
}

needs! {
    JoinGroupRequest -> JoinGroupResponse: Read on Group(group);
    SyncGroupRequest -> SyncGroupResponse: Read on Group(group);
    HeartbeatRequest -> HeartbeatResponse: Read on Group(group);
    LeaveGroupRequest -> LeaveGroupResponse: Read on Group(group);
    DescribeGroupRequest -> GroupDescription: Describe on Group(group);
    DeleteGroupRequest -> DeleteGroupResponse: Delete on Group(group);
    InitTransactionsRequest -> TransactionalProducer: Write on TransactionalId(transactional_id);
}

impl Call<CommitOffsetsResponse> for CommitOffsetsRequest {
    fn admit(&mut self, rights: &Rights) -> Result<Withheld, Error> {
        if self.transaction.is_some() {
            check_producer(rights, &self.transaction)?;
        }
        rights.check(Read, Group(&self.group))?;
        withhold(&mut self.offsets, |offset| rights.check(Read, Topic(&offset.topic)))
    }

    fn amend(response: &mut CommitOffsetsResponse, _: &Rights, withheld: Withheld) {
        answer_for(&mut response.offsets, withheld);
    }
}

impl Call<DeleteOffsetsResponse> for DeleteOffsetsRequest {
    fn admit(&mut self, rights: &Rights) -> Result<Withheld, Error> {
        rights.check(Delete, Group(&self.group))?;
        withhold(&mut self.partitions, |partition| rights.check(Read, Topic(&partition.topic)))
    }

    fn amend(response: &mut DeleteOffsetsResponse, _: &Rights, withheld: Withheld) {
        answer_for(&mut response.partitions, withheld);
    }
}

impl Call<FetchOffsetsResponse> for FetchOffsetsRequest {
    fn admit(&mut self, rights: &Rights) -> Result<Withheld, Error> {
        rights.check(Describe, Group(&self.group))?;
        check_count(self.partitions.len())?;
        self.partitions.iter().try_for_each(|partition| rights.check(Describe, Topic(&partition.topic)))?;
        Ok(Vec::new())
    }

    fn amend(response: &mut FetchOffsetsResponse, rights: &Rights, _: Withheld) {
        response.offsets.retain(|offset| rights.allows(Describe, Topic(&offset.topic)));
        response.unstable.retain(|partition| rights.allows(Describe, Topic(&partition.topic)));
    }
}

impl Call<ListGroupsResponse> for ListGroupsRequest {
    fn admit(&mut self, _: &Rights) -> Result<Withheld, Error> {
        Ok(Vec::new())
    }

    fn amend(response: &mut ListGroupsResponse, rights: &Rights, _: Withheld) {
        response.groups.retain(|group| rights.allows(Describe, Group(&group.group)));
    }
}

impl Call<AddToTransactionResponse> for AddToTransactionRequest {
    fn admit(&mut self, rights: &Rights) -> Result<Withheld, Error> {
        check_producer(rights, &self.producer)?;
        check_count(self.partitions.len() + self.groups.len())?;
        self.partitions.iter().try_for_each(|partition| rights.check(Write, Topic(&partition.topic)))?;
        self.groups.iter().try_for_each(|group| rights.check(Read, Group(group)))?;
        Ok(Vec::new())
    }
}

impl Call<TransactionalProducer> for EndTransactionRequest {
    fn admit(&mut self, rights: &Rights) -> Result<Withheld, Error> {
        check_producer(rights, &self.producer).map(|()| Vec::new())
    }
}

impl Call<ListTransactionsResponse> for ListTransactionsRequest {
    fn admit(&mut self, _: &Rights) -> Result<Withheld, Error> {
        Ok(Vec::new())
    }

    fn amend(response: &mut ListTransactionsResponse, rights: &Rights, _: Withheld) {
        response
            .transactions
            .retain(|found| rights.allows(Describe, TransactionalId(id_of(&found.producer))));
        response.transactions.iter_mut().for_each(|found| hide_others(found, rights));
    }
}

impl Call<TransactionDescription> for DescribeTransactionRequest {
    fn admit(&mut self, rights: &Rights) -> Result<Withheld, Error> {
        rights.check(Describe, TransactionalId(&self.transactional_id)).map(|()| Vec::new())
    }

    fn amend(response: &mut TransactionDescription, rights: &Rights, _: Withheld) {
        hide_others(response, rights);
    }
}

fn hide_others(transaction: &mut TransactionDescription, rights: &Rights) {
    transaction.partitions.retain(|partition| rights.allows(Describe, Topic(&partition.topic)));
    transaction.groups.retain(|group| rights.allows(Describe, Group(group)));
}

fn id_of(producer: &Option<TransactionalProducer>) -> &str {
    producer.as_ref().map_or("", |producer| &producer.transactional_id)
}

fn check_producer(rights: &Rights, producer: &Option<TransactionalProducer>) -> Result<(), Error> {
    rights.check(Write, TransactionalId(id_of(producer)))
}

fn withhold<T>(items: &mut Vec<T>, check: impl Fn(&T) -> Result<(), Error>) -> Result<Withheld, Error> {
    check_count(items.len())?;
    let (mut withheld, mut places) = (Vec::new(), 0..);
    items.retain(|item| {
        let denied = places.next().zip(check(item).err());
        let kept = denied.is_none();
        withheld.extend(denied);
        kept
    });
    Ok(withheld)
}

fn answer_for(outcomes: &mut Vec<Outcome>, withheld: Withheld) {
    let mut answered = std::mem::take(outcomes).into_iter();
    for (place, error) in withheld {
        let before = place.saturating_sub(outcomes.len());
        outcomes.extend(answered.by_ref().take(before));
        outcomes.push(Outcome { error: Some(error) });
    }
    outcomes.extend(answered);
}
