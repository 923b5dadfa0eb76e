//! A request's body, of which the start may have been read. What was read is what goes on, and the rest streams.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::{
    HeaderMap,
    body::{Body, Frame, Incoming, SizeHint},
};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

/// The most of one body that is read before a question.
pub const BODY_LIMIT: usize = 16 << 20;
/// The most of all bodies together.
static ROOM: Semaphore = Semaphore::const_new(256 << 20);
/// A body of unknown length that pauses for this long may be waiting for a reply, as a gRPC stream does.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Spool {
    read: BytesMut,
    rest: Option<Incoming>,
    trailers: Option<HeaderMap>,
    room: Vec<SemaphorePermit<'static>>,
    is_full: bool,
}

impl Spool {
    pub fn new(body: Incoming) -> Self {
        Self { rest: Some(body).filter(|body| !body.is_end_stream()), ..Self::default() }
    }

    pub fn start(&self) -> &[u8] {
        &self.read
    }

    pub fn is_whole(&self) -> bool {
        self.rest.is_none()
    }

    /// None unless all of it has been read.
    pub fn copy(&self) -> Option<Self> {
        self.is_whole().then(|| Self { read: self.read.clone(), trailers: self.trailers.clone(), ..Self::default() })
    }

    /// Reads one more part, unless there is none or no room for it.
    pub async fn read_more(&mut self) -> hyper::Result<bool> {
        let Some(rest) = self.rest.as_mut().filter(|_| !self.is_full) else { return Ok(false) };
        match rest.frame().await.transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => {
                let room = u32::try_from(data.len()).ok().and_then(|size| ROOM.try_acquire_many(size).ok());
                self.read.extend_from_slice(&data);
                self.is_full = room.is_none() || self.read.len() > BODY_LIMIT;
                match (self.room.last_mut(), room) {
                    (Some(held), Some(more)) => held.merge(more),
                    (_, room) => self.room.extend(room),
                }
            }
            Some(Err(frame)) => (self.trailers, self.rest) = (frame.into_trailers().ok(), None),
            None => self.rest = None,
        }
        Ok(true)
    }

    /// Reads to the end if it can.
    pub async fn fill(&mut self) -> hyper::Result<()> {
        let patience = if self.size_hint().exact().is_some() { Duration::MAX } else { PAUSE };
        while timeout(patience, self.read_more()).await.unwrap_or(Ok(false))? {}
        Ok(())
    }

    /// Most clients read no reply until they have sent everything.
    pub async fn discard(self) {
        let Self { rest: Some(mut rest), .. } = self else { return };
        while let Some(Ok(_)) = rest.frame().await {}
    }
}

impl Body for Spool {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read).freeze()))));
        }
        self.room.clear();
        match &mut self.rest {
            Some(rest) => Pin::new(rest).poll_frame(context),
            None => Poll::Ready(self.trailers.take().map(Frame::trailers).map(Ok)),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.trailers.is_none() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        let size = rest.filter(|_| self.trailers.is_none()).map(|rest| rest + self.read.len() as u64);
        size.map_or(SizeHint::new(), SizeHint::with_exact)
    }
}
