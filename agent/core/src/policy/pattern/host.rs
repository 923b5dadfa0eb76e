//! Patterns for where a connection goes.

use std::{fmt, net::IpAddr, ops::RangeInclusive, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use hickory_proto::rr::Name;
use ipnet::IpNet;
use serde::{
    Deserialize, Deserializer,
    de::{self, Visitor},
};

use super::{Doubt, Glob};
use crate::{
    action::{Facts, Target},
    policy::rule::Question,
};

/// Addresses that a wildcard does not reach: whoever owns a name can point it at them.
const NEARBY: Facts = Facts::LOOPBACK.union(Facts::PRIVATE).union(Facts::LINK_LOCAL);

#[derive(Clone, Debug)]
pub enum Host {
    /// `*`: any name, and any address.
    Any,
    Name(Glob),
    Range(IpNet),
    /// `@name`: an abstract unix socket.
    Abstract(Glob),
    /// `$mirrors`: the package mirrors that the user's own configuration names.
    Mirrors,
    /// `$endpoints`: the servers that the user's own configuration of an agent names.
    Endpoints,
    /// `$opened`: a connection that is opened, so that each of its requests is judged.
    Opened,
}

impl Host {
    /// The one name that it matches, if there is only one.
    pub fn literal(&self) -> Option<String> {
        if let Self::Name(glob) = self { String::from_utf8(glob.literal()?).ok() } else { None }
    }

    pub fn matches(&self, question: &Question<'_>, doubt: Doubt) -> bool {
        let wildcard_covers: bool = doubt == Doubt::Matches || !question.action.facts.intersects(NEARBY);
        let target: &Target = question.action.target.server();
        match (self, target) {
            (Self::Any, Target::Host { .. } | Target::Address(_)) => wildcard_covers,
            (Self::Name(glob), Target::Host { name, .. }) => {
                if wildcard_covers {
                    glob.matches(name)
                } else {
                    glob.spells_out(name)
                }
            }
            (Self::Range(range), Target::Address(address)) => range.contains(&address.ip()),
            (Self::Range(range), Target::Host { .. }) => question.answer.is_some_and(|answer| range.contains(&answer)),
            (Self::Abstract(glob), Target::Abstract(name)) => glob.matches(name),
            (Self::Mirrors, _) => question.mirrors.contains(target),
            (Self::Endpoints, _) => question.endpoints.contains(target),
            (Self::Opened, _) => question.is_opened,
            _ => false,
        }
    }
}

impl FromStr for Host {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare: &str = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(Self::Range(address.to_canonical().into()));
        }
        match text {
            "*" => Ok(Self::Any),
            "$mirrors" => Ok(Self::Mirrors),
            "$endpoints" => Ok(Self::Endpoints),
            "$opened" => Ok(Self::Opened),
            _ if text.starts_with('@') => Ok(Self::Abstract(text[1..].parse()?)),
            _ if text.starts_with('/') => bail!("this is a path; name a unix socket with `path`"),
            _ if text.contains("://") => bail!("this is a URL; write the host's name alone"),
            _ if text.contains('/') => {
                Ok(Self::Range(text.parse().ok().context("this is no address range; write it like `10.0.0.0/8`")?))
            }
            _ if text.contains(':') => {
                bail!("a host has no `:`; give the port in `port`")
            }
            _ => Ok(Self::Name(normal_name(text)?.parse()?)),
        }
    }
}

/// A name as the resolver reports it: lower case, punycode, no trailing dot.
fn normal_name(text: &str) -> Result<String> {
    let text: &str = text.strip_suffix('.').unwrap_or(text);
    ensure!(!text.starts_with('.'), "a host does not start with a dot; write `*{text}` for its subdomains");
    ensure!(!text.contains([' ', '$']), "this is no host name; give several as a list");
    let last_label: &str = text.rsplit('.').next().unwrap_or(text);
    ensure!(
        !text.starts_with(|first: char| first.is_ascii_digit()) || last_label.contains(char::is_alphabetic),
        "this is neither a name nor an address; write a range like `10.0.0.0/8`"
    );
    if text.is_ascii() {
        return Ok(text.to_ascii_lowercase());
    }
    Ok(Name::from_utf8(text).ok().context("this is no host name; write it in punycode")?.to_ascii())
}

/// `443`, or `"8000-8999"`.
#[derive(Clone, Debug)]
pub struct Ports(RangeInclusive<u16>);

impl Ports {
    pub fn only(port: u16) -> Self {
        Self(port..=port)
    }

    pub fn first(&self) -> u16 {
        *self.0.start()
    }

    pub fn contains(&self, port: u16) -> bool {
        self.0.contains(&port)
    }
}

impl<'de> Deserialize<'de> for Ports {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PortsVisitor)
    }
}

struct PortsVisitor;

impl Visitor<'_> for PortsVisitor {
    type Value = Ports;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a port from 0 to 65535, or a range like \"8000-8999\"")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Ports, E> {
        let port: u16 = number.try_into().map_err(|_| E::invalid_value(de::Unexpected::Signed(number), &self))?;
        Ok(Ports(port..=port))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Ports, E> {
        let (low, high): (&str, &str) = text.split_once('-').unwrap_or((text, text));
        match (low.trim().parse(), high.trim().parse()) {
            (Ok(low), Ok(high)) if low <= high => Ok(Ports(low..=high)),
            _ => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }
}
