//! The user's own proxy, as `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` name it.

use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use syshold_core::{action::Target, text::Escaped};

const HTTP_PORT: u16 = 80;

pub struct Chain {
    matcher: Matcher,
    /// Those for `https` and for `http`, as far as there are any.
    hops: Vec<Hop>,
}

/// One proxy.
#[derive(Clone)]
pub(crate) struct Hop {
    pub server: Target,
    pub scheme: String,
    pub login: Option<HeaderValue>,
}

impl Chain {
    pub fn from_env() -> Self {
        let matcher = Matcher::from_env();
        let urls = ["https://any.invalid", "http://any.invalid"].into_iter();
        Self { hops: urls.filter_map(|url| Hop::new(&matcher.intercept(&url.parse().ok()?)?)).collect(), matcher }
    }

    pub fn is_proxy(&self, server: &Target) -> bool {
        self.hops.iter().any(|hop| hop.is_http() && hop.server == *server)
    }

    /// Whether this server is reached through the proxy, so that its name need not resolve here.
    pub fn covers(&self, server: &Target) -> bool {
        self.hop_to(server).is_some()
    }

    /// Safe to print.
    pub fn warning(&self) -> Option<String> {
        let Hop { scheme, server, .. } = self.hops.iter().find(|hop| !hop.is_http())?;
        Some(format!(
            "your proxy {}://{server} is no http:// proxy, so no opened host is reached through it, and what a client \
             sends to it is not inspected",
            Escaped::new(scheme)
        ))
    }

    /// At a connect only the port tells which variable applies. No proxy can reach this host's loopback.
    pub(crate) fn hop_to(&self, server: &Target) -> Option<Hop> {
        let is_loopback = match server {
            Target::Address(address) => address.ip().is_loopback(),
            Target::Host { name, .. } => name.rsplit('.').next() == Some("localhost"),
            _ => true,
        };
        let scheme = if server.host_and_port()?.1 == HTTP_PORT { "http" } else { "https" };
        let url = format!("{scheme}://{server}").parse().ok().filter(|_| !is_loopback)?;
        Hop::new(&self.matcher.intercept(&url)?)
    }

    pub(crate) fn hop_at(&self, server: &Target) -> Option<Hop> {
        self.hops.iter().find(|hop| hop.server == *server).cloned()
    }
}

impl Hop {
    fn new(intercept: &Intercept) -> Option<Self> {
        let url = intercept.uri();
        let server = Target::at(url.host()?, url.port_u16().unwrap_or(HTTP_PORT));
        Some(Self { server, scheme: url.scheme_str()?.to_owned(), login: intercept.basic_auth().cloned() })
    }

    pub fn is_http(&self) -> bool {
        self.scheme == "http"
    }
}
