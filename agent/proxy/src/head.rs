//! Gives the head of a request one reading. That reading is judged, and is what the server gets.

use std::fmt::Write;

use anyhow::{Context, anyhow};
use hyper::{
    HeaderMap, Method, Request, StatusCode, Version,
    header::{self, HeaderName, HeaderValue},
    http::{request::Parts, uri::Authority},
};
use syshold_core::{
    action::{Action, Facts, Http, Kind, Target},
    text::Escaped,
};

use crate::{Names, refusal::Refusal};

/// Of the URL and the headers together.
pub const HEAD_LIMIT: usize = 64 * 1024;
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
    // The proxy has answered it, or will when it first reads the body.
    "expect",
];
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// Some frameworks route by these in place of the path.
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];
const WEBSOCKET: &str = "websocket";

pub struct Head {
    pub server: Target,
    /// As the client spelt it.
    pub authority: Authority,
    pub path: String,
    pub query: Option<String>,
    /// The request's own, and any that a header or the query asks to have in its place.
    pub methods: Vec<String>,
    pub is_websocket: bool,
}

impl Head {
    /// Takes out of `parts` what concerns only the client's own connection.
    pub fn read(parts: &mut Parts, names: &Names) -> Result<Self, Refusal> {
        let headers = parts.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        if headers.sum::<usize>() + parts.uri.path_and_query().map_or(0, |it| it.as_str().len()) > HEAD_LIMIT {
            let refusal = Refusal::ambiguous(format!("its head is larger than {} KiB", HEAD_LIMIT >> 10));
            return Err(Refusal { status: StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, ..refusal });
        }
        check_framing(parts)?;
        let (authority, server) = host(parts, names)?;
        let is_websocket = parts.version == Version::HTTP_11 && parts.method == Method::GET && upgrades(&parts.headers);
        strip_hop_by_hop(&mut parts.headers);
        if is_websocket {
            ask_upgrade(&mut parts.headers);
        }
        let (path, query) = (normal_path(parts.uri.path())?, parts.uri.query().map(str::to_owned));
        let mut head = Self { server, authority, path, query, methods: Vec::new(), is_websocket };
        let in_headers = METHOD_OVERRIDES.iter().flat_map(|name| parts.headers.get_all(*name));
        let others = in_headers.map(|value| Escaped(value.as_bytes()).to_string()).chain(head.parameters("_method"));
        head.methods = [parts.method.to_string()].into_iter().chain(others).map(|it| it.to_ascii_uppercase()).collect();
        head.methods.dedup();
        if head.methods.len() > 2 || head.methods.iter().any(|method| method.parse::<Method>().is_err()) {
            return Err(Refusal::ambiguous("it overrides its method more than once, or with no method"));
        }
        Ok(head)
    }

    pub fn parameters(&self, wanted: &str) -> impl Iterator<Item = String> {
        let pairs = form_urlencoded::parse(self.query.as_deref().unwrap_or_default().as_bytes());
        pairs.filter(move |(name, _)| name == wanted).map(|(_, value)| value.into_owned())
    }

    pub fn is_safe(&self) -> bool {
        self.methods.iter().all(|method| matches!(method.as_str(), "GET" | "HEAD" | "OPTIONS"))
    }

    /// As any server might read it.
    pub fn last_segment(&self) -> Vec<u8> {
        Http::loose_segments(&self.path).pop().unwrap_or_default()
    }

    pub fn http(&self) -> Http {
        Http::new(self.server.clone(), &self.methods[0], &self.path)
    }

    /// A request for each of its methods.
    pub fn actions(&self, facts: Facts, mutation: Option<&str>) -> impl Iterator<Item = Action> {
        let facts = if self.is_websocket { (facts - Facts::READ_ONLY) | Facts::WEBSOCKET } else { facts };
        self.methods.iter().map(move |method| {
            let http = Http { method: method.clone(), mutation: mutation.map(str::to_owned), ..self.http() };
            Action { kind: Kind::Request, target: http.into(), facts }
        })
    }

    pub fn path_and_query(&self) -> String {
        self.query.as_ref().map_or_else(|| self.path.clone(), |query| format!("{}?{query}", self.path))
    }
}

/// The target of a request with no body and no header, and its facts.
pub fn describe(method: &str, url: &str) -> anyhow::Result<(Http, Facts)> {
    let no_url = || format!("{} is no URL that starts with `https://` or `http://`", Escaped::new(url));
    let request = Request::builder().method(method.to_ascii_uppercase().as_str()).uri(url).body(());
    let (mut parts, ()) =
        request.with_context(|| format!("this is no method and URL: {}", Escaped::new(url)))?.into_parts();
    let usual_port = [("https", 443), ("http", 80)].into_iter().find(|(it, _)| parts.uri.scheme_str() == Some(it));
    let port = parts.uri.port_u16().unwrap_or(usual_port.with_context(no_url)?.1);
    let names = Names { opened: vec![Target::at(parts.uri.host().with_context(no_url)?, port)], alias: None };
    let head = Head::read(&mut parts, &names).map_err(|refusal| anyhow!(refusal.reason))?;
    Ok((head.http(), if head.is_safe() { Facts::READ_ONLY } else { Facts::empty() }))
}

fn check_framing(Parts { method, headers, .. }: &Parts) -> Result<(), Refusal> {
    let codings = Vec::from_iter(headers.get_all(header::TRANSFER_ENCODING));
    if *method == Method::CONNECT {
        Err(Refusal::ambiguous("a tunnel through an opened host could carry anything"))
    } else if headers.get_all(header::CONTENT_LENGTH).iter().count() + codings.len() > 1 {
        Err(Refusal::ambiguous("it gives its length twice"))
    } else if codings.iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        Err(Refusal::ambiguous("it has a transfer coding other than `chunked`"))
    } else if let Some(name) = PATH_OVERRIDES.iter().find(|name| headers.contains_key(**name)) {
        Err(Refusal::ambiguous(format!("its header `{name}` names another path")))
    } else {
        Ok(())
    }
}

/// Every mention of a host must be of the connection's own.
fn host<'a>(parts: &Parts, names: &'a Names) -> Result<(Authority, Target), Refusal> {
    let first = &names.opened[0];
    let in_headers = parts.headers.get_all(header::HOST).iter().map(HeaderValue::as_bytes);
    let mut found: Option<(Authority, &'a Target)> = None;
    for text in parts.uri.authority().map(|it| it.as_str().as_bytes()).into_iter().chain(in_headers) {
        let other = || Refusal::ambiguous(format!("it names the host {} on a connection to {first}", Escaped(text)));
        let authority = Authority::try_from(text).ok().filter(|_| !text.contains(&b'@')).ok_or_else(other)?;
        let has_sound_port = authority.port_u16().is_some() || authority.as_str() == authority.host();
        let server = names.find(authority.host(), authority.port_u16()).filter(|_| has_sound_port);
        let server = server.filter(|it| found.as_ref().is_none_or(|(_, earlier)| earlier == it)).ok_or_else(other)?;
        found.get_or_insert((authority, server));
    }
    let unnamed = || Some((first.to_string().parse().ok()?, first));
    let (authority, server) = found.or_else(unnamed).ok_or_else(|| Refusal::ambiguous("it names no host"))?;
    Ok((authority, server.clone()))
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

pub fn upgrades(headers: &HeaderMap) -> bool {
    tokens(headers, header::UPGRADE).any(|token| token.eq_ignore_ascii_case(WEBSOCKET.as_bytes()))
}

pub fn ask_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static(WEBSOCKET));
}

pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let named = Vec::from_iter(tokens(headers, header::CONNECTION).filter_map(|it| HeaderName::from_bytes(it).ok()));
    named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP).for_each(|name| _ = headers.remove(name));
}

/// As RFC 3986 has it: no needless escape, the others in upper case, and no `.` or `..`.
fn normal_path(path: &str) -> Result<String, Refusal> {
    let unclear = |cause: &str| Refusal::ambiguous(format!("its path {} {cause}", Escaped::new(path)));
    let mut segments = Vec::new();
    let mut written = path.strip_prefix('/').ok_or_else(|| unclear("does not start with `/`"))?.split('/').peekable();
    while let Some(segment) = written.next() {
        match normal_segment(segment).ok_or_else(|| unclear("has a broken escape"))?.as_str() {
            dots @ ("." | "..") => {
                segments.truncate(segments.len().saturating_sub(dots.len() - 1));
                segments.extend(written.peek().is_none().then(String::new));
            }
            segment => segments.push(segment.to_owned()),
        }
    }
    let normal = format!("/{}", segments.join("/"));
    let escapes = Http::loose_segments(&normal).iter().any(|segment| segment.trim_ascii() == b"..");
    if escapes { Err(unclear("hides a `..`")) } else { Ok(normal) }
}

fn normal_segment(segment: &str) -> Option<String> {
    let (mut normal, mut bytes) = (String::with_capacity(segment.len()), segment.bytes());
    while let Some(written) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        let byte = if written == b'%' { (digit()? * 16 + digit()?) as u8 } else { written };
        let is_unreserved = byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        if is_unreserved || written != b'%' && byte.is_ascii_graphic() && byte != b'\\' {
            normal.push(byte.into());
        } else {
            write!(normal, "%{byte:02X}").ok()?;
        }
    }
    Some(normal)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str, headers: &[(&str, &str)]) -> Result<(Head, HeaderMap), String> {
        let request = headers.iter().fold(Request::get(url), |request, (name, value)| request.header(*name, *value));
        let (mut parts, ()) = request.body(()).unwrap().into_parts();
        let names = Names { opened: vec!["api.test:8443".parse().unwrap()], alias: "10.0.0.1:8443".parse().ok() };
        Head::read(&mut parts, &names).map(|head| (head, parts.headers)).map_err(|refusal| refusal.reason)
    }

    #[test]
    fn a_path_has_one_form() {
        for (written, normal) in [
            ("/a/./b/../c", "/a/c"),
            ("/a/%2e%2E/%62", "/b"),
            ("/../..", "/"),
            ("/a/b/..", "/a/"),
            ("/a//b/", "/a//b/"),
            ("/@acme%2fshop", "/@acme%2Fshop"),
            ("/é", "/%C3%A9"),
        ] {
            assert_eq!(normal_path(written).unwrap(), normal);
            assert_eq!(normal_path(normal).unwrap(), normal);
        }
        for path in ["/a/..%2Fb", "/a/%252e%252e/b", "/a/..;/b", r"/a/..\b", "/a/..%00/b", "/a%", "/a%+1", "*"] {
            assert!(normal_path(path).is_err(), "{path}");
        }
    }

    #[test]
    fn every_mention_of_a_host_is_the_connections_own() {
        for host in ["api.test:8443", "API.test.", "10.0.0.1:8443"] {
            assert_eq!(read("/", &[("host", host)]).unwrap().0.server.to_string(), "api.test:8443");
        }
        for host in ["other.test:8443", "api.test:443", "api.test:99999", "other.test@api.test", ""] {
            assert!(read("/", &[("host", host)]).is_err(), "{host}");
            assert!(read("https://api.test:8443/", &[("host", host)]).is_err(), "{host}");
        }
        assert!(read("https://other.test:8443/", &[("host", "api.test:8443")]).is_err());
    }

    #[test]
    fn an_overridden_method_is_judged_too() {
        assert_eq!(read("/", &[("X-HTTP-Method-Override", "delete")]).unwrap().0.methods, ["GET", "DELETE"]);
        assert_eq!(read("/?%5Fmethod=put", &[]).unwrap().0.methods, ["GET", "PUT"]);
        assert!(read("/?_method=put", &[("x-http-method", "DELETE")]).is_err());
    }

    #[test]
    fn only_a_websocket_keeps_its_upgrade() {
        let (head, headers) =
            read("/", &[("connection", "upgrade, x-drop"), ("upgrade", "h2c"), ("x-drop", "")]).unwrap();
        assert!(!head.is_websocket && headers.is_empty());
        let (head, headers) = read("/", &[("connection", "Upgrade"), ("upgrade", "h2c, WebSocket")]).unwrap();
        assert_eq!(head.actions(Facts::READ_ONLY, None).next().unwrap().facts, Facts::WEBSOCKET);
        assert_eq!(headers["upgrade"], "websocket");
    }
}
