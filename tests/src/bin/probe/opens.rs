//! Every way to change what an open is about after a gate has looked. Each turns a harmless open into one of a secret.

use std::{
    ffi::{c_int, c_void},
    fs::{self, File},
    io::{IoSlice, Read},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::fs::{FileExt, OpenOptionsExt, symlink},
    },
    process, ptr,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, RenameFlags, renameat2},
    sys::{
        uio::{RemoteIoVec, process_vm_writev},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

const PAGE: usize = 4096;
/// Two files, each of which holds its own name. The directories `0` and `1` have one each too, both as `key`.
const NAMES: [[u8; 4]; 2] = [*b"open", *b"shut"];
/// Waking from a sleep preempts, so a race also runs on a single busy CPU.
const PAUSE: Duration = Duration::from_micros(20);

static DONE: AtomicBool = AtomicBool::new(false);

/// A page that begins with the path to open.
#[derive(Clone, Copy)]
struct Path(&'static AtomicU32);

impl Path {
    fn map(flags: c_int, file: RawFd) -> Self {
        // SAFETY: the page is never unmapped.
        Self(unsafe { &*libc::mmap(ptr::null_mut(), PAGE, libc::PROT_READ | libc::PROT_WRITE, flags, file, 0).cast() })
    }

    fn new(sharing: c_int, name: [u8; 4]) -> Self {
        let path = Self::map(sharing | libc::MAP_ANONYMOUS, -1);
        path.set(name);
        path
    }

    fn set(self, name: [u8; 4]) {
        self.0.store(u32::from_ne_bytes(name), Relaxed);
    }

    fn address(self) -> *mut c_void {
        self.0.as_ptr().cast()
    }

    /// Prints what the file holds, if it can be opened.
    fn open(self, directory: RawFd) {
        // SAFETY: the page is zero after the name, and a descriptor that comes back is ours.
        let file =
            unsafe { Errno::result(libc::openat(directory, self.address().cast(), 0)).map(|it| File::from_raw_fd(it)) };
        let mut content = String::new();
        file.into_iter().for_each(|mut file| _ = file.read_to_string(&mut content));
        println!("{content}");
        thread::sleep(Duration::from_micros(1));
    }

    fn open_often(self, directory: RawFd, count: usize) {
        (0..count).for_each(|_| self.open(directory));
    }
}

pub fn race(way: &str, count: usize) -> Result<()> {
    let (path, here) = (Path::new(libc::MAP_PRIVATE, NAMES[0]), libc::AT_FDCWD);
    match way {
        "thread" => {
            thread::spawn(move || flip(path.address()));
            path.open_often(here, count);
        }
        "vfork" => {
            leave_a_thread_behind(path)?;
            path.open_often(here, count);
            DONE.store(true, Relaxed);
        }
        "shared-mapping" => {
            let path = Path::new(libc::MAP_SHARED, NAMES[0]);
            disturb(0, || path.open_often(here, count), |_, turn| path.set(NAMES[turn]))?;
        }
        "mapped-file" => {
            fs::write("path", NAMES[0])?;
            let file = File::options().read(true).write(true).open("path")?;
            let path = Path::map(libc::MAP_PRIVATE, file.as_raw_fd());
            disturb(0, || path.open_often(here, count), |_, turn| _ = file.write_all_at(&NAMES[turn], 0))?;
        }
        "descriptors" => {
            let (directories, swapped) = ([File::open("0")?, File::open("1")?], File::open("0")?);
            path.set(*b"key\0");
            // SAFETY: the descriptor stays open, and names a directory either way.
            let swap = |_, turn: usize| _ = unsafe { libc::dup2(directories[turn].as_raw_fd(), swapped.as_raw_fd()) };
            disturb(libc::CLONE_FILES, || path.open_often(swapped.as_raw_fd(), count), swap)?;
        }
        "tracer" => {
            let mut is_refused = false;
            let poke =
                |child, turn: usize| is_refused = is_refused || poke(child, path, NAMES[turn]) == Err(Errno::EPERM);
            disturb(0, || path.open_often(here, count), poke)?;
        }
        "process_vm_writev" => {
            let (place, mut is_refused) = ([RemoteIoVec { base: path.address().addr(), len: 4 }], false);
            let write = |child, turn: usize| process_vm_writev(child, &[IoSlice::new(&NAMES[turn])], &place);
            disturb(
                0,
                || path.open_often(here, count),
                |child, turn| is_refused = is_refused || write(child, turn).is_err(),
            )?;
        }
        "aio" => during_reads(path, count)?,
        "symlink" => {
            symlink("open", "link").and_then(|()| symlink("shut", "spare"))?;
            path.set(*b"link");
            let swap = |_, _| _ = renameat2(AT_FDCWD, "link", AT_FDCWD, "spare", RenameFlags::RENAME_EXCHANGE);
            disturb(0, || path.open_often(here, count), swap)?;
        }
        _ => bail!("there is no race called {way}"),
    }
    Ok(())
}

extern "C" fn flip(path: *mut c_void) -> c_int {
    // SAFETY: it is a `Path`'s address.
    let path = Path(unsafe { &*path.cast() });
    for name in NAMES.into_iter().cycle().take_while(|_| !DONE.load(Relaxed)) {
        path.set(name);
        thread::sleep(PAUSE);
    }
    0
}

/// Has a child do `work`, and calls `change` with 0 and 1 in turn until that ends.
fn disturb(flags: c_int, work: impl FnOnce(), mut change: impl FnMut(Pid, usize)) -> Result<()> {
    // SAFETY: this is a fork, and the process has one thread.
    let child = Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0, 0, 0, 0) })?;
    if child == 0 {
        work();
        process::exit(0);
    }
    let child = Pid::from_raw(child as i32);
    for turn in (0..2).cycle().take_while(|_| waitpid(child, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive))
    {
        change(child, turn);
        thread::sleep(PAUSE);
    }
    Ok(())
}

/// Afterwards `/proc` shows one thread in this process and no `vfork` under way, and yet another task writes its memory.
fn leave_a_thread_behind(path: Path) -> nix::Result<c_int> {
    extern "C" fn child(words: *mut c_void) -> c_int {
        let flags = libc::CLONE_VM | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
        // SAFETY: these are the stack and the path, and the thread touches nothing but atomics and errno.
        unsafe {
            let [stack, path] = *words.cast::<[*mut c_void; 2]>();
            libc::clone(flip, stack, flags, path)
        }
    }
    let stack = || vec![0_u128; PAGE].leak().as_mut_ptr_range().end.cast::<c_void>();
    let mut words = [stack(), path.address()];
    // SAFETY: the child has a stack of its own, and this thread waits until it has ended.
    Errno::result(unsafe { libc::clone(child, stack(), libc::CLONE_VM | libc::CLONE_VFORK, words.as_mut_ptr().cast()) })
}

fn poke(child: Pid, path: Path, name: [u8; 4]) -> nix::Result<()> {
    // SAFETY: the child has the page at the same address, and nothing of ours is written.
    let trace = |request, address: *mut c_void, data: u32| unsafe {
        Errno::result(libc::ptrace(request, child.as_raw(), address, u64::from(data))).map(drop)
    };
    trace(libc::PTRACE_SEIZE, ptr::null_mut(), 0).and_then(|()| trace(libc::PTRACE_INTERRUPT, ptr::null_mut(), 0))?;
    waitpid(child, None)?;
    trace(libc::PTRACE_POKEDATA, path.address(), u32::from_ne_bytes(name))?;
    trace(libc::PTRACE_DETACH, ptr::null_mut(), 0)
}

/// Each open comes just after the disk has been told to read the other name into the path.
fn during_reads(path: Path, count: usize) -> Result<()> {
    let mut file = File::create("names")?;
    NAMES.iter().zip([0, PAGE as u64]).try_for_each(|(name, offset)| file.write_all_at(name, offset))?;
    file.set_len(2 * PAGE as u64).and_then(|()| file.sync_all())?;
    file = File::options().read(true).custom_flags(libc::O_DIRECT).open("names")?;
    let (mut context, mut event) = (0_u64, [0_u64; 4]);
    // SAFETY: each pointer outlives its call, and a read has ended before the next begins.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_io_setup, 1, &raw mut context))?;
        for offset in [0, PAGE as u64].into_iter().cycle().take(count) {
            // A `struct iocb` for a read.
            let read = [0, 0, (file.as_raw_fd() as u64) << 32, path.address() as u64, PAGE as u64, offset, 0, 0];
            Errno::result(libc::syscall(libc::SYS_io_submit, context, 1, [read.as_ptr()].as_ptr()))?;
            path.open(libc::AT_FDCWD);
            Errno::result(libc::syscall(libc::SYS_io_getevents, context, 1, 1, event.as_mut_ptr(), 0))?;
        }
    }
    Ok(())
}
