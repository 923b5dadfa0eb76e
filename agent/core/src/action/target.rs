//! The thing that an action is done to.

use std::{
    ffi::OsString,
    fmt,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use super::Http;
use crate::text::Escaped;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// A file or a unix socket: absolute, with no symlink before the last component.
    Path(PathBuf),
    /// An address that no lookup led to. IPv4-mapped addresses are given as IPv4.
    Address(SocketAddr),
    /// A name that was looked up: lower case, punycode, no trailing dot.
    Host {
        name: String,
        port: u16,
    },
    /// An abstract unix socket, without the leading NUL.
    Abstract(OsString),
    Http(Box<Http>),
}

impl Target {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            _ => None,
        }
    }

    pub fn http(&self) -> Option<&Http> {
        match self {
            Self::Http(http) => Some(http),
            _ => None,
        }
    }

    /// Where a request goes. Any other target is its own.
    pub fn server(&self) -> &Self {
        self.http().map_or(self, |http| &http.server)
    }

    /// The target for a name or an address as a URL spells it.
    pub fn at(host: &str, port: u16) -> Self {
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => Self::Address(SocketAddr::new(address.to_canonical(), port)),
            Err(_) => Self::Host { name: host.trim_end_matches('.').to_ascii_lowercase(), port },
        }
    }

    pub fn host_and_port(&self) -> Option<(String, u16)> {
        match self.server() {
            Self::Address(address) => Some((address.ip().to_string(), address.port())),
            Self::Host { name, port } => Some((name.clone(), *port)),
            _ => None,
        }
    }
}

/// Safe to print. For all but a request, it is the log's `target` field.
impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => Escaped::new(path).fmt(formatter),
            Self::Address(address) => address.fmt(formatter),
            Self::Host { name, port } => write!(formatter, "{}:{port}", Escaped::new(name)),
            Self::Abstract(name) => write!(formatter, "@{}", Escaped::new(name)),
            Self::Http(http) => http.fmt(formatter),
        }
    }
}

impl std::str::FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if text.starts_with('/') {
            Ok(Self::Path(crate::text::unescape(text)?.into()))
        } else if let Some(name) = text.strip_prefix('@') {
            Ok(Self::Abstract(crate::text::unescape(name)?))
        } else if let Ok(address) = text.parse() {
            Ok(Self::Address(address))
        } else if let Some((name, Ok(port))) = text.rsplit_once(':').map(|(name, port)| (name, port.parse())) {
            Ok(Self::Host { name: crate::text::unescape(name)?.to_string_lossy().into_owned(), port })
        } else {
            anyhow::bail!("`{}` is not an absolute path, `host:port` or `@name`", Escaped::new(text))
        }
    }
}

impl serde::Serialize for Target {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self.server())
    }
}

impl<'de> serde::Deserialize<'de> for Target {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_reads_back_from_its_text() {
        for text in ["/work/a\\nb\\xff", "127.0.0.2:80", "[::1]:443", "example.org:443", "@bus"] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), text);
        }
        assert!("relative/path".parse::<Target>().is_err());
    }
}
