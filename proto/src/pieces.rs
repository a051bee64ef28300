//! Bodies of gRPC calls that send messages without copying their large fields.
//!
//! tonic copies every message into one buffer. Here a large field goes to HTTP/2 as a piece of its own. The bytes are
//! those that tonic would send, so one of these can replace the body that it made.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll, ready},
    vec,
};

use bytes::{Buf, BufMut, Bytes, BytesMut, buf::UninitSlice};
use http_body::Frame;
use prost::Message;
use tonic::{
    Status,
    body::Body,
    codegen::{
        http::{HeaderMap, HeaderValue, Request},
        tokio_stream::{self, Stream},
    },
};

/// Before each message: a flag for compression, and the length.
pub const HEADER_BYTES: usize = 5;
/// Copying less than this is cheaper than a write of its own.
pub const LARGE_BYTES: usize = 16 << 10;

/// Makes the first request that it is given carry these messages.
pub fn replace_request(
    messages: impl Stream<Item: Message> + Send + 'static,
) -> impl FnMut(Request<Body>) -> Request<Body> + Send {
    let mut body = Some(Outgoing::body(messages, None));
    move |request| request.map(|_| body.take().unwrap_or_default())
}

/// The body of a call's successful answer.
pub fn response_body(message: impl Message + 'static) -> Body {
    let success = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    Outgoing::body(tokio_stream::once(message), Some(success))
}

struct Outgoing<S> {
    messages: Pin<Box<S>>,
    pieces: vec::IntoIter<Bytes>,
    trailers: Option<HeaderMap>,
}

impl<S: Stream<Item: Message> + Send + 'static> Outgoing<S> {
    fn body(messages: S, trailers: Option<HeaderMap>) -> Body {
        Body::new(Self { messages: Box::pin(messages), pieces: Default::default(), trailers })
    }
}

impl<S: Stream<Item: Message>> http_body::Body for Outgoing<S> {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.pieces.len() == 0
            && let Some(message) = ready!(self.messages.as_mut().poll_next(context))
        {
            self.pieces = encode(&message).into_iter();
        }
        let frame = self.pieces.next().map(Frame::data).or_else(|| self.trailers.take().map(Frame::trailers));
        Poll::Ready(frame.map(Ok))
    }
}

/// A message after its header. No piece is empty.
pub fn encode(message: &impl Message) -> Vec<Bytes> {
    let length = message.encoded_len();
    let open = BytesMut::with_capacity(HEADER_BYTES + length.min(LARGE_BYTES));
    let mut writer = Writer { done: Vec::new(), open };
    writer.put_u8(0);
    writer.put_u32(length as u32);
    message.encode_raw(&mut writer);
    writer.cut();
    writer.done
}

/// prost hands a `Bytes` field to [`BufMut::put`], which keeps a large one as it is.
struct Writer {
    done: Vec<Bytes>,
    open: BytesMut,
}

impl Writer {
    fn cut(&mut self) {
        if !self.open.is_empty() {
            self.done.push(self.open.split().freeze());
        }
    }
}

// SAFETY: the three required methods are those of `open`, and `put` only ever moves on initialised bytes.
unsafe impl BufMut for Writer {
    fn remaining_mut(&self) -> usize {
        self.open.remaining_mut()
    }

    unsafe fn advance_mut(&mut self, count: usize) {
        // SAFETY: the caller has initialised this much of `chunk_mut`, which is that of `open`.
        unsafe { self.open.advance_mut(count) }
    }

    fn chunk_mut(&mut self) -> &mut UninitSlice {
        self.open.chunk_mut()
    }

    fn put_slice(&mut self, bytes: &[u8]) {
        self.open.put_slice(bytes);
    }

    fn put<T: Buf>(&mut self, mut bytes: T) {
        if bytes.remaining() < LARGE_BYTES {
            return self.open.put(bytes);
        }
        self.cut();
        self.done.push(bytes.copy_to_bytes(bytes.remaining()));
    }
}
