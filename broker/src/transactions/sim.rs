//! The transaction coordinator's calls, for the simulator.

use logmill_proto::v1::{EndTransactionRequest, Error, InitTransactionsRequest, TransactionalProducer};

use super::{
    machine::{Ending, Target, Transactions},
    records::{Place, Producer},
};
use crate::sim::{Coordinator, Effect, Marker, PartitionId, TopicId, coordinator::Kind};

/// How a transaction ended, and who must be told.
pub struct Markers {
    /// Its transactional id.
    pub name: String,
    /// What to tell them.
    pub marker: Marker,
    /// The partitions.
    pub partitions: Vec<PartitionId>,
    /// The groups.
    pub groups: Vec<String>,
}

pub(crate) fn effect(ending: Ending) -> Effect {
    let Ending { transactional_id: name, producer, serial, commit, partitions, groups } = ending;
    let (producer_id, producer_epoch) = (producer.id, producer.epoch as i16);
    let marker = Marker { producer_id, producer_epoch, commit, coordinator_epoch: 0, serial };
    let id = |place: Place| PartitionId { topic: TopicId(place.topic_id), index: place.partition };
    Effect::End(Markers { name, marker, partitions: partitions.into_iter().map(id).collect(), groups })
}

fn place(partition: &PartitionId) -> Place {
    Place { topic_id: partition.topic.0, partition: partition.index }
}

impl Coordinator {
    fn transactions(&mut self) -> &mut Transactions {
        let Kind::Transactions(machine) = &mut self.0 else { panic!("it does not coordinate transactions") };
        machine
    }

    /// Takes over a transactional id. `spare_id` is an unused producer id.
    pub fn init(
        &mut self,
        now: i64,
        request: &InitTransactionsRequest,
        spare_id: i64,
    ) -> Result<TransactionalProducer, Error> {
        let (name, current) = (&request.transactional_id, request.current.as_ref().map(Producer::from));
        Ok(self.transactions().init(now, name, request.timeout_ms, current, spare_id)?.named(name))
    }

    /// Adds to the producer's transaction, opening one if there is none.
    pub fn add(
        &mut self,
        now: i64,
        producer: &TransactionalProducer,
        partitions: &[PartitionId],
        groups: &[String],
    ) -> Result<(), Error> {
        let places: Vec<_> = partitions.iter().map(place).collect();
        self.transactions().add(now, &producer.transactional_id, producer.into(), &places, groups)
    }

    /// The serial of the open transaction, if the partition, or the group of that name, will get its marker.
    pub fn verify(
        &mut self,
        producer: &TransactionalProducer,
        target: Result<PartitionId, &str>,
    ) -> Result<u64, Error> {
        let target = target.map_or_else(Target::Group, |partition| Target::Partition(place(&partition)));
        self.transactions().verify(&producer.transactional_id, producer.into(), target)
    }

    /// Decides the transaction, and gives the producer that may begin the next.
    pub fn end(
        &mut self,
        now: i64,
        request: &EndTransactionRequest,
        spare_id: i64,
    ) -> Result<TransactionalProducer, Error> {
        let producer = request.producer.clone().unwrap_or_default();
        let (name, spare_id) = (&producer.transactional_id, request.new_epoch.then_some(spare_id));
        Ok(self.transactions().end(now, name, (&producer).into(), request.commit, spare_id)?.named(name))
    }

    /// Takes note that the markers are written.
    pub fn complete(&mut self, now: i64, name: &str, serial: u64) {
        self.transactions().complete(now, name, serial);
    }
}
