//! What a supervisor and the daemon say to each other: frames of a tag, a length and a body of plain bytes.
//!
//! ```text
//! supervisor   Hello      Start                     Answer, Park ...   Kill
//! daemon          Welcome      Started   Report ...                       Ended
//! ```
//!
//! The daemon may send `Failed` in place of anything, and then closes. One connection has at most one sandbox, which
//! dies when it closes. One that has none may send `Borrow`, and gets one byte with a descriptor, or nothing.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, Zeroable, bytes_of};
use syshold_abi::{Filter, HoldKey, RawVerdict, Report};
use syshold_sys::cgroup::Limits;

/// The release, and a digest of the hooks, their ABI and this file. Both sides must have the same, so nothing else has to
/// be compatible. `Hello` and `Failed` never change.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SYSHOLD_ABI_DIGEST"));
pub const HEADER: usize = 8;
const BODY_LIMIT: usize = 64 * 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Start {
    pub pid: u64,
    /// Zero is no limit.
    memory: u64,
    cpus: f64,
    processes: u64,
    pub filter: Filter,
}

impl Start {
    pub fn new(pid: u32, limits: Limits, filter: Filter) -> Self {
        let Limits { memory, cpus, processes } = limits;
        let at_least_one = |limit: Option<u64>| limit.map_or(0, |limit| limit.max(1));
        Self {
            pid: pid.into(),
            memory: at_least_one(memory),
            cpus: cpus.unwrap_or(0.0),
            processes: at_least_one(processes),
            filter,
        }
    }

    pub fn limits(&self) -> Limits {
        let set = |limit: u64| (limit != 0).then_some(limit);
        Limits {
            memory: set(self.memory),
            cpus: (self.cpus > 0.0).then_some(self.cpus),
            processes: set(self.processes),
        }
    }
}

/// What a supervisor needs in order to ask the hooks about its sandbox's files.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Pass {
    pub sandbox: u64,
    pub token: u64,
}

/// Names one hold. The serial tells it from an earlier one with the same operands.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    pub key: HoldKey,
    pub serial: u64,
}

impl From<&Report> for Ticket {
    fn from(report: &Report) -> Self {
        Self {
            key: HoldKey { digest: report.digest, tid: report.host_tid.into(), account: report.account.into() },
            serial: report.serial,
        }
    }
}

/// Asks for a copy of a socket that a process of one's own sandbox has, where a container refuses `pidfd_getfd`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Loan {
    pub pass: Pass,
    /// As the supervisor knows it.
    pub pid: u32,
    pub descriptor: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ending {
    pub lost: u64,
    pub memory_kills: u64,
}

/// From a supervisor.
pub enum Order {
    Hello(String),
    Start(Box<Start>),
    /// An answer with an empty ruling drops the hold, so that the call is reported afresh.
    Answer(Ticket, RawVerdict),
    Park(Ticket),
    Kill,
    Borrow(Loan),
}

/// From the daemon.
pub enum Notice<'a> {
    Failed(String),
    /// With a few words on how the hooks are attached.
    Welcome(String),
    Started(Pass),
    Report(Box<Report>, &'a [u8]),
    Ended(Ending),
    /// So many more calls were refused with no verdict.
    Unheard(u64),
}

impl Order {
    pub fn write(&self, into: &mut Vec<u8>) {
        match self {
            Self::Hello(version) => frame(into, 1, &[version.as_bytes()]),
            Self::Start(start) => frame(into, 2, &[bytes_of(start.as_ref())]),
            Self::Answer(ticket, answer) => frame(into, 3, &[bytes_of(ticket), bytes_of(answer)]),
            Self::Park(ticket) => frame(into, 4, &[bytes_of(ticket)]),
            Self::Kill => frame(into, 5, &[]),
            Self::Borrow(loan) => frame(into, 6, &[bytes_of(loan)]),
        }
    }

    pub fn parse(tag: u32, mut body: &[u8]) -> Result<Self> {
        let order: Self = match tag {
            1 => return Ok(Self::Hello(String::from_utf8_lossy(body).into_owned())),
            2 => Self::Start(Box::new(take(&mut body)?)),
            3 => Self::Answer(take(&mut body)?, take(&mut body)?),
            4 => Self::Park(take(&mut body)?),
            5 => Self::Kill,
            6 => Self::Borrow(take(&mut body)?),
            _ => bail!("a message of the unknown kind {tag}"),
        };
        ensure!(body.is_empty(), "a message that is too long for its kind");
        Ok(order)
    }
}

impl<'a> Notice<'a> {
    pub fn write(&self, into: &mut Vec<u8>) {
        match self {
            Self::Failed(cause) => frame(into, 1, &[cause.as_bytes().get(..BODY_LIMIT).unwrap_or(cause.as_bytes())]),
            Self::Welcome(attach_mode) => frame(into, 2, &[attach_mode.as_bytes()]),
            Self::Started(pass) => frame(into, 3, &[bytes_of(pass)]),
            Self::Report(report, texts) => frame(into, 4, &[bytes_of(report.as_ref()), texts]),
            Self::Ended(ending) => frame(into, 5, &[bytes_of(ending)]),
            Self::Unheard(count) => frame(into, 6, &[bytes_of(count)]),
        }
    }

    pub fn parse(tag: u32, mut body: &'a [u8]) -> Result<Self> {
        Ok(match tag {
            1 => Self::Failed(String::from_utf8_lossy(body).into_owned()),
            2 => Self::Welcome(String::from_utf8_lossy(body).into_owned()),
            3 => Self::Started(take(&mut body)?),
            4 => Self::Report(Box::new(take(&mut body)?), body),
            5 => Self::Ended(take(&mut body)?),
            6 => Self::Unheard(take(&mut body)?),
            _ => bail!("a message of the unknown kind {tag}"),
        })
    }
}

/// Refuses the `Hello` of another build.
pub(crate) fn check_version(theirs: &str) -> Result<()> {
    ensure!(
        theirs == VERSION,
        "the daemon is version {VERSION} and this syshold is {:.40}; restart the service, with \
         `sudo systemctl restart syshold`, once its sandboxes have ended",
        theirs.escape_debug().to_string()
    );
    Ok(())
}

/// The tag and the length of the body.
pub fn parse_header(header: [u8; HEADER]) -> Result<(u32, usize)> {
    let [tag, length]: [u32; 2] = bytemuck::cast(header);
    ensure!(length as usize <= BODY_LIMIT, "a message of {length} bytes, where the limit is {BODY_LIMIT}");
    Ok((tag, length as usize))
}

fn frame(into: &mut Vec<u8>, tag: u32, parts: &[&[u8]]) {
    into.extend_from_slice(bytes_of(&[tag, parts.iter().map(|part| part.len() as u32).sum()]));
    parts.iter().for_each(|part| into.extend_from_slice(part));
}

/// Reads a value off the front.
pub fn take<T: Pod>(bytes: &mut &[u8]) -> Result<T> {
    bytes.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned).context("a message that is cut short")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_survive_the_wire() {
        for limits in [Limits::default(), Limits { memory: Some(1 << 30), cpus: Some(0.5), processes: Some(9) }] {
            let mut bytes = Vec::new();
            Order::Start(Box::new(Start::new(7, limits, Filter::zeroed()))).write(&mut bytes);
            let (tag, length) = parse_header(bytes[..HEADER].try_into().unwrap()).unwrap();
            assert_eq!(length, bytes.len() - HEADER);
            let Ok(Order::Start(start)) = Order::parse(tag, &bytes[HEADER..]) else { panic!("not a start") };
            assert_eq!((start.pid, start.limits()), (7, limits));
        }
    }

    #[test]
    fn another_build_of_the_same_release_is_refused() {
        assert!(check_version(VERSION).is_ok());
        for theirs in [env!("CARGO_PKG_VERSION"), concat!(env!("CARGO_PKG_VERSION"), "+000000000000"), "\x1b[2J"] {
            let message = check_version(theirs).unwrap_err().to_string();
            assert!(message.contains("restart the service") && !message.contains('\x1b'), "{message}");
        }
    }

    #[test]
    fn a_body_of_the_wrong_size_is_refused() {
        for (tag, size) in
            [(2, size_of::<Start>()), (3, size_of::<Ticket>() + size_of::<RawVerdict>()), (4, size_of::<Ticket>())]
        {
            let parses = |size| Order::parse(tag, &vec![0; size]).is_ok();
            assert_eq!([parses(size - 1), parses(size), parses(size + 1)], [false, true, false]);
        }
        assert!(parse_header([1, 0, 0, 0, 1, 0, 1, 0]).is_err());
    }
}
