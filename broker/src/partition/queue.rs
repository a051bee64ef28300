//! A queue from which several threads take jobs.
//!
//! A thread with nothing to do sleeps at once. The channels that have several receivers spin and yield first, which on
//! busy cores takes the time from the threads that have work.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::{Condvar, Mutex};

struct Shared<T> {
    /// With whether the giver is gone.
    jobs: Mutex<(VecDeque<T>, bool)>,
    filled: Condvar,
}

/// Dropping it ends the takers, once they have taken what is left.
pub(super) struct Giver<T>(Arc<Shared<T>>);

pub(super) struct Taker<T>(Arc<Shared<T>>);

impl<T> Giver<T> {
    pub fn new() -> Self {
        Self(Arc::new(Shared { jobs: Mutex::default(), filled: Condvar::new() }))
    }

    pub fn taker(&self) -> Taker<T> {
        Taker(self.0.clone())
    }

    pub fn give(&self, job: T) {
        self.0.jobs.lock().0.push_back(job);
        self.0.filled.notify_one();
    }
}

impl<T> Drop for Giver<T> {
    fn drop(&mut self) {
        self.0.jobs.lock().1 = true;
        self.0.filled.notify_all();
    }
}

impl<T> Iterator for Taker<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let mut jobs = self.0.jobs.lock();
        self.0.filled.wait_while(&mut jobs, |(jobs, closed)| jobs.is_empty() && !*closed);
        jobs.0.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_is_taken_once_before_the_takers_end() {
        let giver = Giver::new();
        let takers =
            [(); 4].map(|()| giver.taker()).map(|taker| std::thread::spawn(|| Vec::from_iter(taker)));
        (0..10_000).for_each(|job| giver.give(job));
        drop(giver);
        let mut taken = takers.map(|taker| taker.join().unwrap()).concat();
        taken.sort_unstable();
        assert!(taken.into_iter().eq(0..10_000));
    }
}
