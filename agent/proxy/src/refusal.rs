//! The replies that the proxy makes up itself.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::{
    Response, StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};

use crate::reply::Relayed;

pub type Reply = Response<Either<Relayed, Full<Bytes>>>;

/// Why a request goes no further.
pub enum Stop {
    /// The overseer has refused it, and has told the user.
    Denied(Box<Reply>),
    Refused(Refusal),
    /// A connection broke. The client's own is to break too, so that it does what it would have done without us.
    Broken(hyper::Error),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<hyper::Error> for Stop {
    fn from(error: hyper::Error) -> Self {
        Self::Broken(error)
    }
}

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
