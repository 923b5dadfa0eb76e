//! Going back to the user who typed `sudo`.

use std::{env, ffi::CString, fs};

use anyhow::{Context, Result, ensure};
use nix::unistd::{self, Uid, User};

/// The uid that the supervisor and the sandbox run as: under sudo the caller's, otherwise our own.
pub fn invoking_uid() -> u32 {
    let real: Uid = unistd::getuid();
    let behind_sudo = || env::var("SUDO_UID").ok()?.parse().ok();
    real.is_root().then(behind_sudo).flatten().unwrap_or(real.as_raw())
}

/// Under sudo, takes on the caller's groups, ids, home and name for good. It fails if a thread has been started.
pub fn become_invoking_user() -> Result<()> {
    let uid: Uid = Uid::from_raw(invoking_uid());
    if uid == unistd::getuid() {
        return Ok(());
    }
    let user: User = User::from_uid(uid)?.with_context(|| format!("SUDO_UID is {uid}, and no user has that id"))?;
    ensure!(fs::read_dir("/proc/self/task")?.count() == 1, "cannot become {} while other threads run", user.name);
    // The uid goes last: the other two need root.
    unistd::initgroups(&CString::new(user.name.as_str())?, user.gid)
        .and_then(|()| unistd::setresgid(user.gid, user.gid, user.gid))
        .and_then(|()| unistd::setresuid(uid, uid, uid))
        .with_context(|| format!("cannot become the user {}", user.name))?;
    for (name, value) in [("HOME", user.dir.as_os_str()), ("USER", user.name.as_ref()), ("LOGNAME", user.name.as_ref())]
    {
        // SAFETY: this is the only thread, and it has started none since they were counted.
        unsafe { env::set_var(name, value) };
    }
    Ok(())
}
