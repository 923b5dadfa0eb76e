//! What the sandbox's resolver says to a query. Nothing here touches the network.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use hickory_proto::{
    op::{Message, MessageType, OpCode, Query, ResponseCode},
    rr::{DNSClass, Name, RData, Record, RecordType, rdata::PTR},
};

use super::{
    connection,
    names::{Family, Names},
    system::ResolvConf,
};
use crate::{
    action::{Action, Facts, Lineage, Target, Tier},
    policy::Policy,
};

/// A query is one name and a few options. Anything longer gets an error, unparsed.
pub const QUERY_LIMIT: usize = 1232;
const HEADER_SIZE: usize = 12;
const RESPONSE_BIT: u8 = 0x80;
/// A placeholder is good only in this sandbox, so no cache should keep it.
const TTL: u32 = 0;

pub enum DnsResponse {
    Drop,
    Ready(Message),
    /// The reply, less what the host's servers say to its query.
    Upstream(Message),
}

pub struct Answers {
    policy: Arc<Policy>,
    names: Arc<Names>,
    conf: ResolvConf,
}

impl Answers {
    pub fn new(policy: Arc<Policy>, names: Arc<Names>) -> Self {
        Self { policy, names, conf: ResolvConf::read() }
    }

    pub fn servers(&self) -> &[SocketAddr] {
        &self.conf.servers
    }

    pub fn reply(&self, packet: &[u8]) -> DnsResponse {
        if packet.len() < HEADER_SIZE || packet[2] & RESPONSE_BIT != 0 {
            return DnsResponse::Drop;
        }
        let mut reply: Message =
            Message::new(u16::from_be_bytes([packet[0], packet[1]]), MessageType::Response, OpCode::Query);
        reply.metadata.recursion_available = true;
        let request: Option<Message> = (packet.len() <= QUERY_LIMIT).then(|| Message::from_vec(packet).ok()).flatten();
        let Some(request) = request.filter(|request| request.queries.len() == 1) else {
            reply.metadata.response_code = ResponseCode::FormErr;
            return DnsResponse::Ready(reply);
        };
        let query: &Query = &request.queries[0];
        reply.metadata.op_code = request.metadata.op_code;
        reply.metadata.recursion_desired = request.metadata.recursion_desired;
        reply.add_query(query.clone());
        let found: Result<Option<RData>, ResponseCode> = match (query.query_type, spelling(&query.name)) {
            _ if request.metadata.op_code != OpCode::Query || query.query_class != DNSClass::IN => {
                Err(ResponseCode::NotImp)
            }
            (_, None) => Err(ResponseCode::NXDomain),
            (RecordType::A, Some(name)) => self.address(&name, Family::V4).map(|ip| Some(ip.into())),
            (RecordType::AAAA, Some(name)) => self.address(&name, Family::V6).map(|ip| Some(ip.into())),
            (RecordType::PTR, Some(name)) if name.ends_with(".arpa") => self.reverse(&query.name).map(Some),
            // These carry real addresses, and a connection to one of those would have no name.
            (RecordType::HTTPS | RecordType::SVCB | RecordType::ANY, _) => Ok(None),
            (_, Some(name)) if self.is_allowed(&name) => return DnsResponse::Upstream(reply),
            _ => Ok(None),
        };
        match found {
            Ok(data) => reply.answers.extend(data.map(|data| Record::from_rdata(query.name.clone(), TTL, data))),
            Err(code) => reply.metadata.response_code = code,
        }
        DnsResponse::Ready(reply)
    }

    fn address(&self, name: &str, family: Family) -> Result<IpAddr, ResponseCode> {
        let name: &str = self.conf.as_asked(name);
        // RFC 6761 fixes what these two mean.
        match (name.rsplit('.').next(), family) {
            (Some("localhost"), Family::V4) => Ok(Ipv4Addr::LOCALHOST.into()),
            (Some("localhost"), Family::V6) => Ok(Ipv6Addr::LOCALHOST.into()),
            (Some("invalid"), _) => Err(ResponseCode::NXDomain),
            _ => self.names.placeholder(name, family).ok_or(ResponseCode::ServFail),
        }
    }

    fn reverse(&self, arpa: &Name) -> Result<RData, ResponseCode> {
        let name: Option<String> = arpa.parse_arpa_name().ok().and_then(|range| self.names.name_of(range.addr()));
        let name: Option<Name> = name.and_then(|name| Name::from_ascii(name + ".").ok());
        name.map(|name| RData::PTR(PTR(name))).ok_or(ResponseCode::NXDomain)
    }

    /// A query does not say who asks, so a rule counts only if it allows the name to anyone, whatever they have read.
    fn is_allowed(&self, name: &str) -> bool {
        let allows = |facts: Facts| {
            let action: Action = connection(Target::Host { name: name.to_owned(), port: 443 }, facts);
            self.policy.decide(&action, &Lineage::default()).tier < Tier::Judge
        };
        self.names.is_allowed(name) || allows(Facts::empty()) && allows(Facts::AFTER_SECRET)
    }
}

/// A name as rules and people see it: lower case, punycode, no trailing dot. None if no host can be called that.
fn spelling(name: &Name) -> Option<String> {
    let label = |bytes: &[u8]| {
        let text: &str = str::from_utf8(bytes).ok()?;
        let ascii: String = if text.is_ascii() { text.to_owned() } else { Name::from_utf8(text).ok()?.to_ascii() };
        let is_plain: bool = ascii.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        is_plain.then(|| ascii.to_ascii_lowercase())
    };
    let labels: Vec<String> = name.iter().map(label).collect::<Option<_>>()?;
    // Libc would read `127.1` or `0x7f000001` as an address.
    let last: &str = labels.last()?;
    let is_number: bool = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
    (!is_number).then(|| labels.join("."))
}
