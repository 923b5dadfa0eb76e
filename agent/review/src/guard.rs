//! What every request must show, and what every reply carries.
//!
//! The token is the first part of each path. A cookie would also go to every other port of this host.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use syshold_core::action::Digest;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; form-action 'self'; \
    base-uri 'none'; frame-ancestors 'none'";

pub struct Guard {
    hosts: [String; 2],
    /// Digests are compared, so that the time of a refusal says nothing of the token.
    token: Digest,
}

impl Guard {
    pub fn new(address: SocketAddr, token: &str) -> Self {
        Self {
            hosts: [address.to_string(), format!("localhost:{}", address.port())],
            token: Digest::of(token.as_bytes()),
        }
    }

    fn check(&self, request: &Request) -> Result<(), &'static str> {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).filter(|host| self.hosts.iter().any(|known| known == host));
        let own = format!("http://{}", host.ok_or("syshold: this page is served only as localhost\n")?);
        if text(header::ORIGIN).map_or(request.method() != Method::GET, |origin| origin != own) {
            return Err("syshold: the request comes from another page\n");
        }
        let token = request.uri().path().split('/').nth(1).unwrap_or_default();
        let is_known = Digest::of(token.as_bytes()) == self.token;
        is_known.then_some(()).ok_or("syshold: use the address that `syshold review` printed\n")
    }
}

pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(why) => (StatusCode::FORBIDDEN, why).into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
