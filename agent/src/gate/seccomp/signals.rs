//! Keeps signals inside the sandbox where Landlock cannot. The target is in a register, so the kernel can be left to send.

use std::fs;

use nix::{errno::Errno, unistd::Pid};

use super::{
    caller::Caller,
    node::errno_of,
    syscall::{Outcome, Return},
};

/// Ends the search where `/proc` hides an ancestor.
const DEPTH_LIMIT: usize = 4096;

pub struct Signals {
    /// Every process of the sandbox descends from this one.
    keeper: i32,
}

impl Signals {
    pub fn new(keeper: i32) -> Self {
        Self { keeper }
    }
    /// `target` is a process, or the negated id of a process group.
    pub fn kill(&self, target: i32) -> Outcome {
        match target {
            -1 => Err(Errno::EPERM.into()),
            // The sandbox has sessions of its own, so one member speaks for a whole group.
            ..-1 => self.signal(member_of(target.checked_neg().ok_or(Errno::ESRCH)?)?),
            _ => self.signal(target),
        }
    }

    /// `target` is a process or a thread. Anything else is the caller's own group, or an error.
    pub fn signal(&self, target: i32) -> Outcome {
        if target <= 0 || self.is_inside(target)? { Ok(Return::Continue) } else { Err(Errno::EPERM.into()) }
    }

    fn is_inside(&self, target: i32) -> nix::Result<bool> {
        let parent_of = |pid: i32| Caller(Pid::from_raw(pid)).kin().map(|kin| kin.parent).map_err(|_| Errno::ESRCH);
        let mut ancestor: i32 = parent_of(target)?;
        for _ in 0..DEPTH_LIMIT {
            if ancestor == self.keeper || ancestor == 0 {
                break;
            }
            // An ancestor that has died meanwhile has left the target another line of descent.
            ancestor = parent_of(ancestor).or_else(|_| parent_of(target))?;
        }
        Ok(ancestor == self.keeper)
    }
}

fn member_of(group: i32) -> nix::Result<i32> {
    let entries = fs::read_dir("/proc").map_err(errno_of)?.flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    let is_member = |pid: &i32| Caller(Pid::from_raw(*pid)).kin().is_ok_and(|kin| kin.group == group);
    [group].into_iter().chain(pids).find(is_member).ok_or(Errno::ESRCH)
}
