//! What syshold's own HTTP clients and its page share.

use std::{net::IpAddr, ops::RangeInclusive};

use anyhow::Result;
use ureq::{
    Agent, Proxy,
    config::ConfigBuilder,
    http::Uri,
    tls::{RootCerts, TlsConfig},
    typestate::AgentScope,
};

/// `syshold review` listens on one of these. No sandbox may connect to them on this host, or listen on them. They lie
/// above the ports that Linux gives out by default.
pub const REVIEW_PORTS: RangeInclusive<u16> = 61541..=61544;

/// The settings of a client of this one server.
pub fn client(url: &str) -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    Agent::config_builder()
        // A redirect would carry secrets to a host that no policy names.
        .max_redirects(0)
        // Holds are minutes apart, and a connection that was dropped meanwhile would pass for a dead server.
        .max_idle_connections(0)
        .proxy(Proxy::try_from_env().filter(|_| !is_local(url)))
        .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
        .user_agent(concat!("syshold/", env!("CARGO_PKG_VERSION")))
}

pub fn is_local(url: &str) -> bool {
    let is_loopback = |host: &str| host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    url.parse().is_ok_and(|uri: Uri| uri.host().is_some_and(|host| host == "localhost" || is_loopback(host)))
}

/// 128 random bits, in hexadecimal.
pub fn secret() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("cannot make a secret: {error}"))?;
    Ok(hex::encode(bytes))
}
