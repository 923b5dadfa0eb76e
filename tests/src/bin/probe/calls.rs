//! A sequence of raw system calls, spelled on the command line: `open notes.md O_RDONLY , fchmod r1 0o777`.
//!
//! A call is a name, or on x86-64 `i386:NUMBER` for the 32-bit entry point. The first failure ends the sequence and names
//! its errno.
//!
//! | Argument | Passes |
//! |---|---|
//! | `12`, `-1`, `0o644`, `0x10`, `O_RDWR+O_CREAT` | that number |
//! | `r1`, `r2`... | the result of that call |
//! | `hex:00ff` | a pointer to these bytes |
//! | `argv:a:b` | a pointer to an array of these strings |
//! | `to:ADDRESS` | a pointer to a socket address, and its length |
//! | `message:ADDRESS` | a pointer to an `mmsghdr`, and so to a `msghdr`, that sends one byte there |
//! | anything else | a pointer to the string |
//!
//! An `ADDRESS` is `IP:PORT`, `@NAME` for an abstract unix socket, or a path.

use std::{net::SocketAddr, ptr, slice};

use anyhow::{Context, Result};
use libc::*;
use nix::{
    errno::Errno,
    sys::socket::{SockaddrLike, SockaddrStorage, UnixAddr},
};
use syshold_tests::calls;

macro_rules! named {
    ($($name:ident)*) => { &[$((stringify!($name), $name as i64)),*] };
}

const CONSTANTS: &[(&str, i64)] = named! {
    AF_INET AF_INET6 AF_UNIX AT_EMPTY_PATH AT_FDCWD AT_REMOVEDIR AT_SYMLINK_FOLLOW F_SETFL F_SETOWN FALLOC_FL_KEEP_SIZE
    FALLOC_FL_PUNCH_HOLE IPPROTO_TCP MAP_SHARED MSG_FASTOPEN O_APPEND O_ASYNC O_CREAT O_DIRECTORY O_EXCL O_PATH O_RDONLY
    O_RDWR O_TMPFILE O_TRUNC O_WRONLY PROT_WRITE PTRACE_ATTACH RENAME_EXCHANGE RENAME_NOREPLACE RLIMIT_NOFILE S_IFIFO
    S_IFREG SIGKILL SIGSTOP SOCK_DGRAM SOCK_NONBLOCK SOCK_STREAM TCP_FASTOPEN_CONNECT
};

pub fn run(words: &[&str]) -> Result<()> {
    let mut results: Vec<i64> = Vec::new();
    for call in words.split(|word| *word == ",") {
        let (name, words): (&&str, &[&str]) = call.split_first().context("an empty call")?;
        let mut arguments: Vec<i64> = Vec::new();
        for word in words {
            arguments.extend(argument(word, &results)?);
        }
        arguments.resize(6, 0);
        results.push(make(name, &arguments).with_context(|| name.to_string())?);
    }
    Ok(())
}

fn make(name: &str, arguments: &[i64]) -> Result<i64> {
    let &[a, b, c, d, e, f] = arguments else { unreachable!("the caller pads them") };
    #[cfg(target_arch = "x86_64")]
    if let Some(number) = name.strip_prefix("i386:") {
        let result: i32 = make_i386(number.parse()?, a, b, c);
        return if result < 0 { Err(Errno::from_raw(-result).into()) } else { Ok(result.into()) };
    }
    let (number, [a, b, c, d, e, f]) = calls::resolve(name, [a, b, c, d, e, f]).context("no such call")?;
    // SAFETY: not in general: the test that spells the call answers for it. Pointers that we made stay valid for ever.
    Ok(Errno::result(unsafe { syscall(number, a, b, c, d, e, f) })?)
}

#[cfg(target_arch = "x86_64")]
fn make_i386(number: i32, first: i64, second: i64, third: i64) -> i32 {
    let result: i32;
    // SAFETY: as for any call here. LLVM reserves rbx, so it is swapped in and out; this entry point may clear r8-r11.
    unsafe {
        std::arch::asm!("xchg {first}, rbx", "int 0x80", "xchg {first}, rbx", first = inout(reg) first => _,
            inout("eax") number => result, in("rcx") second, in("rdx") third,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _);
    }
    result
}

fn argument(word: &str, results: &[i64]) -> Result<Vec<i64>> {
    let earlier = || results.get(word.strip_prefix('r')?.parse::<usize>().ok()?.checked_sub(1)?).copied();
    if let Some(value) = earlier().or_else(|| word.split('+').map(number).sum()) {
        return Ok(vec![value]);
    }
    Ok(match word.split_once(':') {
        Some(("hex", digits)) => vec![store(&hex::decode(digits)?)],
        Some(("argv", list)) => vec![store_words(&list.split(':').map(|s| store(s.as_bytes())).collect::<Vec<i64>>())],
        Some(("to", address)) => store_address(address)?.into(),
        Some(("message", address)) => {
            let [name, length]: [i64; 2] = store_address(address)?;
            let vector: i64 = store_words(&[store(b"x"), 1]);
            vec![store_words(&[name, length, vector, 1])]
        }
        _ => vec![store(word.as_bytes())],
    })
}

fn number(word: &str) -> Option<i64> {
    match word.split_at_checked(2) {
        Some(("0o", digits)) => i64::from_str_radix(digits, 8).ok(),
        Some(("0x", digits)) => i64::from_str_radix(digits, 16).ok(),
        _ => word.parse().ok().or_else(|| CONSTANTS.iter().find(|entry| entry.0 == word).map(|entry| entry.1)),
    }
}

fn store_address(text: &str) -> Result<[i64; 2]> {
    fn store_raw(address: &impl SockaddrLike) -> [i64; 2] {
        // SAFETY: the trait promises `len` readable bytes at `as_ptr`.
        let bytes: &[u8] = unsafe { slice::from_raw_parts(address.as_ptr().cast(), address.len() as usize) };
        [store(bytes), address.len().into()]
    }
    Ok(match (text.parse::<SocketAddr>(), text.strip_prefix('@')) {
        (Ok(address), _) => store_raw(&SockaddrStorage::from(address)),
        (_, Some(name)) => store_raw(&UnixAddr::new_abstract(name.as_bytes())?),
        _ => store_raw(&UnixAddr::new(text)?),
    })
}

fn store_words(words: &[i64]) -> i64 {
    store(&words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<u8>>())
}

/// Copies bytes to where a 32-bit pointer reaches them. Zeros follow, which end a string and fill out a structure.
fn store(bytes: &[u8]) -> i64 {
    const ZEROS: usize = 256;
    let flags = MAP_PRIVATE | MAP_ANONYMOUS;
    #[cfg(target_arch = "x86_64")]
    let flags = flags | MAP_32BIT;
    // SAFETY: the mapping is new, checked, longer than `bytes` and never unmapped.
    unsafe {
        let place: *mut c_void = mmap(ptr::null_mut(), bytes.len() + ZEROS, PROT_READ | PROT_WRITE, flags, -1, 0);
        assert_ne!(place, MAP_FAILED);
        ptr::copy_nonoverlapping(bytes.as_ptr(), place.cast(), bytes.len());
        place as i64
    }
}
