//! Writing a report, and the digest that tells one call from another.

use core::mem::offset_of;

use syshold_abi::{Kind, Name, Report, Text, Traits};

use crate::{
    kernel::{self, CONFIG, Path, Slot, Task, fresh},
    sandbox::Sandbox,
};

const TITLE_LIMIT: u64 = 4096;

impl Sandbox {
    /// Borrows a slot, which the caller gives back, and writes into it who is calling.
    #[inline(always)]
    pub fn draft(&self, kind: Kind) -> Option<&'static mut Slot> {
        let image: u64 = self.thread().ok()?.heritage.image;
        let slot: &mut Slot = Slot::take()?;
        let ids = Task::ids_in(&self.state.pid_namespace);
        (slot.report.pid, slot.report.tid) = ((ids >> 32) as u32, ids as u32);
        (slot.report.host_tid, slot.report.account, slot.row) =
            (Task::ids().1, self.state.account, self.state.row.into());
        (slot.report.sandbox, slot.report.image, slot.report.kind) = (self.id, image, kind);
        slot.report.lost = self.state.lost;
        Some(slot)
    }

    /// Tells the supervisor of something routine. Nothing waits, and what cannot be sent is counted.
    #[inline(always)]
    pub fn note(&mut self, kind: Kind, write: impl FnOnce(&mut Slot)) {
        let sent: bool = self.draft(kind).is_some_and(|slot| {
            write(slot);
            let sent: bool = slot.send(false);
            slot.give_back();
            sent
        });
        if !sent {
            kernel::add(&mut self.state.lost, 1);
        }
    }
}

/// Texts are written in the order of [`Text`].
impl Slot {
    /// Gives the offset at which the text starts.
    #[inline(always)]
    pub fn text(&mut self, which: Text, if_cut: Traits, write: impl FnOnce(&mut Self)) -> u64 {
        let start: u64 = self.end;
        self.cut = 0;
        write(self);
        self.report.traits |= Traits::from_bits_retain(if_cut.bits() * (fresh(&self.cut) & 1));
        self.report.lengths[which as usize] = (self.end - start) as u32;
        start
    }

    #[inline(always)]
    pub fn path(&mut self, which: Text, path: &Path) {
        self.text(which, Traits::PATH_CUT, |slot| slot.push_path(path));
    }

    /// Writes a path that the kernel has as a string, and gives its last component.
    #[inline(always)]
    pub fn string(&mut self, which: Text, address: u64) -> Name {
        let start: u64 = self.text(which, Traits::PATH_CUT, |slot| _ = slot.push_kernel_string(address));
        self.file_name(start, self.end)
    }

    /// Writes the first argument, and gives the offset at which it starts.
    #[inline(always)]
    pub fn title(&mut self, address: u64) -> u64 {
        self.text(Text::Title, Traits::ARGUMENTS_CUT, |slot| {
            slot.cut |= u32::from(!slot.push_user_string(address, TITLE_LIMIT));
        })
    }

    /// Writes `count` arguments, and gives the offset at which they start. At `address` are pointers to them if
    /// `are_listed`, and otherwise their text. The first two registers are left with the bounds of the first argument that
    /// is no option.
    #[inline(never)]
    pub fn arguments(&mut self, address: u64, count: u32, are_listed: bool) -> u64 {
        self.text(Text::Arguments, Traits::ARGUMENTS_CUT, |slot| {
            slot.registers = [0, 0, slot.end + Report::ARGUMENTS_LIMIT as u64 - 1, address];
            kernel::repeat(count.min(Report::ARGUMENTS_LIMIT as u32), |_| {
                let (start, next): (u64, u64) = (slot.end, slot.registers[3]);
                let text: u64 = if are_listed { Task::argument(next) } else { next };
                if !slot.push_user_string(text, slot.registers[2] - start) {
                    slot.cut = 1;
                    return false;
                }
                slot.registers[3] += if are_listed { 8 } else { slot.end - start };
                if slot.registers[1] == 0 && *slot.byte(start) != b'-' {
                    (slot.registers[0], slot.registers[1]) = (start, slot.end - 1);
                }
                true
            });
        })
    }

    /// Of the report from `kind` on, and of all its text.
    #[inline(always)]
    pub fn operands_digest(&mut self) -> u64 {
        self.digest(0, ((size_of::<Report>() - offset_of!(Report, kind)) / 8) as u32)
    }

    /// SipHash-1-3 over the last `header_words` of the report and the text from `start` on, with a secret key.
    #[inline(never)]
    pub fn digest(&mut self, start: u64, header_words: u32) -> u64 {
        let (k0, k1): (u64, u64) = (fresh(&CONFIG.key[0]), fresh(&CONFIG.key[1]));
        self.registers = [
            k0 ^ 0x736f_6d65_7073_6575,
            k1 ^ 0x646f_7261_6e64_6f6d,
            k0 ^ 0x6c79_6765_6e65_7261,
            k1 ^ 0x7465_6462_7974_6573,
        ];
        kernel::repeat(header_words, |index| {
            let word: u64 = self.report_word((size_of::<Report>() / 8 - 1) as u64 - u64::from(index));
            absorb(&mut self.registers, word);
            true
        });
        kernel::repeat((self.end - start).div_ceil(8) as u32 & 0xffff, |index| {
            let word: u64 = self.word(start + 8 * u64::from(index), self.end);
            absorb(&mut self.registers, word);
            true
        });
        absorb(&mut self.registers, self.end - start);
        self.registers[2] ^= 0xff;
        (0..3).for_each(|_| absorb(&mut self.registers, 0));
        self.registers[0] ^ self.registers[1] ^ self.registers[2] ^ self.registers[3]
    }
}

#[inline(never)]
fn absorb(state: &mut [u64; 4], word: u64) {
    let [mut a, mut b, mut c, mut d]: [u64; 4] = *state;
    d ^= word;
    a = a.wrapping_add(b);
    b = b.rotate_left(13) ^ a;
    c = c.wrapping_add(d);
    d = d.rotate_left(16) ^ c;
    a = a.rotate_left(32).wrapping_add(d);
    d = d.rotate_left(21) ^ a;
    c = c.wrapping_add(b);
    b = b.rotate_left(17) ^ c;
    *state = [a ^ word, b, c.rotate_left(32), d];
}
