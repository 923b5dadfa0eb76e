//! The hold. A hook cannot wait, so it has the call start again until the answer is there; each time the hook works
//! out afresh what the call is about, and only a call with the very same operands finds that answer.

use aya_ebpf::macros::btf_map;
use syshold_abi::{Hold, HoldKey, Kind, RawVerdict, Ruling};

use crate::{
    kernel::{
        self, Slot, Table, Task,
        errno::{ERESTARTNOINTR, UNHEARD},
        fresh,
    },
    sandbox::{Sandbox, Thread},
    shares::Share,
};

const SIGCONT: u32 = 18;
const SIGSTOP: u32 = 19;
/// A call that is about something else at every restart would never meet its answer. After this many it is refused.
const UNSETTLED_LIMIT: u32 = 256;

/// The hooks add entries, the daemon answers them, and whichever is last removes them.
#[btf_map]
static HOLDS: Table<HoldKey, Hold, { Share::Holds.capacity() }> = Table::new();

impl Sandbox {
    /// Holds the call that `write` describes. `Ok` means that it is allowed, and `Err` is for the hook to return.
    #[inline(always)]
    pub fn hold(&mut self, kind: Kind, write: impl FnOnce(&mut Slot)) -> Result<Hold, i32> {
        let Thread { unsettled, held_in, .. } = self.thread()?;
        if *unsettled >= UNSETTLED_LIMIT {
            *unsettled = 0;
            return Err(UNHEARD);
        }
        let slot: &mut Slot = self.draft(kind).ok_or(UNHEARD)?;
        write(slot);
        let mut hold: Hold = Hold { digest: 0, serial: 0, number: 0, deadline: 0, answer: RawVerdict::default() };
        let step = self.step();
        let status: i32 = consult(slot, &mut hold);
        if slot.report.serial != 0 {
            *held_in = step;
        }
        *unsettled = if status == ERESTARTNOINTR { *unsettled + u32::from(slot.report.serial != 0) } else { 0 };
        slot.give_back();
        if status != 0 {
            return Err(status);
        }
        if *held_in != self.step() {
            hold.answer.outdate();
        }
        if hold.answer.ruling.contains(Ruling::FORGET) {
            kernel::add(&mut self.state.epoch, 1);
        }
        Ok(hold)
    }
}

#[inline(never)]
fn consult(slot: &mut Slot, hold: &mut Hold) -> i32 {
    let key: HoldKey = HoldKey {
        digest: slot.operands_digest(),
        tid: slot.report.host_tid.into(),
        account: slot.report.account.into(),
    };
    let status: i32 = match HOLDS.get(&key) {
        Some(entry) => resume(slot, &key, entry, hold),
        None => begin(slot, &key, hold),
    };
    if status == ERESTARTNOINTR && !restart(slot) { UNHEARD } else { status }
}

#[inline(always)]
fn begin(slot: &mut Slot, key: &HoldKey, hold: &mut Hold) -> i32 {
    (hold.digest, hold.serial, hold.number) = (key.digest, kernel::unique(), slot.report.number);
    hold.deadline = kernel::now() + Hold::PATIENCE_NANOS;
    (slot.report.digest, slot.report.serial) = (hold.digest, hold.serial);
    if Task::daemon_is_alive()
        && Share::Holds.admit(slot.report.account, || HOLDS.insert_new(key, hold))
        && slot.send(true)
    {
        return ERESTARTNOINTR;
    }
    end(key);
    UNHEARD
}

#[inline(always)]
fn end(key: &HoldKey) {
    if HOLDS.take(key) {
        Share::Holds.release(key.account as u32);
    }
}

#[inline(always)]
fn resume(slot: &Slot, key: &HoldKey, entry: &Hold, hold: &mut Hold) -> i32 {
    *hold = *entry;
    kernel::fence();
    let (ruling, is_torn): (Ruling, bool) = (hold.answer.ruling, fresh(&entry.digest) != key.digest);
    if is_torn || ruling.is_empty() && kernel::now() < hold.deadline && Task::daemon_is_alive() {
        return ERESTARTNOINTR;
    }
    end(key);
    match ruling.contains(Ruling::ALLOW) {
        true if hold.number == slot.report.number => 0,
        true => ERESTARTNOINTR,
        false if hold.answer.errno & 0xff == 0 => UNHEARD,
        false => -i32::from(hold.answer.errno & 0xff),
    }
}

/// The kernel restarts a call only when a signal is pending. `SIGCONT` cancels `SIGSTOP` and leaves the thread's
/// pending flag set, so the call starts again and nothing ever stops.
#[inline(always)]
fn restart(slot: &mut Slot) -> bool {
    if !Task::signal(SIGSTOP) {
        return false;
    }
    if !Task::signal(SIGCONT) {
        slot.report.kind = Kind::STOPPED;
        slot.send(true);
    }
    true
}
