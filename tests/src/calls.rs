//! System calls by name, so that a test spells them once for every architecture.

use std::ffi::c_long;

use syscalls::Sysno;

const HERE: i64 = libc::AT_FDCWD as i64;

/// A call's number and arguments. Where the architecture lacks an older call, its successor stands in.
pub fn resolve(name: &str, arguments: [i64; 6]) -> Option<(c_long, [i64; 6])> {
    if let Ok(call) = name.parse::<Sysno>() {
        return Some((call.id().into(), arguments));
    }
    let [a, b, c, ..] = arguments;
    let (successor, [a, b, c, d]) = match name {
        "chmod" => ("fchmodat", [HERE, a, b, 0]),
        "creat" => ("openat", [HERE, a, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC).into(), b]),
        "link" => ("linkat", [HERE, a, HERE, b]),
        "mkdir" => ("mkdirat", [HERE, a, b, 0]),
        "mknod" => ("mknodat", [HERE, a, b, c]),
        "open" => ("openat", [HERE, a, b, c]),
        "rename" => ("renameat", [HERE, a, HERE, b]),
        "rmdir" => ("unlinkat", [HERE, a, libc::AT_REMOVEDIR.into(), 0]),
        "symlink" => ("symlinkat", [a, HERE, b, 0]),
        "unlink" => ("unlinkat", [HERE, a, 0, 0]),
        "utime" | "utimes" if b == 0 => ("utimensat", [HERE, a, 0, 0]),
        _ => return None,
    };
    resolve(successor, [a, b, c, d, 0, 0])
}
