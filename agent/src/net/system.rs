//! The host's own configuration for names, which the sandbox's libc reads too.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use super::DNS_PORT;

/// Libc ignores any further ones.
const SERVER_LIMIT: usize = 3;

#[derive(Debug, Default)]
pub struct ResolvConf {
    pub servers: Vec<SocketAddr>,
    /// The first domain of the search list.
    search: Option<String>,
    ndots: usize,
}

impl ResolvConf {
    pub fn read() -> Self {
        Self::parse(&read("/etc/resolv.conf"))
    }

    fn parse(text: &str) -> Self {
        let mut conf: Self = Self::default();
        for mut words in lines(text) {
            match words.next() {
                Some("nameserver") => {
                    let server: Option<IpAddr> = words.next().and_then(|word| word.parse().ok());
                    conf.servers.extend(server.map(|ip| SocketAddr::new(ip, DNS_PORT)));
                }
                Some("search" | "domain") => conf.search = words.next().map(normal),
                Some("options") => {
                    conf.ndots = words.find_map(|word| word.strip_prefix("ndots:")?.parse().ok()).unwrap_or(conf.ndots);
                }
                _ => {}
            }
        }
        conf.servers.truncate(SERVER_LIMIT);
        if conf.servers.is_empty() {
            conf.servers.push((Ipv4Addr::LOCALHOST, DNS_PORT).into());
        }
        conf
    }

    /// The name that a program asked for, if libc has put a search domain behind it.
    ///
    /// Every name exists here, so libc never gets past its first try. With `ndots:5`, as in Kubernetes, that is
    /// `example.org.default.svc.cluster.local`. The real lookup goes through the search list again.
    pub fn as_asked<'a>(&self, name: &'a str) -> &'a str {
        let asked: Option<&str> = self.search.as_ref().and_then(|domain| name.strip_suffix(domain)?.strip_suffix('.'));
        asked.filter(|asked| (1..self.ndots).contains(&asked.matches('.').count())).unwrap_or(name)
    }
}

pub fn names_in_hosts(ip: IpAddr) -> Vec<String> {
    names_in(&read("/etc/hosts"), ip)
}

fn names_in(hosts: &str, ip: IpAddr) -> Vec<String> {
    let listed = lines(hosts).filter_map(|mut words| (words.next()?.parse() == Ok(ip)).then_some(words));
    listed.flatten().map(normal).collect()
}

/// A file that is missing says nothing, to libc as to us.
fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn lines(text: &str) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    lines.map(|line| line.split(['#', ';']).next().unwrap_or_default().split_whitespace())
}

fn normal(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_domain_comes_off_only_where_libc_put_it_first() {
        let cluster = ResolvConf::parse("search ns.svc.local svc.local\r\noptions timeout:1 ndots:5\r\n");
        assert_eq!(cluster.as_asked("example.org.ns.svc.local"), "example.org");
        assert_eq!(cluster.as_asked("db.ns.svc.local"), "db.ns.svc.local");
        assert_eq!(ResolvConf::parse("search corp.test").as_asked("a.b.corp.test"), "a.b.corp.test");
    }

    #[test]
    fn an_address_has_every_name_on_its_lines() {
        let hosts = "\u{feff}192.0.2.1 DB.test. db # old\r\n192.0.2.11 other\n# 192.0.2.1 gone\n192.0.2.1\tcache";
        assert_eq!(names_in(hosts, "192.0.2.1".parse().unwrap()), ["db.test", "db", "cache"]);
    }
}
