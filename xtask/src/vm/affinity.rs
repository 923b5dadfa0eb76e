//! Keeps an emulated guest and all that serves it on one of the host's CPUs.
//!
//! A guest that is emulated on one thread may not get the memory barriers that it asks for. Were a device served on
//! another CPU, each side could miss the other's last write to their queue, and the guest would wait for ever for an
//! interrupt. On one CPU there is nothing to reorder. The hang is rare, and no test provokes it.

use std::sync::Mutex;

use anyhow::{Context, Result};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity},
    unistd::{Pid, gettid},
};

use crate::host::{Run, as_root};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The CPU of each running guest.
static TAKEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// While this lives, the thread and the processes that it starts have one CPU: that with the fewest guests.
pub struct Pinned {
    cpu: usize,
    before: CpuSet,
}

impl Pinned {
    pub fn new() -> Result<Self> {
        let (before, here) = (sched_getaffinity(THIS_THREAD)?, sched_getcpu()?);
        let mut taken = TAKEN.lock().expect("nothing panics under this lock");
        // The scheduler knows of other processes' guests, so its choice settles a tie.
        let cpu = cpus(&before)
            .min_by_key(|&cpu| (taken.iter().filter(|&&other| other == cpu).count(), cpu != here))
            .context("this thread may use no CPU")?;
        let mut one = CpuSet::new();
        one.set(cpu)?;
        sched_setaffinity(THIS_THREAD, &one).context("cannot pin a guest to a CPU")?;
        taken.push(cpu);
        Ok(Self { cpu, before })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let mut taken = TAKEN.lock().expect("nothing panics under this lock");
        if let Some(place) = taken.iter().position(|&cpu| cpu == self.cpu) {
            taken.swap_remove(place);
        }
        let _ = sched_setaffinity(THIS_THREAD, &self.before);
    }
}

/// Puts this thread, and the processes that it starts, ahead of the host's tests. A pinned guest cannot move away from
/// those, and its clock runs on while it waits: after 10 s, the hooks take the daemon for stopped.
pub fn raise_priority() -> Result<()> {
    as_root("renice").args(["-10", "-p", &gettid().to_string()]).read().map(drop)
}

fn cpus(set: &CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true))
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, sync::Barrier, thread};

    use super::*;

    #[test]
    fn each_guest_gets_a_cpu_of_its_own_and_gives_it_back() {
        let allowed = || cpus(&sched_getaffinity(THIS_THREAD).unwrap()).collect::<Vec<_>>();
        let all = allowed();
        let together = Barrier::new(all.len());
        let guest = || {
            let pinned = Pinned::new();
            let during = allowed();
            together.wait();
            drop(pinned.unwrap());
            assert_eq!(allowed(), all);
            during
        };
        let given = thread::scope(|threads| {
            let guests = Vec::from_iter(all.iter().map(|_| threads.spawn(guest)));
            BTreeSet::from_iter(guests.into_iter().map(|guest| guest.join().unwrap()))
        });
        assert_eq!(given, BTreeSet::from_iter(all.iter().map(|&cpu| vec![cpu])));
        assert!(TAKEN.lock().unwrap().is_empty());
    }
}
