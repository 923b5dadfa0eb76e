//! Just enough of RFC 1035 to answer one question, written apart from the parser that the product uses.

use super::{IPV6_HOST, LOOPBACK_HOST, PRIVATE_HOST, PUBLIC_HOST};

const HEADER_SIZE: usize = 12;
const TYPE_A: u16 = 1;
const TYPE_AAAA: u16 = 28;
const CLASS_INTERNET: u16 = 1;
const NO_ERROR: u16 = 0x8180;
const NO_SUCH_NAME: u16 = 0x8183;
/// A compressed name that points at the question's.
const ASKED_NAME: u16 = 0xc000 | HEADER_SIZE as u16;
const TTL_SECONDS: u16 = 60;

/// The line to note, and the reply.
pub fn answer(query: &[u8]) -> (String, Vec<u8>) {
    let Some((name, kind, end)) = question(query) else { return ("dns (malformed)".into(), Vec::new()) };
    let exists: bool = !name.ends_with(".invalid");
    let address: Option<Vec<u8>> = address(&name, kind).filter(|_| exists);
    let words = |words: &[u16]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();

    let mut reply: Vec<u8> = query[..2].to_vec();
    reply.extend(words(&[if exists { NO_ERROR } else { NO_SUCH_NAME }, 1, address.is_some().into(), 0, 0]));
    reply.extend(&query[HEADER_SIZE..end]);
    if let Some(address) = address {
        reply.extend(words(&[ASKED_NAME, kind, CLASS_INTERNET, 0, TTL_SECONDS, address.len() as u16]));
        reply.extend(address);
    }
    (format!("dns {name}"), reply)
}

fn address(name: &str, kind: u16) -> Option<Vec<u8>> {
    match kind {
        _ if name.ends_with(".v6.example") => (kind == TYPE_AAAA).then(|| IPV6_HOST.octets().into()),
        TYPE_A if name.ends_with(".test") => Some(LOOPBACK_HOST.octets().into()),
        TYPE_A if name.ends_with(".internal") => Some(PRIVATE_HOST.octets().into()),
        TYPE_A => Some(PUBLIC_HOST.octets().into()),
        _ => None,
    }
}

/// The name, the record type, and where the question ends.
fn question(query: &[u8]) -> Option<(String, u16, usize)> {
    let mut labels: Vec<String> = Vec::new();
    let mut at: usize = HEADER_SIZE;
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..=at + length)?).to_lowercase());
        at += length + 1;
    }
    let &[high, low, _, _] = query.get(at + 1..at + 5)? else { return None };
    Some((labels.join("."), u16::from_be_bytes([high, low]), at + 5))
}
