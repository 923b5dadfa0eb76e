//! The kernel's structures, maps and helpers behind safe types.
//!
//! One argument covers the `unsafe` blocks here: the verifier checks each access against the kernel's own types before
//! a program may run, and a load or a probe that faults gives zero.

mod files;
mod maps;
mod net;
mod slot;
mod tasks;

use core::{arch::asm, ffi::c_void, ptr};

use aya_ebpf::helpers::generated as bpf;
use syshold_abi::{Calls, Config, Field, Layout, Name};

pub use files::{Dentry, File, Inode, Path, Trail};
pub use maps::{Array, Cache, Counter, Local, Table, add};
pub use net::{Message, Routed, Sock, SockAddr, Socket};
pub use slot::Slot;
pub use tasks::{Binprm, Lookup, Task};

pub mod errno {
    pub const EPERM: i32 = -1;
    pub const ENOMEM: i32 = -12;
    pub const EACCES: i32 = -13;
    pub const ETXTBSY: i32 = -26;
    /// Ours: there is no room for the call, or no daemon to hear of it. It is counted, and the program sees `EPERM`.
    pub const UNHEARD: i32 = -4000;
    /// Never seen by a program: with a signal pending, the call starts again.
    pub const ERESTARTNOINTR: i32 = -513;
}

// The loader fills these in and freezes them, so to the verifier they are constants.
#[unsafe(no_mangle)]
static LAYOUT: Layout = Layout([0; Field::COUNT]);
#[unsafe(no_mangle)]
pub static CALLS: Calls = Calls {
    creat: 0,
    execveat: 0,
    fallocate: 0,
    ftruncate: 0,
    io_submit: 0,
    open: 0,
    openat: 0,
    openat2: 0,
    truncate: 0,
};
#[unsafe(no_mangle)]
pub static CONFIG: Config = Config { key: [0; 2], unscoped: 0 };

/// Reads what somebody else writes: the loader, the daemon or another CPU.
#[inline(always)]
pub fn fresh<T: Copy>(value: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { ptr::read_volatile(value) }
}

/// The address of a structure in the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pointer(*const u8);

impl Pointer {
    #[inline(always)]
    pub fn new(address: u64) -> Self {
        Self(address as *const u8)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    fn member(self, field: Field) -> Self {
        Self(self.0.wrapping_add(fresh(&LAYOUT.0[field as usize]) as usize))
    }

    /// One instruction, but only through a pointer whose type the verifier has followed from a hook's argument.
    #[inline(always)]
    pub fn load<T: Copy>(self, field: Field) -> T {
        // SAFETY: see the module.
        unsafe { self.member(field).0.cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn follow(self, field: Field) -> Option<Self> {
        Some(Self(self.load(field))).filter(|next| !next.0.is_null())
    }

    /// Through any address, for the price of a call.
    #[inline(always)]
    fn probe<T: Default>(self, field: Field) -> T {
        self.member(field).probe_here()
    }

    #[inline(always)]
    fn probe_here<T: Default>(self) -> T {
        let mut value: T = T::default();
        // SAFETY: see the module.
        unsafe { bpf::bpf_probe_read_kernel(ptr::from_mut(&mut value).cast(), size_of::<T>() as u32, self.0.cast()) };
        value
    }

    /// The name of `length` bytes that starts here.
    #[inline(always)]
    fn name(self, length: u64) -> Name {
        let size: u64 = opaque(length.min(8)) & 15;
        let word = |start: *const u8| {
            let mut word: [u64; 2] = [0; 2];
            // SAFETY: see the module.
            unsafe { bpf::bpf_probe_read_kernel(word.as_mut_ptr().cast(), size as u32, start.cast()) };
            word[0]
        };
        Name::from_ends(word(self.0), word(self.0.wrapping_add(((length - size) & 0xfff) as usize)), length)
    }
}

/// Hides a number from the optimiser, which would drop a bound that the verifier has to see.
#[inline(always)]
pub fn opaque(mut number: u64) -> u64 {
    // SAFETY: it changes nothing. With no instruction at all, the kernel would refuse the line numbers.
    unsafe { asm!("{0} = {0}", inout(reg) number, options(nomem, nostack)) };
    number
}

/// What an LSM hook returns: zero or an errno, in a form that the verifier can see to be one.
#[inline(always)]
pub fn status(result: Result<(), i32>) -> i32 {
    match result {
        Ok(()) => 0,
        // It keeps bounds through a subtraction, and loses them in a negation.
        Err(errno) => opaque(0) as i32 - (opaque(errno.unsigned_abs().into()) & 0xfff) as i32,
    }
}

/// Calls `step` with 0, 1, 2 and so on until it returns false, at most `limit` times. The verifier walks it only once.
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> bool>(limit: u32, mut step: F) {
    extern "C" fn call<F: FnMut(u32) -> bool>(index: u32, step: &mut F) -> i64 {
        i64::from(!step(index))
    }
    // SAFETY: `call` takes what `bpf_loop` passes.
    unsafe { bpf::bpf_loop(limit, call::<F> as *mut c_void, ptr::from_mut(&mut step).cast(), 0) };
}

/// Nanoseconds on the monotonic clock.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: see the module.
    unsafe { bpf::bpf_ktime_get_ns() }
}

/// Zero if the address cannot be read.
#[inline(always)]
pub fn read_user<T: Copy>(address: u64, value: &mut T) {
    // SAFETY: see the module.
    unsafe { bpf::bpf_probe_read_user(ptr::from_mut(value).cast(), size_of::<T>() as u32, address as *const c_void) };
}

/// Keeps the compiler and the processor from moving an access across this point. eBPF has no such instruction, but an
/// atomic one that returns a value is fully ordered.
#[inline(always)]
pub fn fence() {
    add(&mut 0, 0);
}

/// A number that has not been given before, and is not zero.
#[inline(always)]
pub fn unique() -> u64 {
    static LAST: Counter = Counter::new();
    LAST.add(1) + 1
}
