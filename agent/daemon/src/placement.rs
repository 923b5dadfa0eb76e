//! Where a sandbox's cgroup goes: under its caller's, so that the limits of a user or a container still bind it.
//!
//! A cgroup with processes cannot give controllers to its children. So for a sandbox with limits of its own, a caller
//! that is alone in its cgroup moves into a leaf. Otherwise the sandbox gets a sibling with the lower of both limits.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result};
use syshold_sys::cgroup::{Limits, cgroup2_mount, set};

use super::cgroup::{DYING_POLL, DYING_TIME, members};

const LEAF: &str = "syshold-supervisor";

/// Dropping it, after the sandbox's cgroup has gone, moves the caller back.
pub struct Placement {
    pub parent: PathBuf,
    pub limits: Limits,
    has_leaf: bool,
}

impl Placement {
    /// `family` are the caller, the command and the processes between them.
    pub fn choose(callers: &Path, family: &[u32], limits: Limits) -> Result<Self> {
        let mut placement = Self { parent: callers.into(), limits, has_leaf: false };
        // Only the root, which has no type, may have both processes and children with controllers.
        let needs_room = !limits.controllers().is_empty() && callers.join("cgroup.type").exists();
        if needs_room && members(callers).iter().all(|pid| family.contains(pid)) {
            placement.has_leaf = true;
            fs::create_dir_all(callers.join(LEAF)).context("cannot make a cgroup for the supervisor")?;
            move_all(callers, &callers.join(LEAF));
        } else if needs_room {
            placement.parent.pop();
            placement.limits = limits.lower_of(Limits::read_from(callers)?);
        }
        placement.delegate()?;
        Ok(placement)
    }

    fn delegate(&self) -> Result<()> {
        for controller in self.limits.controllers() {
            let mount = cgroup2_mount()?;
            let ancestors = Vec::from_iter(self.parent.ancestors().take_while(|path| path.starts_with(&mount)));
            for cgroup in ancestors.iter().rev() {
                set(&cgroup.join("cgroup.subtree_control"), &format!("+{controller}")).with_context(|| {
                    format!(
                        "cannot enforce [limits]: {} cannot pass on the `{controller}` controller; boot with \
                         `systemd.unified_cgroup_hierarchy=1`, or remove that limit from the policy",
                        cgroup.display()
                    )
                })?;
            }
        }
        Ok(())
    }

    /// Drops it, and then waits for a caller that is exiting: the kernel does not move that one, so the leaf stays busy.
    pub async fn restore(self) {
        let leaf = self.has_leaf.then(|| self.parent.join(LEAF));
        drop(self);
        let is_busy = |leaf| fs::remove_dir(leaf).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy);
        let deadline = Instant::now() + DYING_TIME;
        while leaf.as_deref().is_some_and(is_busy) && Instant::now() < deadline {
            tokio::time::sleep(DYING_POLL).await;
        }
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        if self.has_leaf {
            for controller in self.limits.controllers() {
                let _ = set(&self.parent.join("cgroup.subtree_control"), &format!("-{controller}"));
            }
            move_all(&self.parent.join(LEAF), &self.parent);
            let _ = fs::remove_dir(self.parent.join(LEAF));
        }
    }
}

/// One that stays behind makes the next step fail.
fn move_all(from: &Path, to: &Path) {
    members(from).iter().for_each(|pid| _ = set(&to.join("cgroup.procs"), &pid.to_string()));
}
