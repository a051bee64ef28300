//! Transactions: writes to several partitions, and a group's offsets, that count together or not at all.
//!
//! Each transaction ends with a new epoch, so no late batch or call can be taken for part of the next.

use std::time::Duration;

use logmill_proto::v1::{
    self, AddToTransactionRequest, EndTransactionRequest, InitTransactionsRequest, TransactionalProducer,
    transactions_client::TransactionsClient,
};

use super::lane::Identity;
use super::{Producer, Shared};
use crate::client::rpc;
use crate::{Checkpoint, Client, Error, ErrorKind, Result};

#[derive(Default)]
pub(super) struct Transaction {
    phase: Phase,
    /// Why it can only be aborted. While this is set, the driver fails every batch.
    pub failure: Option<Error>,
    /// A call of `send_offsets` failed or was dropped.
    offsets_in_doubt: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    Open,
    /// `commit` is waiting for the last records.
    Flushing,
    /// The coordinator may have decided to commit.
    Committing,
}

impl Transaction {
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        match (&self.failure, self.phase) {
            (None, Phase::Open) => Ok(()),
            (None, Phase::Idle) => Err(Error::usage("no transaction is open; call begin() first")),
            (None, _) => Err(Error::usage("the transaction is being committed; let commit() finish first")),
            (Some(failure), _) => Err(must_abort(failure)),
        }
    }
}

fn must_abort(failure: &Error) -> Error {
    failure.clone().context("the transaction has failed and needs abort()").uncertain(false)
}

impl Producer {
    /// Opens a transaction, which takes in every record sent by any clone until it ends.
    ///
    /// The producer needs a [`transactional_id`](crate::ProducerBuilder::transactional_id).
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> logmill_client::Result<()> {
    /// # let cluster = logmill::testing::TestCluster::start(1).await;
    /// # let client = cluster.client();
    /// # client.admin().create_topic("numbers").await?;
    /// # let numbers = client.producer().build().await?.topic::<(), i64>("numbers").await?;
    /// # for number in 1..=3 { numbers.send(&(), &number).await?.await?; }
    /// # client.admin().create_topic("doubled").await?;
    /// let producer = client.producer().transactional_id("doubler").build().await?;
    /// let doubled = producer.topic::<(), i64>("doubled").await?;
    /// let mut consumer = client.consumer().group("doubler").manual_commits().stop_at_end().build::<(), i64>();
    /// consumer.assign_topic("numbers").await?;
    ///
    /// while let Some(record) = consumer.recv().await? {
    ///     producer.begin()?;
    ///     doubled.send(&(), &(2 * record.value)).await?;
    ///     producer.send_offsets(&consumer.checkpoint()?).await?;
    ///     producer.commit().await?;
    /// }
    /// assert_eq!(producer.acknowledged(), 3);
    /// # Ok(()) }
    /// ```
    pub fn begin(&self) -> Result<()> {
        self.shared().with_transaction(|transaction| {
            if transaction.phase != Phase::Idle {
                return Err(Error::usage("a transaction is open already; commit() or abort() it first"));
            }
            transaction.phase = Phase::Open;
            Ok(())
        })
    }

    /// Makes a consumer's progress part of the transaction, so that its group moves on only if the
    /// transaction commits. Fails if the consumer has lost a partition since the checkpoint.
    pub async fn send_offsets(&self, checkpoint: &Checkpoint) -> Result<()> {
        let shared = self.shared();
        let _one_at_a_time = shared.transaction_call.lock().await;
        shared.with_transaction(|transaction| {
            transaction.check_open()?;
            transaction.offsets_in_doubt = true;
            Ok(())
        })?;
        let identity = shared.buffer.lock().identity;
        shared.add_to_transaction(identity, Vec::new(), vec![checkpoint.group().into()]).await?;
        checkpoint.commit_in(shared.holder(identity)).await?;
        shared.with_transaction(|transaction| {
            transaction.offsets_in_doubt = false;
            Ok(())
        })
    }

    /// Flushes, and commits the transaction.
    ///
    /// If the error [may have happened](Error::may_have_happened), or the future is dropped, call it
    /// again to learn the outcome. After any other error, call [`abort`](Self::abort).
    pub async fn commit(&self) -> Result<()> {
        let shared = self.shared();
        let _one_at_a_time = shared.transaction_call.lock().await;
        let in_doubt = shared.with_transaction(|transaction| {
            if transaction.phase == Phase::Committing {
                return Ok(true);
            }
            if transaction.phase != Phase::Flushing {
                transaction.check_open()?;
            }
            if transaction.offsets_in_doubt {
                return Err(Error::usage("send_offsets() did not succeed; call it again, or abort()"));
            }
            transaction.phase = Phase::Flushing;
            Ok(false)
        })?;
        shared.settle().await;
        shared.with_transaction(|transaction| {
            transaction.failure.as_ref().map_or(Ok(()), |failure| Err(must_abort(failure)))?;
            transaction.phase = Phase::Committing;
            Ok(())
        })?;

        let Err(error) = shared.end_transaction(true).await else { return Ok(()) };
        if error.kind() == ErrorKind::TimedOut && (in_doubt || error.may_have_happened()) {
            return Err(error.uncertain(true));
        }
        // The coordinator refused, or was never reached. If an earlier attempt did commit, it refuses the abort.
        shared.with_transaction(|transaction| {
            (transaction.phase, transaction.failure) = (Phase::Open, Some(error.clone()));
            let may_have_happened = in_doubt || error.may_have_happened();
            Err(error.uncertain(may_have_happened))
        })
    }

    /// Aborts the transaction. Records that are still queued fail with [`ErrorKind::Aborted`].
    ///
    /// It can be called again if it fails or is dropped. [`ErrorCode::ProducerFenced`](crate::ErrorCode)
    /// means that another producer has taken the transactional id, and this one is finished.
    pub async fn abort(&self) -> Result<()> {
        let shared = self.shared();
        let _one_at_a_time = shared.transaction_call.lock().await;
        shared.with_transaction(|transaction| match transaction.phase {
            Phase::Idle => Err(Error::usage("no transaction is open; call begin() first")),
            Phase::Committing => {
                Err(Error::usage("the transaction may have committed; call commit() again to find out"))
            }
            Phase::Open | Phase::Flushing => {
                transaction.failure.get_or_insert_with(|| Error::new(ErrorKind::Aborted, "it was aborted"));
                Ok(())
            }
        })?;
        shared.settle().await;
        shared.end_transaction(false).await
    }
}

impl Shared {
    fn with_transaction<T>(&self, change: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        match &mut self.buffer.lock().transaction {
            Some(transaction) => change(transaction),
            None => Err(Error::usage("the producer is not transactional; build it with transactional_id()")),
        }
    }

    fn holder(&self, identity: Identity) -> TransactionalProducer {
        TransactionalProducer {
            transactional_id: self.settings.transactional_id.clone().unwrap_or_default(),
            producer_id: identity.id,
            epoch: identity.epoch.into(),
        }
    }

    pub(super) async fn add_to_transaction(
        &self,
        identity: Identity,
        partitions: Vec<v1::TopicPartition>,
        groups: Vec<String>,
    ) -> Result<()> {
        let request = AddToTransactionRequest { producer: Some(self.holder(identity)), partitions, groups };
        self.client.call(rpc!(TransactionsClient::add_to_transaction, request)).await.map(drop)
    }

    async fn end_transaction(&self, commit: bool) -> Result<()> {
        let producer = Some(self.holder(self.buffer.lock().identity));
        let request = EndTransactionRequest { producer, commit, new_epoch: true };
        let next = identity(self.client.call(rpc!(TransactionsClient::end_transaction, request)).await?)?;
        let mut buffer = self.buffer.lock();
        buffer.identity = next;
        buffer.transaction = Some(Transaction::default());
        buffer.first_failure = None;
        Ok(())
    }
}

/// Takes over a transactional id.
pub(super) async fn take_over(client: &Client, id: &str, timeout: Duration) -> Result<Identity> {
    let timeout_ms = timeout.as_millis().try_into().unwrap_or(u32::MAX);
    let request = InitTransactionsRequest { transactional_id: id.into(), timeout_ms, current: None };
    identity(client.call(rpc!(TransactionsClient::init_transactions, request)).await?)
}

fn identity(holder: TransactionalProducer) -> Result<Identity> {
    let epoch =
        holder.epoch.try_into().map_err(|_| Error::protocol("the coordinator gave an epoch out of range"))?;
    Ok(Identity { id: holder.producer_id, epoch })
}
