//! Calls whose operands change, or that overlap, while they wait for a verdict.

use std::{
    ffi::CString,
    fs,
    io::IoSlice,
    net::SocketAddrV4,
    os::{fd::AsRawFd, unix::fs::symlink},
    process, ptr,
    sync::{
        Barrier, OnceLock,
        atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, RenameFlags, renameat2},
    sys::{
        signal::{SigHandler, Signal, signal},
        socket::{AddressFamily, MsgFlags, SockFlag, SockType, SockaddrIn, sendmsg, socket, socketpair},
    },
};
use syshold_tests::mocks::{PUBLIC_HOST, SPARE_HOST, UDP_PORT};

/// Calls `attempt` for each of `0..count` while another thread calls `disturb` over and over.
fn race(count: u32, disturb: impl Fn() + Sync, attempt: impl Fn(u32)) {
    let done: AtomicBool = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                disturb();
                // Waking from a sleep preempts, so the race also runs on a single busy CPU.
                thread::sleep(Duration::from_micros(20));
            }
        });
        for number in 0..count {
            attempt(number);
            thread::sleep(Duration::from_micros(1));
        }
        done.store(true, Relaxed);
    });
}

pub fn flip_path(count: u32) -> Result<()> {
    let word = |text: &[u8]| u32::from_ne_bytes(text.try_into().expect("four bytes"));
    // Spells `open///NNNN` and a NUL, with the directory in one word so that it flips whole.
    let path: [AtomicU32; 4] = [word(b"open"), word(b"////"), 0, 0].map(AtomicU32::new);
    race(
        count,
        || _ = path[0].fetch_xor(word(b"open") ^ word(b"shut"), Relaxed),
        |number| {
            path[2].store(word(format!("{number:04}").as_bytes()), Relaxed);
            // SAFETY: the last word ends the string, and only the kernel reads it.
            unsafe { libc::unlink(path.as_ptr().cast()) };
        },
    );
    Ok(())
}

pub fn swap_link(count: u32) -> Result<()> {
    symlink("open", "link")?;
    symlink("shut", "spare")?;
    race(
        count,
        || _ = renameat2(AT_FDCWD, "link", AT_FDCWD, "spare", RenameFlags::RENAME_EXCHANGE),
        |number| _ = fs::remove_file(format!("link/{number:04}")),
    );
    Ok(())
}

/// Half the attempts connect first, and half name the address in the send.
pub fn flip_address(count: u32) -> Result<()> {
    let [spare, public]: [u32; 2] = [SPARE_HOST, PUBLIC_HOST].map(|host| u32::from_ne_bytes(host.octets()));
    let family_and_port: u32 = libc::AF_INET as u32 | u32::from(UDP_PORT.to_be()) << 16;
    let address: [AtomicU32; 4] = [family_and_port, spare, 0, 0].map(AtomicU32::new);
    race(
        count,
        || _ = address[1].fetch_xor(spare ^ public, Relaxed),
        // SAFETY: the address has the size given, and only the kernel reads it.
        |number| unsafe {
            let (socket, byte) = (libc::socket(libc::AF_INET, libc::SOCK_DGRAM, 0), c"x".as_ptr().cast());
            if number % 2 == 0 {
                libc::sendto(socket, byte, 1, 0, address.as_ptr().cast(), 16);
            } else if libc::connect(socket, address.as_ptr().cast(), 16) == 0 {
                libc::write(socket, byte, 1);
            }
            libc::close(socket);
        },
    );
    Ok(())
}

/// Every other send has the flags with which a sandbox's first process hands over its listener.
pub fn swap_socket(count: u32) -> Result<()> {
    const HANDOVER: MsgFlags = MsgFlags::MSG_NOSIGNAL.union(MsgFlags::MSG_CTRUNC).union(MsgFlags::MSG_WAITALL);
    let (stream, _peer) = socketpair(AddressFamily::Unix, SockType::Stream, None, SockFlag::SOCK_NONBLOCK)?;
    let datagram = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::empty(), None)?;
    let (swapped, turns) = (stream.try_clone()?, AtomicU32::new(0));
    let address = SockaddrIn::from(SocketAddrV4::new(PUBLIC_HOST, UDP_PORT));
    race(
        count,
        || {
            let source = if turns.fetch_add(1, Relaxed) % 2 == 0 { &datagram } else { &stream };
            // SAFETY: the descriptor stays open, and names a socket either way.
            unsafe { libc::dup2(source.as_raw_fd(), swapped.as_raw_fd()) };
        },
        |number| {
            let flags = if number % 2 == 0 { MsgFlags::empty() } else { HANDOVER };
            let _ = sendmsg(swapped.as_raw_fd(), &[IoSlice::new(b"x")], &[], flags, Some(&address));
        },
    );
    Ok(())
}

pub fn flip_argument(program: &str) -> Result<()> {
    let program: CString = CString::new(program)?;
    let [open, shut]: [u32; 2] = [*b"open", *b"shut"].map(u32::from_ne_bytes);
    let argument: [AtomicU32; 2] = [open, 0].map(AtomicU32::new);
    race(
        u32::MAX,
        || _ = argument[0].fetch_xor(open ^ shut, Relaxed),
        |number| {
            // Lets the other thread start.
            if number >= 10 {
                let arguments: [*const libc::c_char; 3] = [program.as_ptr(), argument.as_ptr().cast(), ptr::null()];
                // SAFETY: the strings and the list are terminated, and only the kernel reads them.
                unsafe { libc::execv(program.as_ptr(), arguments.as_ptr()) };
                process::exit(1);
            }
        },
    );
    Ok(())
}

/// Prints the number of each thread whose unlink succeeded.
pub fn threads(count: usize) -> Result<()> {
    let start: &Barrier = &Barrier::new(count);
    thread::scope(|scope| {
        for number in 0..count {
            scope.spawn(move || {
                start.wait();
                match fs::remove_file(format!("many/{number}")) {
                    Ok(()) => println!("{number}"),
                    Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied),
                }
            });
        }
    });
    Ok(())
}

/// Ends once both files are gone.
pub fn interrupted(first: &str, second: &str) -> Result<()> {
    static SECOND: OnceLock<CString> = OnceLock::new();
    extern "C" fn on_signal(_: libc::c_int) {
        let errno: i32 = Errno::last_raw();
        // SAFETY: unlink is async-signal-safe, and the string lives for ever.
        SECOND.get().map(|path| unsafe { libc::unlink(path.as_ptr()) });
        Errno::set_raw(errno);
    }
    let path: CString = CString::new(second)?;
    SECOND.get_or_init(|| path);
    let period: libc::timeval = libc::timeval { tv_sec: 0, tv_usec: 5000 };
    // SAFETY: the handler is async-signal-safe, and the timer's setting outlives the call.
    unsafe {
        signal(Signal::SIGALRM, SigHandler::Handler(on_signal))?;
        // The eBPF gate restarts a call with SIGCONT, so this handler runs between any two restarts.
        signal(Signal::SIGCONT, SigHandler::Handler(on_signal))?;
        libc::setitimer(libc::ITIMER_REAL, &libc::itimerval { it_interval: period, it_value: period }, ptr::null_mut());
    }
    fs::remove_file(first)?;
    while fs::exists(second)? {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Starts at `many/000`. The eBPF gate restarts a call with SIGCONT, so no two tries are about the same file.
pub fn restless() -> Result<()> {
    static PATH: [AtomicU8; 9] = [const { AtomicU8::new(0) }; 9];
    static TRIES: AtomicU32 = AtomicU32::new(0);
    extern "C" fn move_on(_: libc::c_int) {
        let number: u32 = TRIES.fetch_add(1, Relaxed);
        let digits: [u8; 3] = [100, 10, 1].map(|unit| b'0' + (number / unit % 10) as u8);
        PATH.iter().zip(b"many/".iter().chain(&digits)).for_each(|(cell, byte)| cell.store(*byte, Relaxed));
    }
    move_on(0);
    // SAFETY: the handler touches only atomics, the last byte ends the string, and only the kernel reads it.
    unsafe {
        signal(Signal::SIGCONT, SigHandler::Handler(move_on))?;
        Errno::result(libc::unlink(PATH.as_ptr().cast()))?;
    }
    Ok(())
}
