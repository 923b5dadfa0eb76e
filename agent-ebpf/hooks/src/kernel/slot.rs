//! Room in which to write a report, which is too large for the stack. A hook can be preempted, so the room is
//! borrowed from a pool rather than kept for each CPU.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    btf_maps::{Queue, RingBuf},
    helpers::generated as bpf,
    macros::btf_map,
};
use syshold_abi::{Name, Report};

use super::{Path, Pointer, Trail, fresh, maps::Array, opaque, repeat};
use crate::moves;

const SLOT_COUNT: usize = 64;
const RING_BYTES: u64 = 2 << 20;
/// An offset into the text is cut to this, so that the verifier can see its bound.
const OFFSET_MASK: u64 = 0xffff;
/// The most that one read appends.
const PIECE: u32 = 4096;

#[btf_map]
static SLOTS: Array<Slot, SLOT_COUNT> = Array::new();
/// The daemon fills it at first.
#[btf_map]
static FREE_SLOTS: Queue<u32, SLOT_COUNT> = Queue::new();
#[btf_map]
static REPORTS: RingBuf<u8, { RING_BYTES as usize }> = RingBuf::new();

/// What a loop changes lives here and not on the stack, where the verifier would follow each value.
#[repr(C)]
pub struct Slot {
    index: u32,
    /// Set when something did not fit or could not be read.
    pub cut: u32,
    /// The sandbox's row among those that [`moves`] keeps.
    pub row: u64,
    /// How much of the text is in use.
    pub end: u64,
    /// For any loop to use.
    pub registers: [u64; 4],
    trail: Trail,
    pub report: Report,
    text: [u8; OFFSET_MASK as usize + 1 + Report::ARGUMENTS_LIMIT],
}

impl Slot {
    #[inline(always)]
    pub fn take() -> Option<&'static mut Self> {
        let index: u32 = FREE_SLOTS.pop().ok()??;
        let slot: &mut Self = SLOTS.get(&index)?;
        (slot.index, slot.cut, slot.end) = (index, 0, 0);
        // SAFETY: a report is plain bytes.
        slot.report = unsafe { core::mem::zeroed() };
        Some(slot)
    }

    #[inline(always)]
    pub fn give_back(&mut self) {
        let _ = FREE_SLOTS.push(self.index, 0);
    }

    #[inline(always)]
    fn at(&mut self, offset: u64) -> *mut u8 {
        self.text.as_mut_ptr().wrapping_add((opaque(offset) & OFFSET_MASK) as usize)
    }

    #[inline(always)]
    pub fn byte(&mut self, offset: u64) -> &mut u8 {
        // SAFETY: the offset is masked.
        unsafe { &mut *self.at(offset) }
    }

    /// Eight bytes of the text, of which those from `end` on count as zero.
    #[inline(always)]
    pub fn word(&mut self, offset: u64, end: u64) -> u64 {
        // SAFETY: the offset is masked, and the text is longer than the mask.
        let word: u64 = unsafe { self.at(offset).cast::<u64>().read() };
        let beyond: u64 = (offset + 8).saturating_sub(end);
        word.wrapping_shl(8 * beyond as u32)
    }

    /// One word of the report.
    #[inline(always)]
    pub fn report_word(&self, index: u64) -> u64 {
        // SAFETY: the index is masked, and the text follows the report.
        unsafe { (&raw const self.report).cast::<u64>().add((opaque(index) & 63) as usize).read() }
    }

    /// Counts what a read of a string has appended, which includes its NUL.
    #[inline(always)]
    fn advance(&mut self, read: i64) -> bool {
        if read <= 0 || self.end + read.cast_unsigned() > Report::TEXT_LIMIT as u64 {
            self.cut = 1;
            return false;
        }
        self.end += read.cast_unsigned();
        true
    }

    /// Appends a string of the kernel's, without its NUL.
    #[inline(always)]
    pub fn push_kernel_string(&mut self, address: u64) -> bool {
        // SAFETY: see the parent module.
        let read = unsafe { bpf::bpf_probe_read_kernel_str(self.at(self.end).cast(), PIECE, address as *const c_void) };
        let pushed: bool = self.advance(read);
        self.end -= u64::from(pushed);
        pushed
    }

    /// Appends a string of the caller's, with its NUL, in at most `room` bytes. False if it may have been longer.
    #[inline(always)]
    pub fn push_user_string(&mut self, address: u64, room: u64) -> bool {
        let room: u32 = (opaque(room) & (Report::ARGUMENTS_LIMIT as u64 - 1)) as u32;
        let read: i64 = self.read_user_string(address, room);
        room != 0 && self.advance(read) && read < room.into()
    }

    /// Copies a string to the end of the text, and gives its length with the NUL, or an error.
    #[inline(always)]
    fn read_user_string(&mut self, address: u64, room: u32) -> i64 {
        // SAFETY: see the parent module.
        let read = unsafe { bpf::bpf_probe_read_user_str(self.at(self.end).cast(), room, address as *const c_void) };
        // Linux 6.1 does not count the NUL of an empty string.
        if read == 0 { 1 } else { read }
    }

    /// The address after the first `count` of the caller's strings that lie end to end. Zero if they cannot be read.
    #[inline(never)]
    pub fn skip_user_strings(&mut self, address: u64, count: u32) -> u64 {
        (self.registers[0], self.registers[1]) = (address, count.into());
        // An argument has at most 32 pages, which can be 512 pieces, and each `#!` line adds two short ones.
        repeat(1024, |_| {
            let read: i64 = self.read_user_string(self.registers[0], PIECE);
            if read < 0 {
                return false;
            }
            // A full piece ends with a NUL of the helper's.
            let is_whole: bool = read < PIECE.into();
            self.registers[0] += read.cast_unsigned() - u64::from(!is_whole);
            self.registers[1] -= u64::from(is_whole);
            self.registers[1] != 0
        });
        if fresh(&self.registers[1]) == 0 { fresh(&self.registers[0]) } else { 0 }
    }

    /// Appends at most 255 bytes of the kernel's.
    #[inline(always)]
    pub fn push_bytes(&mut self, start: Pointer, length: u32) {
        let length: u64 = opaque(length.into()) & 0xff;
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_probe_read_kernel(self.at(self.end).cast(), length as u32, start.0.cast()) };
        self.end += length;
    }

    /// Appends the components of a path from the last to the first, each with a slash after it. A verdict may rest on
    /// them, so from now on a move of any of those directories concerns the sandbox.
    #[inline(never)]
    pub fn push_path(&mut self, path: &Path) {
        self.trail.start(path);
        // Each step adds two bytes or leaves a mount, so the text runs out before the steps do.
        repeat(1 << 20, |_| {
            if let Some(directory) = self.trail.directory() {
                moves::watch(self.row, directory);
            }
            match self.trail.climb() {
                None => false,
                Some(0) => true,
                Some(name) => {
                    let pushed: bool = self.push_kernel_string(name);
                    *self.byte(self.end) = b'/';
                    self.end += u64::from(pushed);
                    pushed
                }
            }
        });
    }

    /// The last component of the path that lies between these offsets.
    #[inline(always)]
    pub fn file_name(&mut self, start: u64, end: u64) -> Name {
        self.find_file_name(start, end);
        let first: u64 = fresh(&self.registers[0]);
        Pointer(self.at(first)).name(end - first)
    }

    #[inline(never)]
    fn find_file_name(&mut self, start: u64, end: u64) {
        (self.registers[0], self.registers[1]) = (end, start);
        repeat(PIECE, |_| {
            let is_part: bool = self.registers[0] > self.registers[1] && *self.byte(self.registers[0] - 1) != b'/';
            self.registers[0] -= u64::from(is_part);
            is_part
        });
    }

    /// Sends the report and its text. A note leaves half of the ring to holds, and wakes nobody until there are many.
    #[inline(always)]
    pub fn send(&mut self, is_hold: bool) -> bool {
        let ring: *mut c_void = (&raw const REPORTS).cast_mut().cast();
        // SAFETY: see the parent module.
        let waiting: u64 = unsafe { bpf::bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) };
        let wake: u32 = if is_hold || waiting > RING_BYTES / 32 { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
        let size: u64 = size_of::<Report>() as u64 + (opaque(self.end) & OFFSET_MASK);
        // SAFETY: the text follows the report.
        (is_hold || waiting < RING_BYTES / 2)
            && unsafe { bpf::bpf_ringbuf_output(ring, (&raw mut self.report).cast(), size, wake.into()) } == 0
    }
}
