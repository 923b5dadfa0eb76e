//! A server's reply on its way to the client. It streams as it is, unless it must be read: for a credential's value, or
//! for what it has cost.

use std::{
    io::Write,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use hyper::{
    HeaderMap, Response,
    body::{Body, Frame, Incoming, SizeHint},
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue, SEC_WEBSOCKET_EXTENSIONS},
};

use crate::{secret::Swaps, usage::Meter};

/// So much is decompressed at a time, which may grow a thousandfold.
const COMPRESSED_STEP: usize = 8 * 1024;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub struct Relayed {
    source: Incoming,
    reader: Option<Box<Reader>>,
}

#[derive(Default)]
struct Reader {
    swaps: Swaps,
    meter: Option<Meter>,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    compressed: Bytes,
    /// What could be the start of a value.
    held_back: Vec<u8>,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

/// Asks for a reply that can be read.
pub fn ask_readable(headers: &mut HeaderMap) {
    let takes_gzip =
        headers.get(ACCEPT_ENCODING).is_some_and(|value| value.to_str().is_ok_and(|it| it.contains("gzip")));
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }));
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
}

impl Relayed {
    pub fn whole(source: Incoming) -> Self {
        Self { source, reader: None }
    }

    /// None if it is compressed in a way that was not asked for.
    pub fn read(mut reply: Response<Incoming>, swaps: Swaps, meter: Option<Meter>) -> Option<Response<Self>> {
        swaps.apply_to(reply.headers_mut());
        reply.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
        if swaps.is_empty() && meter.is_none() || reply.body().is_end_stream() {
            return Some(reply.map(Self::whole));
        }
        let codings = Vec::from_iter(reply.headers().get_all(CONTENT_ENCODING).iter().filter(|it| *it != "identity"));
        let gzip = match codings[..] {
            [] => None,
            [only] if only == "gzip" => Some(MultiGzDecoder::new(Vec::new())),
            _ => return None,
        };
        reply.headers_mut().remove(CONTENT_ENCODING);
        if gzip.is_some() || !swaps.keep_length() {
            reply.headers_mut().remove(CONTENT_LENGTH);
        }
        Some(
            reply
                .map(|source| Self { source, reader: Some(Reader { swaps, meter, gzip, ..Reader::default() }.into()) }),
        )
    }
}

impl Reader {
    fn pass(&mut self, part: &[u8], is_last: bool) -> Bytes {
        if let Some(meter) = &mut self.meter {
            meter.read(part);
            is_last.then(|| meter.finish());
        }
        let mut text = self.swaps.apply([&self.held_back, part].concat());
        self.held_back = text.split_off(text.len() - if is_last { 0 } else { self.swaps.undecided(&text) });
        text.into()
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { source, reader } = &mut *self;
        let Some(reader) = reader else { return Pin::new(source).poll_frame(context).map_err(Into::into) };
        loop {
            let text = if let Some(gzip) = reader.gzip.as_mut().filter(|_| !reader.compressed.is_empty()) {
                gzip.write_all(&reader.compressed.split_to(reader.compressed.len().min(COMPRESSED_STEP)))?;
                gzip.flush()?;
                let part = std::mem::take(gzip.get_mut());
                reader.pass(&part, false)
            } else if reader.has_ended {
                return Poll::Ready(reader.trailers.take().map(Frame::trailers).map(Ok));
            } else {
                match ready!(Pin::new(&mut *source).poll_frame(context)).transpose()?.map(Frame::into_data) {
                    Some(Ok(data)) if reader.gzip.is_some() => {
                        reader.compressed = data;
                        continue;
                    }
                    Some(Ok(data)) => reader.pass(&data, source.is_end_stream()),
                    end => {
                        (reader.trailers, reader.has_ended) = (end.and_then(|it| it.err()?.into_trailers().ok()), true);
                        reader.trailers.iter_mut().for_each(|trailers| reader.swaps.apply_to(trailers));
                        reader.pass(&[], true)
                    }
                }
            };
            if !text.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(text))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.reader.is_none() && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.reader.is_none() { self.source.size_hint() } else { SizeHint::new() }
    }
}
