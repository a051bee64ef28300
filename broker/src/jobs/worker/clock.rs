//! The wall clock as a task sees it.

use super::io::Now;

/// Never goes back, and never stands still: clock notes, idle timeouts and timers all wait on it. While it is
/// ahead of a wall clock that was set back, it runs at half speed until the two meet.
pub struct TaskClock {
    /// The last reading at which it followed the wall clock.
    followed: Now,
    time: i64,
}

impl TaskClock {
    pub fn new(now: Now) -> Self {
        Self { followed: now, time: now.wall }
    }

    pub fn time(&self) -> i64 {
        self.time
    }

    pub fn advance(&mut self, now: Now) {
        let slowed = self.followed.wall.saturating_add((now.steady - self.followed.steady) / 2);
        if now.wall >= slowed {
            self.followed = now;
        }
        self.time = slowed.max(now.wall);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_slows_down_for_a_wall_clock_that_is_set_back_until_they_meet() {
        let mut clock = TaskClock::new(Now { wall: 5000, steady: 0 });
        let readings = [(100, 5100), (200, 9000), (400, 5400), (401, 5401), (402, 5402), (8200, 13_200)];
        let times = readings.map(|(steady, wall)| {
            clock.advance(Now { wall, steady });
            clock.time()
        });
        assert_eq!(times, [5100, 9000, 9100, 9100, 9101, 13_200]);
    }
}
