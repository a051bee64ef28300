//! Bounds the work that decompresses batches, of which each may grow from a few kilobytes to 64 MiB.

use logmill_proto::v1::Error;
use tokio::sync::Semaphore;

use crate::error::{blocking, unavailable};

/// For checking the compressed batches that clients send.
pub(super) static CHECKS: Turns = Turns(Semaphore::const_new(8));
/// For lookups by time and plain records. They wait for the disk too, which must not hold up writes.
pub(crate) static LOOKUPS: Turns = Turns(Semaphore::const_new(4));

/// How much of one kind of work the process does at once.
pub(crate) struct Turns(Semaphore);

impl Turns {
    /// Runs the work off the async threads, once it is its turn.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        // In a task, so that a caller that is dropped cannot free a turn early, nor one that is stalled keep it.
        let task = tokio::spawn(async move {
            let _turn = self.0.acquire().await;
            blocking(work).await
        });
        task.await.map_err(|_| unavailable("the node is stopping"))?
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_keeps_its_turn_until_it_ends_even_without_its_caller() {
        static ONE: Turns = Turns(Semaphore::const_new(1));
        let (start, started) = oneshot::channel::<()>();
        let (finish, finished) = oneshot::channel::<()>();
        let caller = tokio::spawn(ONE.run(move || {
            start.send(()).unwrap();
            finished.blocking_recv().unwrap();
        }));
        started.await.unwrap();
        caller.abort();
        assert!(caller.await.unwrap_err().is_cancelled());
        assert_eq!(ONE.0.available_permits(), 0);

        finish.send(()).unwrap();
        assert_eq!(ONE.run(|| 7).await.unwrap(), 7);
        assert_eq!(ONE.0.available_permits(), 1);
    }
}
