//! The threads that run tasks, apart from Raft's and tokio's.
//!
//! Stage code stays on the thread that made it, so each future is given to one lane for good. It may compute
//! for milliseconds and fault pages in, and it can still wait on tokio's timers and channels. A lane starts
//! when it is first needed.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::mpsc, task::LocalSet};

/// How long one turn may take before the lane counts as stuck in user code.
const STUCK_AFTER: Duration = Duration::from_secs(3);
/// User code gets the stack that a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Runs futures until it is dropped.
pub struct Pool {
    size: usize,
    lanes: Vec<(Arc<Mutex<Lane>>, mpsc::UnboundedSender<Starter>)>,
    seats: u64,
}

type Starter = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Lane {
    load: usize,
    /// The seat whose turn it is, and since when.
    turn: Option<(u64, Instant)>,
}

impl Lane {
    fn stuck_in(&self) -> Option<u64> {
        self.turn.filter(|(_, since)| since.elapsed() > STUCK_AFTER).map(|(seat, _)| seat)
    }
}

/// A future's share of its lane.
pub struct Seat {
    id: u64,
    lane: Arc<Mutex<Lane>>,
    load: usize,
}

impl Seat {
    /// Whether another future has held the lane for so long that this one had better start again elsewhere.
    pub fn is_blocked(&self) -> bool {
        self.lane.lock().stuck_in().is_some_and(|seat| seat != self.id)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lane.lock().load -= self.load;
    }
}

impl Pool {
    /// A pool that keeps up to `size` lanes free to run.
    pub fn new(size: usize) -> Self {
        Self { size, lanes: Vec::new(), seats: 0 }
    }

    /// Makes a future on the lane with the least load, and runs it to its end.
    pub fn spawn<F: Future<Output = ()> + 'static>(
        &mut self,
        load: usize,
        make: impl FnOnce() -> F + Send + 'static,
    ) -> io::Result<Seat> {
        let chosen = self.choose()?;
        let (lane, starters) = &self.lanes[chosen];
        lane.lock().load += load;
        self.seats += 1;
        let seat = Seat { id: self.seats, lane: lane.clone(), load };
        let (id, lane) = (seat.id, lane.clone());
        let timed = async move || {
            let mut future = pin!(make());
            poll_fn(|context| {
                lane.lock().turn = Some((id, Instant::now()));
                let polled = future.as_mut().poll(context);
                lane.lock().turn = None;
                polled
            })
            .await
        };
        let start = move || drop(tokio::task::spawn_local(async move { timed().await }));
        starters.send(Box::new(start)).map_err(|_| io::Error::other("its thread has ended"))?;
        Ok(seat)
    }

    fn choose(&mut self) -> io::Result<usize> {
        let free = self.lanes.iter().enumerate().filter_map(|(index, (lane, _))| {
            let lane = lane.lock();
            lane.stuck_in().is_none().then_some((lane.load, index))
        });
        let free: Vec<_> = free.collect();
        if let Some(&(_, index)) = free.iter().min().filter(|(load, _)| *load == 0 || free.len() >= self.size)
        {
            return Ok(index);
        }
        let (starters, mut queue) = mpsc::unbounded_channel::<Starter>();
        let runtime = Handle::current();
        thread::Builder::new().name("logmill-task".into()).stack_size(STACK_BYTES).spawn(move || {
            let _timers_and_spawning = runtime.enter();
            run_here(LocalSet::new().run_until(async {
                while let Some(start) = queue.recv().await {
                    start();
                }
            }));
        })?;
        self.lanes.push((Arc::default(), starters));
        Ok(self.lanes.len() - 1)
    }
}

/// Runs a future on this thread, with a wake-up that nothing else can use up.
///
/// Tokio's `block_on` will not do: it shares its parker with `try_recv`, which parks while a sender is half-way
/// through. A wake-up that came meanwhile is then lost, and the lane sleeps for good.
fn run_here(future: impl Future<Output = ()>) {
    struct Alarm {
        has_rung: AtomicBool,
        sleeper: Thread,
    }

    impl Wake for Alarm {
        fn wake(self: Arc<Self>) {
            self.has_rung.store(true, SeqCst);
            self.sleeper.unpark();
        }
    }

    let alarm = Arc::new(Alarm { has_rung: AtomicBool::new(false), sleeper: thread::current() });
    let (waker, mut future) = (Waker::from(alarm.clone()), pin!(future));
    while future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        while !alarm.has_rung.swap(false, SeqCst) {
            thread::park();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn futures_share_a_few_threads() {
        let mut pool = Pool::new(2);
        let (mut seats, mut threads) = (Vec::new(), std::collections::HashSet::new());
        for _ in 0..6 {
            let (done, thread) = oneshot::channel();
            seats.push(pool.spawn(1, || async { done.send(thread::current().id()).unwrap() }).unwrap());
            threads.insert(thread.await.unwrap());
        }
        assert_eq!(threads.len(), 2);
    }

    #[tokio::test]
    async fn a_future_that_parks_its_thread_takes_no_wake_up_from_the_others() {
        let mut pool = Pool::new(1);
        let (call, mut calls) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
        let answer = move || async move {
            while let Some(reply) = calls.recv().await {
                reply.send(()).unwrap();
            }
        };
        let _answering = pool.spawn(1, answer).unwrap();
        let ((began, has_begun), (release, released)) = (oneshot::channel(), oneshot::channel());
        let park = || async {
            began.send(()).unwrap();
            released.blocking_recv().unwrap();
            thread::park_timeout(Duration::ZERO);
        };
        let _parking = pool.spawn(1, park).unwrap();
        has_begun.await.unwrap();

        // The first call wakes the lane while it is parked. The others find out whether it still listens.
        let mut release = Some(release);
        for _ in 0..1000 {
            let (reply, answered) = oneshot::channel();
            call.send(reply).unwrap();
            if let Some(release) = release.take() {
                release.send(()).unwrap();
            }
            let answered = tokio::time::timeout(Duration::from_secs(60), answered).await;
            assert_eq!(answered, Ok(Ok(())), "the lane sleeps with work to do");
        }
    }

    #[tokio::test]
    async fn a_stuck_lane_is_noticed_and_avoided() {
        let mut pool = Pool::new(1);
        let (release, released) = std::sync::mpsc::channel();
        let (done, finished) = oneshot::channel();
        let stuck = pool.spawn(1, || async move { done.send(released.recv()).unwrap() }).unwrap();
        let neighbour = pool.spawn(1, || async {}).unwrap();
        while !neighbour.is_blocked() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        assert!(!stuck.is_blocked());
        let _moved = pool.spawn(1, || async move { release.send(7).unwrap() }).unwrap();
        assert_eq!(finished.await, Ok(Ok(7)));
    }
}
