//! The limits on clients' calls together: how many run, and how large and how slow their messages are.
//!
//! The generated servers see a message only once it is whole, so this follows the bytes on their way there.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use logmill_proto::{
    MAX_MESSAGE_BYTES,
    v1::{Error, ErrorCode},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Sleep, sleep},
};
use tonic::{Status, body::Body, codegen::http::Request};

/// For a message once it has begun, and for a call's first one.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(120);
/// For the messages of all calls that have partly arrived.
const MAX_ARRIVING_BYTES: usize = 512 << 20;
/// A message that is no further than this is let in regardless, so that large ones do not starve heartbeats.
const SMALL_BYTES: usize = 16 << 10;
/// The one call that may be opened long before it has anything to say.
const PRODUCE: &str = "/logmill.v1.Log/Produce";
/// A flag, and the message's length.
const PREFIX_BYTES: usize = 5;

pub(super) struct Limits {
    max_calls: usize,
    turns: Arc<Semaphore>,
    arriving_bytes: AtomicUsize,
    arrival_timeout: Duration,
}

impl Limits {
    pub fn new(max_calls: usize) -> Arc<Self> {
        let turns = Arc::new(Semaphore::new(max_calls.min(Semaphore::MAX_PERMITS)));
        Arc::new(Self {
            max_calls,
            turns,
            arriving_bytes: AtomicUsize::new(0),
            arrival_timeout: ARRIVAL_TIMEOUT,
        })
    }

    /// The call counts as running until the permit is dropped.
    pub fn admit(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<(Request<Body>, OwnedSemaphorePermit), Error> {
        let turn = self.turns.clone().try_acquire_owned().map_err(|_| {
            let limit = self.max_calls;
            let message =
                format!("this node runs its limit of {limit} calls; retry, or raise its --max-calls");
            Error::new(ErrorCode::Overloaded, message)
        })?;
        let owes_message = request.uri().path() != PRODUCE;
        let arrival = Arrival { limits: self, prefix: [0; PREFIX_BYTES], have: 0, charged: 0 };
        Ok((request.map(|body| Body::new(Watched { body, arrival, owes_message, deadline: None })), turn))
    }
}

/// How far a call's current message has come.
struct Arrival {
    limits: Arc<Limits>,
    prefix: [u8; PREFIX_BYTES],
    /// The prefix included.
    have: usize,
    /// This call's part of `arriving_bytes`.
    charged: usize,
}

impl Arrival {
    /// Says whether a message has ended within these bytes.
    fn follow(&mut self, mut bytes: &[u8]) -> Result<bool, Error> {
        let mut ended = false;
        while !bytes.is_empty() {
            if self.have < PREFIX_BYTES {
                let count = bytes.len().min(PREFIX_BYTES - self.have);
                self.prefix[self.have..][..count].copy_from_slice(&bytes[..count]);
                (self.have, bytes) = (self.have + count, &bytes[count..]);
                if self.have < PREFIX_BYTES {
                    break;
                }
            }
            let [_, length @ ..] = self.prefix;
            let length = u32::from_be_bytes(length) as usize;
            if length > MAX_MESSAGE_BYTES {
                let message = format!(
                    "a message of {length} bytes is over the limit of {} MiB; send less at a time",
                    MAX_MESSAGE_BYTES >> 20
                );
                return Err(Error::new(ErrorCode::InvalidArgument, message));
            }
            let count = bytes.len().min(PREFIX_BYTES + length - self.have);
            (self.have, bytes) = (self.have + count, &bytes[count..]);
            if self.have == PREFIX_BYTES + length {
                (self.have, ended) = (0, true);
            }
        }
        self.charge().map(|()| ended)
    }

    fn charge(&mut self) -> Result<(), Error> {
        let due = self.have.saturating_sub(SMALL_BYTES);
        let paid = std::mem::replace(&mut self.charged, due);
        if due < paid {
            self.limits.arriving_bytes.fetch_sub(paid - due, Relaxed);
        } else if due > paid && self.limits.arriving_bytes.fetch_add(due - paid, Relaxed) > MAX_ARRIVING_BYTES
        {
            return Err(Error::new(
                ErrorCode::Overloaded,
                "too many large messages are arriving at once; retry",
            ));
        }
        Ok(())
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        if self.charged > 0 {
            self.limits.arriving_bytes.fetch_sub(self.charged, Relaxed);
        }
    }
}

struct Watched {
    body: Body,
    arrival: Arrival,
    owes_message: bool,
    /// Set when the node first has to wait for the current message.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        match &polled {
            Poll::Ready(Some(Ok(frame))) => {
                let bytes = frame.data_ref().map_or(&[][..], |data| &data[..]);
                if self.arrival.follow(bytes).map_err(Status::from)? {
                    (self.owes_message, self.deadline) = (false, None);
                }
            }
            Poll::Pending if self.owes_message || self.arrival.have > 0 => {
                let limit = self.arrival.limits.arrival_timeout;
                let deadline = self.deadline.get_or_insert_with(|| Box::pin(sleep(limit)));
                if deadline.as_mut().poll(context).is_ready() {
                    let message = format!("a message did not arrive within {limit:?}; send less at a time");
                    return Poll::Ready(Some(Err(Error::new(ErrorCode::Unavailable, message).into())));
                }
            }
            _ => {}
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// The same body, which keeps its call's turn for as long as it is being sent.
pub(super) fn holding(body: Body, turn: OwnedSemaphorePermit) -> Body {
    Body::new(Holding { body, _turn: turn })
}

struct Holding {
    body: Body,
    _turn: OwnedSemaphorePermit,
}

impl http_body::Body for Holding {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// How much of its last message a call has sent that arrives in these pieces, unless it is refused.
#[cfg(feature = "sim")]
pub fn follow_messages(pieces: &[&[u8]]) -> Option<usize> {
    let mut arrival = Arrival { limits: Limits::new(1), prefix: [0; PREFIX_BYTES], have: 0, charged: 0 };
    pieces.iter().all(|piece| arrival.follow(piece).is_ok()).then_some(arrival.have)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrival(limits: &Arc<Limits>) -> Arrival {
        Arrival { limits: limits.clone(), prefix: [0; PREFIX_BYTES], have: 0, charged: 0 }
    }

    fn prefix(length: usize) -> Vec<u8> {
        [0].into_iter().chain((length as u32).to_be_bytes()).collect()
    }

    #[test]
    fn messages_are_followed_however_they_are_cut() {
        let bytes = [3, 0, 40_000, 1].map(|length| [prefix(length), vec![0xff; length]].concat()).concat();
        let limits = Limits::new(1);
        for size in [1, 2, 7, 30_000, bytes.len()] {
            let mut arrival = arrival(&limits);
            let ends = bytes.chunks(size).filter(|chunk| arrival.follow(chunk).unwrap()).count();
            assert!(ends == 4 || size > 2 && ends > 0, "{ends} ends in chunks of {size}");
            assert_eq!((arrival.have, limits.arriving_bytes.load(Relaxed)), (0, 0));
        }
    }

    /// Sends its bytes, and then neither more nor an end.
    struct Stalling(Option<Bytes>);

    impl http_body::Body for Stalling {
        type Data = Bytes;
        type Error = Status;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
            self.0.take().map_or(Poll::Pending, |bytes| Poll::Ready(Some(Ok(Frame::data(bytes)))))
        }
    }

    #[tokio::test]
    async fn only_a_message_that_is_owed_or_begun_has_a_deadline() {
        use http_body::Body as _;
        let (whole, other) = (prefix(0), "/logmill.v1.Log/Fetch");
        for (path, bytes, is_cut_off) in [
            (other, &[][..], true),
            (other, &whole[..], false),
            (PRODUCE, &[][..], false),
            (PRODUCE, &whole[..2], true),
            (PRODUCE, &prefix(1)[..], true),
        ] {
            let mut limits = Limits::new(1);
            Arc::get_mut(&mut limits).unwrap().arrival_timeout = Duration::ZERO;
            let request = Request::post(path).body(Body::new(Stalling(Some(bytes.to_vec().into())))).unwrap();
            let mut body = limits.admit(request).unwrap().0.into_body();
            let mut next = std::future::poll_fn(|context| Pin::new(&mut body).poll_frame(context));
            assert!((&mut next).await.unwrap().is_ok());
            // Timers fire in order, so the call's own is due by then.
            let _ = futures_util::FutureExt::now_or_never(&mut next);
            sleep(Duration::from_millis(5)).await;
            let ended = futures_util::FutureExt::now_or_never(&mut next);
            assert_eq!(ended.is_some_and(|frame| frame.unwrap().is_err()), is_cut_off, "{path} {bytes:?}");
        }
    }

    #[test]
    fn half_sent_messages_share_a_budget_that_small_ones_pass() {
        let (limits, most) = (Limits::new(1), vec![0; MAX_MESSAGE_BYTES - 1]);
        let begin = || {
            let mut arrival = arrival(&limits);
            arrival.follow(&prefix(MAX_MESSAGE_BYTES))?;
            arrival.follow(&most).map(|_| arrival)
        };
        let held: Vec<_> = std::iter::repeat_with(begin).map_while(Result::ok).take(20).collect();
        assert_eq!(held.len(), MAX_ARRIVING_BYTES / MAX_MESSAGE_BYTES + 1);
        assert_eq!(begin().err().map(|error| error.code()), Some(ErrorCode::Overloaded));
        assert_eq!(arrival(&limits).follow(&[prefix(100), vec![0; 50]].concat()), Ok(false));
        drop(held);
        assert_eq!(limits.arriving_bytes.load(Relaxed), 0);
    }
}
