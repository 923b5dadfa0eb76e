//! Calls that change a file without opening it: its size, mode, owner, times and extended attributes.
//!
//! Landlock covers none of them but the first, so the supervisor's check of the floor is what keeps them inside it.

use std::{ffi::CString, os::fd::RawFd};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags},
    sys::{
        stat::{self, FchmodatFlags, Mode, UtimensatFlags},
        time::TimeSpec,
    },
    unistd::{self, AccessFlags, Gid, Uid},
};
use syshold_abi::routine;
use syshold_sys::files;

use super::{
    names::At,
    node::Found,
    resolve,
    syscall::{DONE, Outcome, Stop, Syscall},
};
use crate::call::{Call, Marks};

const XATTR_NAME_MAX: usize = 255;
const XATTR_SIZE_MAX: u64 = 65536;

/// How a call names its file.
#[derive(Clone, Copy)]
pub enum Subject {
    /// With the call's `AT_*` flags.
    Path(At, i32),
    Descriptor(RawFd),
}

/// How a call spells its two timestamps.
#[derive(Clone, Copy)]
pub enum Precision {
    Seconds,
    Microseconds,
    Nanoseconds,
}

/// Returns once a write, an append, a chmod or a touch of this file may be made.
pub fn permit_change(syscall: &mut Syscall<'_>, found: &Found, mark: Marks) -> Result<(), Stop> {
    if routine::change(&syscall.facts(&found.file, found.directory()), mark) {
        return Ok(());
    }
    let (path, image) = (found.path()?, syscall.image());
    let file = syscall.object(&found.file, path.clone());
    let permit = syscall.ask(match mark {
        Marks::WRITE => Call::Write { file },
        Marks::APPEND => Call::Append { file },
        Marks::TOUCH => Call::Touch { file },
        _ => Call::Chmod { file },
    })?;
    syscall.confirm_found(found, &path)?;
    syscall.ledger().add_marks(&found.file, permit.marks, image);
    found.directory().inspect(|directory| syscall.ledger().add_place(directory, permit.source_place));
    Ok(())
}

fn find(syscall: &Syscall<'_>, subject: Subject) -> nix::Result<Found> {
    match subject {
        Subject::Descriptor(descriptor) => resolve::opened(syscall.caller(), descriptor),
        Subject::Path(_, flags) if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 => {
            Err(Errno::EINVAL)
        }
        Subject::Path((start, path), flags) => syscall.route(start, path)?.find(AtFlags::from_bits_retain(flags)),
    }
}

fn change(
    syscall: &mut Syscall<'_>,
    found: &Found,
    mark: Marks,
    perform: impl FnOnce(&str) -> nix::Result<()>,
) -> Outcome {
    permit_change(syscall, found, mark)?;
    perform(&found.file.pinned())?;
    let image = syscall.image();
    if mark == Marks::WRITE {
        syscall.ledger().wrote(&found.file, image)
    } else {
        syscall.ledger().changed(&found.file)
    }
    DONE
}

pub fn truncate(syscall: &mut Syscall<'_>, subject: Subject, length: i64) -> Outcome {
    if length < 0 {
        return Err(Errno::EINVAL.into());
    }
    let found: Found = find(syscall, subject)?;
    if !found.file.metadata.is_file() {
        return Err(if found.file.metadata.is_dir() { Errno::EISDIR } else { Errno::EINVAL }.into());
    }
    unistd::faccessat(AT_FDCWD, found.file.pinned().as_str(), AccessFlags::W_OK, AtFlags::AT_EACCESS)?;
    change(syscall, &found, Marks::WRITE, |path| unistd::truncate(path, length))
}

pub fn chmod(syscall: &mut Syscall<'_>, subject: Subject, mode: u64) -> Outcome {
    let mode: Mode = Mode::from_bits_truncate(mode as u32);
    let perform = |path: &str| stat::fchmodat(AT_FDCWD, path, mode, FchmodatFlags::FollowSymlink);
    let found = find(syscall, subject)?;
    if !mode.contains(Mode::S_IRUSR) {
        syscall.ledger().look_while_readable(&found.file);
    }
    change(syscall, &found, Marks::CHMOD, perform)
}

pub fn chown(syscall: &mut Syscall<'_>, subject: Subject, owner: u64, group: u64) -> Outcome {
    let (owner, group): (Uid, Gid) = (Uid::from_raw(owner as u32), Gid::from_raw(group as u32));
    change(syscall, &find(syscall, subject)?, Marks::CHMOD, |path| unistd::chown(path, Some(owner), Some(group)))
}

pub fn set_times(syscall: &mut Syscall<'_>, subject: Subject, times: u64, precision: Precision) -> Outcome {
    let [accessed, modified]: [TimeSpec; 2] = read_times(syscall, times, precision)?;
    if [accessed, modified].iter().all(|time| time.tv_nsec() == libc::UTIME_OMIT) {
        return DONE;
    }
    let perform = |path: &str| stat::utimensat(AT_FDCWD, path, &accessed, &modified, UtimensatFlags::FollowSymlink);
    change(syscall, &find(syscall, subject)?, Marks::TOUCH, perform)
}

fn read_times(syscall: &Syscall<'_>, address: u64, precision: Precision) -> nix::Result<[TimeSpec; 2]> {
    if address == 0 {
        return Ok([TimeSpec::UTIME_NOW; 2]);
    }
    let pairs = || syscall.caller().value::<[[i64; 2]; 2]>(address);
    Ok(match precision {
        Precision::Seconds => syscall.caller().value::<[i64; 2]>(address)?.map(|seconds| TimeSpec::new(seconds, 0)),
        Precision::Nanoseconds => pairs()?.map(|[seconds, nanos]| TimeSpec::new(seconds, nanos)),
        Precision::Microseconds => {
            let pairs: [[i64; 2]; 2] = pairs()?;
            if !pairs.iter().all(|[_, micros]| (0..1_000_000).contains(micros)) {
                return Err(Errno::EINVAL);
            }
            pairs.map(|[seconds, micros]| TimeSpec::new(seconds, micros * 1000))
        }
    })
}

pub fn set_xattr(syscall: &mut Syscall<'_>, subject: Subject, [_, name, value, size, flags, _]: [u64; 6]) -> Outcome {
    let name: CString = xattr_name(syscall, name)?;
    if size > XATTR_SIZE_MAX {
        return Err(Errno::E2BIG.into());
    }
    let value: Vec<u8> = syscall.caller().bytes(value, size as usize)?;
    change(syscall, &find(syscall, subject)?, Marks::CHMOD, |path| files::set_xattr(path, &name, &value, flags as i32))
}

pub fn remove_xattr(syscall: &mut Syscall<'_>, subject: Subject, name: u64) -> Outcome {
    let name: CString = xattr_name(syscall, name)?;
    change(syscall, &find(syscall, subject)?, Marks::CHMOD, |path| files::remove_xattr(path, &name))
}

fn xattr_name(syscall: &Syscall<'_>, address: u64) -> nix::Result<CString> {
    let name: Vec<u8> = syscall.caller().string(address, XATTR_NAME_MAX + 1)?;
    CString::new(name).ok().filter(|name| (1..=XATTR_NAME_MAX).contains(&name.count_bytes())).ok_or(Errno::ERANGE)
}
