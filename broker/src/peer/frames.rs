//! The streams of messages between nodes, sent and read without copying their large fields.
//!
//! A large field is sent as [a piece of its own](logmill_proto::pieces), which usually arrives as one, and is then lent
//! out as it came. tonic would copy it into one buffer, and so does only the rest of each call.

use std::{collections::VecDeque, future::poll_fn, marker::PhantomData, pin::Pin, sync::Arc};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::Stream;
use http_body::Body as _;
use logmill_proto::{
    MAX_MESSAGE_BYTES, decode_bounded,
    pieces::{HEADER_BYTES, LARGE_BYTES, replace_request},
};
use parking_lot::Mutex;
use prost::Message;
use tonic::{Status, body::Body, codegen::http, transport::Channel};
use tower::{ServiceExt, util::BoxService};

use super::proto::peer_client::PeerClient;
use crate::error::invalid;

/// The calls whose requests are read here.
const PATHS: [&str; 2] = ["/logmill.peer.Peer/Link", "/logmill.peer.Peer/Deliver"];

type Call = BoxService<http::Request<Body>, http::Response<Body>, tonic::transport::Error>;

/// A client for one call, which sends these messages in place of the stream that the call is given.
pub(super) fn sending(
    channel: Channel,
    messages: impl Stream<Item: Message> + Send + 'static,
) -> PeerClient<Call> {
    let call = BoxService::new(channel.map_request(replace_request(messages)));
    PeerClient::new(call).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

/// A request's body, on its way past tonic.
#[derive(Clone)]
struct SetAside(Arc<Mutex<Body>>);

/// Keeps the body from tonic if the call reads it as [`Incoming`].
pub(crate) fn set_body_aside(request: &mut http::Request<Body>) {
    if PATHS.contains(&request.uri().path()) {
        let body = std::mem::take(request.body_mut());
        request.extensions_mut().insert(SetAside(Arc::new(Mutex::new(body))));
    }
}

/// The messages of a request.
pub(super) struct Incoming<M> {
    body: Body,
    unread: Pieces,
    message: PhantomData<fn() -> M>,
}

impl<M: Message + Default> Incoming<M> {
    pub fn of(request: &tonic::Request<tonic::Streaming<M>>) -> Self {
        let body = request.extensions().get::<SetAside>().map(|body| std::mem::take(&mut *body.0.lock()));
        Self::new(body.unwrap_or_default())
    }

    fn new(body: Body) -> Self {
        Self { body, unread: Pieces::default(), message: PhantomData }
    }

    /// The next message. One that the end of the stream cuts short was never sent.
    pub async fn message(&mut self) -> Result<Option<M>, Status> {
        if !self.fill(HEADER_BYTES).await? {
            return Ok(None);
        }
        let (compressed, length) = (self.unread.get_u8(), self.unread.get_u32() as usize);
        if compressed != 0 || length > MAX_MESSAGE_BYTES {
            return Err(invalid("a message between nodes is compressed or too large").into());
        }
        if !self.fill(length).await? {
            return Ok(None);
        }
        decode_bounded((&mut self.unread).take(length)).map(Some).map_err(|error| invalid(error).into())
    }

    async fn fill(&mut self, bytes: usize) -> Result<bool, Status> {
        while self.unread.remaining() < bytes {
            let frame = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context)).await;
            let Some(frame) = frame.transpose()? else { return Ok(false) };
            self.unread.push(frame.into_data().unwrap_or_default());
        }
        Ok(true)
    }
}

/// Large pieces as they came, and runs of small ones copied together, so that tiny frames pin no buffers.
#[derive(Default)]
struct Pieces {
    /// None is empty.
    done: VecDeque<Bytes>,
    open: BytesMut,
    bytes: usize,
}

impl Pieces {
    fn push(&mut self, piece: Bytes) {
        self.bytes += piece.len();
        if piece.len() < LARGE_BYTES {
            return self.open.put(piece);
        }
        if !self.open.is_empty() {
            self.done.push_back(self.open.split().freeze());
        }
        self.done.push_back(piece);
    }
}

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.bytes
    }

    fn chunk(&self) -> &[u8] {
        self.done.front().map_or(&self.open[..], |piece| piece)
    }

    fn advance(&mut self, mut count: usize) {
        self.bytes -= count;
        while let Some(piece) = self.done.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        match self.done.front_mut() {
            Some(piece) => piece.advance(count),
            None => self.open.advance(count),
        }
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        let taken = match self.done.front() {
            Some(piece) if length <= piece.len() => piece.slice(..length),
            Some(_) => {
                let mut joined = BytesMut::with_capacity(length);
                joined.put(self.take(length));
                return joined.freeze();
            }
            None => {
                self.bytes -= length;
                return self.open.split_to(length).freeze();
            }
        };
        self.advance(length);
        taken
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll};

    use http_body::Frame;
    use logmill_proto::pieces::encode;

    use super::{super::proto::*, *};

    struct Given(std::vec::IntoIter<Bytes>);

    impl http_body::Body for Given {
        type Data = Bytes;
        type Error = Status;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
            Poll::Ready(self.0.next().map(|piece| Ok(Frame::data(piece))))
        }
    }

    fn envelope(sizes: &[usize]) -> Envelope {
        let entry = |&size: &usize| RaftEntry {
            term: 7,
            header: vec![1; 22].into(),
            payload: (0..size).map(|index| index as u8).collect(),
        };
        let message = RaftMessage { entries: sizes.iter().map(entry).collect(), ..Default::default() };
        Envelope { messages: vec![message], ..Default::default() }
    }

    async fn read(pieces: Vec<Bytes>) -> Result<Vec<Envelope>, Status> {
        let mut incoming = Incoming::new(Body::new(Given(pieces.into_iter())));
        let mut messages = Vec::new();
        while let Some(message) = incoming.message().await? {
            messages.push(message);
        }
        Ok(messages)
    }

    #[tokio::test]
    async fn a_large_payload_is_copied_neither_on_the_way_out_nor_on_the_way_in() {
        let sent = envelope(&[10, 100_000, 20]);
        let pieces = encode(&sent);
        let length = (sent.encoded_len() as u32).to_be_bytes();
        assert_eq!(pieces.concat(), [&[0], &length[..], &sent.encode_to_vec()].concat());
        let address = |envelope: &Envelope| envelope.messages[0].entries[1].payload.as_ptr();
        assert_eq!(address(&read(pieces).await.unwrap()[0]), address(&sent));
    }

    #[tokio::test]
    async fn messages_come_back_however_their_bytes_are_cut() {
        let sent = [envelope(&[0, 40_000, 5]), Envelope::default(), envelope(&[LARGE_BYTES, 70_000])];
        let whole = Bytes::from(sent.iter().flat_map(encode).collect::<Vec<_>>().concat());
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut rest, mut pieces) = (whole.clone(), Vec::new());
            while !rest.is_empty() {
                let longest = [4, 100, 60_000][rng.usize(..3)];
                pieces.push(rest.split_to(rng.usize(..longest).min(rest.len())));
            }
            assert!(read(pieces).await.unwrap() == sent);
        }
        assert!(read(vec![whole.slice(..whole.len() - 1)]).await.unwrap() == sent[..2]);
    }

    #[tokio::test]
    async fn a_bad_message_is_an_error() {
        for bytes in [&[1, 0, 0, 0, 0][..], &[0, 255, 0, 0, 0], &[0, 0, 0, 0, 2, 18, 9]] {
            assert!(read(vec![bytes.to_vec().into()]).await.is_err());
        }
    }
}
