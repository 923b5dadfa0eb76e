//! The replies that the proxy makes up itself.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::{
    Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
};

pub type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// Why a request does not reach its server.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// Safe to print.
    pub reason: String,
}

impl Refusal {
    /// The overseer has said so, and has told the user.
    pub fn denied(reason: String) -> Self {
        Self { status: StatusCode::FORBIDDEN, reason }
    }

    /// Of a request that servers could read in more ways than one.
    pub fn ambiguous(cause: impl AsRef<str>) -> Self {
        Self::denied(format!("refused a request, since {}", cause.as_ref()))
    }

    pub fn unreachable(reason: String) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, reason }
    }

    pub fn reply(&self) -> Reply {
        let mut reply = own("text/plain; charset=utf-8", format!("syshold: {}\n", self.reason).into());
        *reply.status_mut() = self.status;
        reply
    }
}

pub fn own(content_type: &'static str, body: Bytes) -> Reply {
    let mut reply = Response::new(Either::Right(Full::new(body)));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
