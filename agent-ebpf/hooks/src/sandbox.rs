//! Who is calling: a sandbox and one of its threads, or somebody outside.

use aya_ebpf::macros::btf_map;
use syshold_abi::{self as abi, Class, Identity, Marks, Name, Place, steps::Driver};

use crate::{
    hooks::floor::CachedRights,
    kernel::{
        self, Dentry, Local, Table, Task,
        errno::{EPERM, UNHEARD},
    },
};

/// `Err` has a negative errno.
pub type Outcome = Result<(), i32>;

#[btf_map]
pub static SANDBOXES: Table<u64, abi::Sandbox, { abi::Sandbox::LIMIT }> = Table::new();
#[btf_map]
pub static THREADS: Local<Thread> = Local::new();

pub struct Sandbox {
    pub id: u64,
    pub state: &'static mut abi::Sandbox,
}

impl Sandbox {
    /// The running thread's state. That of the sandbox's first process starts as zero.
    #[inline(always)]
    pub fn thread(&self) -> Result<&'static mut Thread, i32> {
        THREADS.of(Task::current(), true).ok_or(EPERM)
    }

    #[inline(always)]
    pub fn step(&self) -> u32 {
        kernel::fresh(&self.state.step) as u32
    }

    #[inline(always)]
    pub fn classify(&self, name: Name) -> Class {
        self.state.filter.classify(name)
    }
}

/// The frame of a hook. Whatever `outside` does, a process in no sandbox goes on. One whose sandbox is unknown does not.
#[inline(always)]
pub fn hook(inside: impl FnOnce(&mut Sandbox) -> Outcome, outside: impl FnOnce()) -> i32 {
    let Some(id) = Task::sandbox() else {
        outside();
        return 0;
    };
    let Some(state) = SANDBOXES.get(&id) else { return kernel::status(Err(EPERM)) };
    let mut sandbox: Sandbox = Sandbox { id, state };
    kernel::status(match inside(&mut sandbox) {
        Err(UNHEARD) => {
            kernel::add(&mut sandbox.state.unheard, 1);
            Err(EPERM)
        }
        outcome => outcome,
    })
}

#[repr(C)]
pub struct Thread {
    pub heritage: Heritage,
    pub creation: Creation,
    pub exec: PendingExec,
    /// The last secret that it was allowed to open, for an open that goes on to a second hold.
    pub secret: Identity,
    /// The directory in which the floor was last checked.
    pub directory: CachedRights,
    /// The last file outside the floor that it was allowed to open.
    pub outside: CachedRights,
    /// How many holds it has begun since one last ended.
    pub unsettled: u32,
    /// The step in which it began the last.
    pub held_in: u32,
}

/// What a fork passes on, and an exec replaces.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Heritage {
    pub sandbox: u64,
    pub image: u64,
    /// The signature of its main script's name.
    pub main_script: u64,
    /// `SHELL`, `INTERPRETER` or neither.
    pub class: Class,
    pub driver: Driver,
}

/// A name that the thread has been let to create, and what the new file will have.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Creation {
    pub dentry: u64,
    pub marks: Marks,
    pub place: Place,
    pub is_staged: u8,
}

impl Creation {
    /// Once, and only for the name that was let through.
    #[inline(always)]
    pub fn take(&mut self, dentry: Dentry) -> Option<Self> {
        let creation: Self = Some(*self).filter(|creation| creation.dentry == dentry.0.address())?;
        self.dentry = 0;
        Some(creation)
    }
}

#[repr(C)]
pub struct PendingExec {
    /// Digests of the first argument and of the others, as they were judged.
    pub judged: [u64; 2],
    /// How many others there are.
    pub argument_count: u32,
    pub was_held: u32,
}
