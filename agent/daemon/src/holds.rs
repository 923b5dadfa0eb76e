//! The calls of one sandbox that wait: answering them, parking their threads, and tidying up after them.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use syshold_abi::{Hold, HoldKey, RawVerdict, Report};
use syshold_sys::bpf::Plain;

use super::{cgroup::Cgroup, hooks::Tables, wire::Ticket};

/// Past this many unanswered calls in one sandbox, more are refused. A supervisor, which can say why, refuses sooner.
const WAITING_LIMIT: usize = 2048;
/// A call that has restarted for this long is parked, whether or not its supervisor has asked.
const SPINNING_TIME: Duration = Duration::from_millis(200);
/// An answer that no call has come back for in this time is withdrawn.
const ANSWER_LIFE: Duration = Duration::from_secs(10);
/// Change an entry, and never bring back one that the hook has removed.
const BPF_EXIST: u64 = 2;

#[derive(Default)]
pub struct Holds {
    waiting: HashMap<HoldKey, Waiting>,
    /// With the serial, and the time of the answer.
    answered: HashMap<HoldKey, (u64, Instant)>,
    /// The id of the frozen cgroup, once the hooks know it for the sandbox's.
    frozen: Option<u64>,
    /// Whether any thread may be in the frozen cgroup.
    has_parked: bool,
}

struct Waiting {
    serial: u64,
    number: u64,
    since: Instant,
    is_parked: bool,
}

impl Waiting {
    /// Once the daemon has seen to a call, that call waits for as long as the daemon lives.
    fn write(&self, key: HoldKey, answer: RawVerdict, tables: &mut Tables) -> bool {
        let hold: Hold =
            Hold { digest: key.digest, serial: self.serial, number: self.number, deadline: u64::MAX, answer };
        tables.holds.insert(Plain(key), Plain(hold), BPF_EXIST).is_ok()
    }
}

impl Holds {
    /// False if there are too many, and this one should be refused.
    pub fn add(&mut self, report: &Report) -> bool {
        let waiting: Waiting =
            Waiting { serial: report.serial, number: report.number, since: Instant::now(), is_parked: false };
        self.waiting.insert(Ticket::from(report).key, waiting);
        self.waiting.len() <= WAITING_LIMIT
    }

    pub fn answer(&mut self, Ticket { key, serial }: Ticket, answer: RawVerdict, tables: &mut Tables, cgroup: &Cgroup) {
        if self.waiting.get(&key).is_none_or(|waiting| waiting.serial != serial) {
            return;
        }
        let Some(waiting) = self.waiting.remove(&key) else { return };
        if !answer.ruling.is_empty() && waiting.write(key, answer, tables) {
            self.answered.insert(key, (serial, Instant::now()));
        } else {
            tables.withdraw(key);
        }
        if waiting.is_parked && !self.is_parked(key.tid) {
            cgroup.unpark(key.tid);
        }
    }

    pub fn park(&mut self, Ticket { key, serial }: Ticket, tables: &mut Tables, cgroup: &Cgroup) {
        let Some(waiting) = self.waiting.get_mut(&key).filter(|it| it.serial == serial && !it.is_parked) else {
            return;
        };
        self.has_parked = true;
        self.frozen = self.frozen.or_else(|| {
            let frozen = cgroup.make_frozen().ok()?;
            tables.members.insert(frozen, cgroup.id().ok()?, 0).ok().map(|()| frozen)
        });
        waiting.is_parked =
            self.frozen.is_some() && waiting.write(key, RawVerdict::default(), tables) && cgroup.park(key.tid).is_ok();
        if !waiting.is_parked {
            // The call has expired or its thread has gone. If it is somehow still there, it is denied.
            self.answer(Ticket { key, serial }, RawVerdict::unheard(), tables, cgroup);
        }
    }

    pub fn tick(&mut self, tables: &mut Tables, cgroup: &Cgroup) {
        let slow = self.waiting.iter().filter(|(_, it)| !it.is_parked && it.since.elapsed() > SPINNING_TIME);
        for ticket in slow.map(|(&key, it)| Ticket { key, serial: it.serial }).collect::<Vec<Ticket>>() {
            self.park(ticket, tables, cgroup);
        }
        for (key, (serial, _)) in self.answered.extract_if(|_, (_, time)| time.elapsed() > ANSWER_LIFE) {
            if tables.holds.get(&Plain(key), 0).is_ok_and(|Plain(hold)| hold.serial == serial) {
                tables.withdraw(key);
            }
        }
        if self.has_parked {
            let parked: Vec<u64> = cgroup.parked();
            self.has_parked = !parked.is_empty();
            parked.into_iter().filter(|&tid| !self.is_parked(tid)).for_each(|stray| cgroup.unpark(stray));
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn frozen(&self) -> Option<u64> {
        self.frozen
    }

    pub fn clear(&mut self, tables: &mut Tables) {
        for key in self.waiting.drain().map(|(key, _)| key).chain(self.answered.drain().map(|(key, _)| key)) {
            tables.withdraw(key);
        }
    }

    fn is_parked(&self, tid: u64) -> bool {
        self.waiting.iter().any(|(key, waiting)| key.tid == tid && waiting.is_parked)
    }
}
