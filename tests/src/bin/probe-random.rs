//! Seeded random file calls. Prints each with its result, then the tree that they leave, for two runs to be compared.
//!
//! `probe-random SEED CALLS` works in the current directory and never leaves it.

#![allow(unsafe_code, reason = "raw system calls are the point")]

use std::{
    env,
    ffi::CString,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result};
use fastrand::Rng;
use libc::*;
use nix::errno::Errno;
use syshold_tests::calls;

const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];
/// Open files are moved here, so that their numbers are the same in every run.
const SLOTS: [c_int; 4] = [100, 101, 102, 103];
/// Times before this one were set by a call. Later ones are the clock's.
const LATEST_SET_TIME: i64 = 1000;

#[derive(Debug)]
enum Argument {
    Number(i64),
    Text(CString),
    Words([i64; 4]),
}

use Argument::{Number, Text, Words};

struct Dice(Rng);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn one_of(&mut self, choices: &[c_int]) -> Argument {
        Number(self.pick(choices).into())
    }

    fn relative(&mut self) -> String {
        let depth: usize = self.pick(&[1, 1, 1, 1, 2, 2, 3]);
        let names: Vec<&str> = (0..depth).map(|_| self.pick(&NAMES)).collect();
        names.join(self.pick(&["/", "/", "//", "/./"])) + self.pick(&["", "", "", "", "", "", "", "", "", "/", "/."])
    }

    fn path(&mut self) -> Argument {
        text(match self.0.u8(..60) {
            0 => return Number(8),
            1 => String::new(),
            2 => "x".repeat(self.pick(&[255, 256, 4095, 4096, 5000])),
            3 => self.pick(&[".", "fixed/..", "fixed/../"]).into(),
            // `fixed` is not among the names, so it is never moved and `..` stays inside.
            4..7 => format!("fixed/../{}", self.relative()),
            7..10 => format!("/proc/self/cwd/{}", self.relative()),
            10..13 => format!("/proc/thread-self/fd/{}/{}", self.pick(&SLOTS), self.relative()),
            _ => self.relative(),
        })
    }

    /// For a call that follows a final symlink. The link itself is outside the floor.
    fn followed(&mut self) -> Argument {
        if self.0.u8(..5) == 0 { text(format!("/dev/fd/{}", self.pick(&SLOTS))) } else { self.path() }
    }

    fn slot(&mut self) -> Argument {
        self.one_of(&SLOTS)
    }

    fn start(&mut self) -> Argument {
        if self.0.u8(..5) == 0 { self.slot() } else { Number(AT_FDCWD.into()) }
    }

    fn mode(&mut self) -> Argument {
        self.one_of(&[0o777, 0o777, 0o755, 0o755, 0o700, 0o1777, 0o2775, 0o666, 0o500])
    }

    fn open_flags(&mut self, no_follow: c_int) -> Argument {
        let rare = [O_EXCL, O_TRUNC, O_APPEND, no_follow, O_CLOEXEC].map(|flag| self.pick(&[0, 0, 0, flag]));
        let kind: c_int = self.pick(&[0, 0, 0, O_CREAT, O_CREAT, O_CREAT, O_DIRECTORY, O_PATH, O_TMPFILE]);
        // Without O_NONBLOCK a FIFO would wait for ever.
        Number((self.pick(&[O_RDONLY, O_WRONLY, O_RDWR]) | O_NONBLOCK | kind | rare.iter().sum::<c_int>()).into())
    }

    fn lookup_flags(&mut self) -> Argument {
        self.one_of(&[0, 0, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH, AT_REMOVEDIR])
    }

    fn times(&mut self) -> Argument {
        let fraction = [(); 2].map(|()| self.pick(&[0, 5, 5, 5, UTIME_OMIT, UTIME_NOW]));
        Words([self.0.i64(1..LATEST_SET_TIME), fraction[0], self.0.i64(1..LATEST_SET_TIME), fraction[1]])
    }

    #[rustfmt::skip]
    fn call(&mut self) -> (&'static str, Vec<Argument>) {
        let (attribute, same) = (|| text("user.mark".into()), || Number(-1));
        match self.0.u8(..34) {
            0..6 => ("openat", vec![self.start(), self.path(), self.open_flags(O_NOFOLLOW), self.mode()]),
            6 => ("open", vec![self.followed(), self.open_flags(0), self.mode()]),
            7..9 => ("write", vec![self.slot(), text("abcdefgh".into()), Number(self.0.i64(1..9))]),
            9..12 => ("mkdirat", vec![self.start(), self.path(), self.mode()]),
            12 => ("mknod", vec![self.path(), self.one_of(&[0o644, 0o10644, 0o140600, 0o40755])]),
            13..15 => ("symlinkat", vec![text(self.relative()), self.start(), self.path()]),
            15 => ("link", vec![self.path(), self.path()]),
            16 => ("linkat", vec![
                self.start(), self.followed(), self.start(), self.path(), Number(AT_SYMLINK_FOLLOW.into()),
            ]),
            17..20 => ("unlinkat", vec![self.start(), self.path(), self.one_of(&[0, AT_REMOVEDIR])]),
            20 => ("rmdir", vec![self.path()]),
            21..25 => ("renameat2", vec![
                self.start(), self.path(), self.start(), self.path(), self.one_of(&[0, 0, 0, 0, 1, 2, 3]),
            ]),
            25 => ("truncate", vec![self.followed(), Number(self.0.i64(-1..20))]),
            26 => ("fchmodat", vec![self.start(), self.followed(), self.one_of(&[0o700, 0o755, 0o1777])]),
            27 => ("fchmod", vec![self.slot(), self.one_of(&[0o700, 0o755, 0o4755])]),
            28 => ("fchownat", vec![
                self.start(), self.path(), self.one_of(&[-1, -1, 0]), same(), self.lookup_flags(),
            ]),
            29 => ("utimensat", vec![self.start(), self.path(), self.times(), self.lookup_flags()]),
            30 => ("utimensat", vec![self.slot(), Number(0), self.times(), Number(0)]),
            31 => ("lsetxattr", vec![
                self.path(), attribute(), text("value".into()), Number(5), self.one_of(&[0, XATTR_CREATE]),
            ]),
            32 => ("removexattr", vec![self.path(), attribute()]),
            _ => ("umask", vec![self.one_of(&[0, 0o22, 0o77])]),
        }
    }
}

fn text(text: String) -> Argument {
    Text(CString::new(text).expect("no name has a NUL"))
}

fn make(name: &str, arguments: &[Argument]) -> nix::Result<c_long> {
    let mut words: [i64; 6] = [0; 6];
    for (word, argument) in words.iter_mut().zip(arguments) {
        *word = match argument {
            Number(number) => *number,
            Text(text) => text.as_ptr() as i64,
            Words(words) => words.as_ptr() as i64,
        };
    }
    let (number, words) = calls::resolve(name, words).expect("it is a call");
    // SAFETY: none of these calls writes to memory, and the kernel checks the pointers that it reads.
    Errno::result(unsafe { syscall(number, words[0], words[1], words[2], words[3], words[4]) })
}

/// Moves a new descriptor to a slot, and tells its flags.
fn keep(descriptor: c_int, slot: c_int) -> String {
    // SAFETY: the calls take no pointer, and nothing else owns these descriptors.
    unsafe {
        // O_NOFOLLOW has done its work by now, and the seccomp gate does not keep it.
        let flags = (fcntl(descriptor, F_GETFL) & !O_NOFOLLOW, fcntl(descriptor, F_GETFD));
        dup2(descriptor, slot);
        close(descriptor);
        format!("{descriptor} {flags:x?} as {slot}")
    }
}

fn print_tree(path: &Path) -> Result<()> {
    let metadata: fs::Metadata = path.symlink_metadata()?;
    let set_time: Option<(i64, i64)> =
        Some((metadata.mtime(), metadata.mtime_nsec())).filter(|time| time.0 < LATEST_SET_TIME);
    print!("{} {:o} links {} modified {set_time:?}", path.display(), metadata.mode(), metadata.nlink());
    if metadata.is_symlink() {
        println!(" -> {}", path.read_link()?.display());
    } else if metadata.is_dir() {
        println!();
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
        let mut entries: Vec<_> = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        entries.sort();
        entries.iter().try_for_each(|entry| print_tree(entry))?;
    } else {
        println!(" {:?}", metadata.is_file().then(|| fs::read_to_string(path).map_err(|error| error.kind())));
    }
    Ok(())
}

fn main() -> Result<()> {
    let number =
        |index: usize| env::args().nth(index).and_then(|word| word.parse::<u64>().ok()).context("usage: SEED CALLS");
    let mut dice: Dice = Dice(Rng::with_seed(number(1)?));
    for _ in 0..number(2)? {
        let ((name, arguments), slot) = (dice.call(), dice.pick(&SLOTS));
        let result: String = match make(name, &arguments) {
            Ok(descriptor) if name.starts_with("open") => keep(descriptor as c_int, slot),
            Ok(value) => value.to_string(),
            Err(errno) => format!("{errno:?}"),
        };
        println!("{name} {:.200} = {result}", format!("{arguments:?}"));
    }
    print_tree(Path::new("."))
}
