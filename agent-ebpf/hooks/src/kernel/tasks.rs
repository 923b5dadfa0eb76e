//! Threads, and what one is in the middle of: a path lookup or an exec.

use aya_ebpf::{
    helpers::{bpf_get_current_pid_tgid, generated as bpf},
    macros::btf_map,
};
use syshold_abi::{Field, Sandbox};

use super::{CALLS, File, Pointer, Table, files::PULSE, fresh, now, read_user};

/// From a cgroup to its sandbox. Each sandbox has one to run in, and one in which threads are parked.
#[btf_map]
static MEMBERS: Table<u64, u64, { 4 * Sandbox::LIMIT }> = Table::new();

/// In a frame of its own, so that the key takes no room from a hook.
#[inline(never)]
fn sandbox_or_zero() -> u64 {
    // SAFETY: see the parent module.
    MEMBERS.get(&unsafe { bpf::bpf_get_current_cgroup_id() }).map_or(0, |sandbox| *sandbox)
}

#[derive(Clone, Copy)]
pub struct Task(pub Pointer);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: see the parent module.
        Self(Pointer(unsafe { bpf::bpf_get_current_task_btf() }.cast()))
    }

    /// The process and the thread that is running.
    #[inline(always)]
    pub fn ids() -> (u32, u32) {
        let ids: u64 = bpf_get_current_pid_tgid();
        ((ids >> 32) as u32, ids as u32)
    }

    /// The same in the pid namespace that the thread is in, which this must name: the process in the upper half. Zero if
    /// it is in another.
    #[inline(never)]
    pub fn ids_in([device, inode]: &[u64; 2]) -> u64 {
        let mut ids: u64 = 0;
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_get_ns_current_pid_tgid(*device, *inode, (&raw mut ids).cast(), size_of::<u64>() as u32) };
        ids
    }

    /// The id of the running thread's sandbox.
    #[inline(always)]
    pub fn sandbox() -> Option<u64> {
        Some(sandbox_or_zero()).filter(|&sandbox| sandbox != 0)
    }

    /// Whether a call that waits can hope for an answer.
    #[inline(always)]
    pub fn daemon_is_alive() -> bool {
        PULSE.get(&0).is_some_and(|pulse| now() < pulse.alive_until)
    }

    /// Sends the running thread a signal. False if that could not be done.
    #[inline(always)]
    pub fn signal(number: u32) -> bool {
        // SAFETY: see the parent module.
        unsafe { bpf::bpf_send_signal_thread(number) as i32 == 0 }
    }

    /// Kills the running process before it returns to its program.
    #[inline(always)]
    pub fn kill() {
        const SIGKILL: u32 = 9;
        Self::signal(SIGKILL);
    }

    /// Whether the kernel is acting under borrowed credentials, as overlayfs does on the layers below it.
    #[inline(always)]
    pub fn is_borrowed(self) -> bool {
        self.0.load::<u64>(Field::TaskCred) != self.0.load::<u64>(Field::TaskRealCred)
    }

    #[inline(always)]
    pub fn lookup(self) -> Option<Lookup> {
        self.0.follow(Field::TaskLookup).map(Lookup)
    }

    #[inline(always)]
    fn register<T: Copy>(self, register: Field) -> T {
        // SAFETY: see the parent module.
        Pointer::new(unsafe { bpf::bpf_task_pt_regs(self.0.0.cast_mut().cast()) }.cast_unsigned()).load(register)
    }

    /// The system call that it is in.
    #[inline(always)]
    pub fn call(self) -> Call {
        Call(self.register(Field::RegistersCall))
    }

    #[inline(always)]
    pub fn second_argument(self) -> u64 {
        self.register(Field::RegistersSecond)
    }

    /// During an exec: where the caller has the pointers to its arguments.
    #[inline(always)]
    pub fn given_arguments(self) -> u64 {
        let (second, third): (u64, u64) = (self.register(Field::RegistersSecond), self.register(Field::RegistersThird));
        if self.call().is(&CALLS.execveat) { third } else { second }
    }

    /// The address of an argument, from an entry of that list.
    #[inline(always)]
    pub fn argument(entry: u64) -> u64 {
        let mut address: u64 = 0;
        read_user(entry, &mut address);
        address
    }
}

/// The number of a system call.
#[derive(Clone, Copy)]
pub struct Call(u32);

impl Call {
    /// `number` is a field of [`CALLS`].
    #[inline(always)]
    pub fn is(self, number: &u32) -> bool {
        self.0 == fresh(number)
    }
}

/// A `struct nameidata`.
#[derive(Clone, Copy)]
pub struct Lookup(Pointer);

impl Lookup {
    #[inline(always)]
    pub fn followed_symlinks(self) -> bool {
        self.0.load::<i32>(Field::LookupLinks) > 0
    }

    /// The kernel's copy of the path that the caller gave.
    #[inline(always)]
    pub fn text(self) -> u64 {
        self.0.follow(Field::LookupName).map_or(0, |name| name.load(Field::FilenameText))
    }

    #[inline(always)]
    pub fn base(self) -> i32 {
        self.0.load(Field::LookupBase)
    }
}

/// A `struct linux_binprm`.
#[derive(Clone, Copy)]
pub struct Binprm(pub Pointer);

impl Binprm {
    /// Once a `#!` line has been followed, the interpreter.
    #[inline(always)]
    pub fn file(self) -> Option<File> {
        self.0.follow(Field::BinprmFile).map(File)
    }

    /// The path that the caller gave.
    #[inline(always)]
    pub fn invoked(self) -> u64 {
        self.0.load(Field::BinprmFilename)
    }

    /// The path in the `#!` line, once it has been followed.
    #[inline(always)]
    pub fn interpreter(self) -> Option<u64> {
        Some(self.0.load(Field::BinprmInterp)).filter(|&path| path != self.invoked())
    }

    #[inline(always)]
    pub fn argument_count(self) -> u32 {
        self.0.load(Field::BinprmArgc)
    }

    /// Where the new program's memory has the arguments, end to end.
    #[inline(always)]
    pub fn received_arguments(self) -> u64 {
        self.0.load(Field::BinprmTop)
    }

    #[inline(always)]
    pub fn is_elf(self) -> bool {
        self.0.load::<u32>(Field::BinprmHeader) == u32::from_ne_bytes(*b"\x7fELF")
    }
}
