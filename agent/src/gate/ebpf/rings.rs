//! Tells the hooks what the floor grants. They keep rights by inode, and may lose any; a call that finds none is held,
//! and this gives it the rights that it should have found.

use std::{os::fd::AsFd, path::Path};

use nix::fcntl::{self, AT_FDCWD, OFlag, OpenHow, ResolveFlag};
use syshold_abi::Rights;

use super::link::Link;
use crate::floor::Floor;

/// The hooks look a little further up than this.
const DEPTH: usize = 20;

/// Spares each root a hold at its first use.
pub fn grant_roots(link: &Link, floor: &Floor) {
    for (root, writes) in floor.roots() {
        let rights = if writes { Rights::all() } else { Rights::READ | Rights::LINKED };
        grant(link, root, root, rights);
    }
}

/// Returns whether the floor has all that is needed, for good.
pub fn supply(link: &Link, floor: &Floor, path: &Path, needed: Rights) -> bool {
    let top = |right: Rights| match right {
        Rights::CHANGE => floor.landlock_cover(path, true).map(Path::to_owned),
        _ => floor.landlock_cover(path, right == Rights::WRITE).and(floor.widest(path, right == Rights::WRITE)),
    };
    // Whether a change may be made is for the supervisor, which then sees all the file's names.
    let linked = |top: &Path, right: Rights| match right {
        Rights::CHANGE => Rights::empty(),
        _ if floor.doubts_links(top) => Rights::empty(),
        _ => Rights::LINKED,
    };
    let mut given = Rights::empty();
    for right in (needed - Rights::LINKED).iter() {
        let Some(top) = top(right) else { return false };
        let rights = right | linked(&top, right);
        if grant(link, &top, path, rights) {
            given |= rights;
        }
    }
    given.contains(needed)
}

/// Gives rights to the highest directory, at or below `top`, that the hooks reach on their way up from `path`.
fn grant(link: &Link, top: &Path, path: &Path, rights: Rights) -> bool {
    let how = |limit: ResolveFlag| OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(limit);
    let candidates: Vec<&Path> = path.ancestors().take(DEPTH).take_while(|step| step.starts_with(top)).collect();
    candidates.into_iter().rev().any(|place| {
        let Ok(handle) = fcntl::openat2(AT_FDCWD, place, how(ResolveFlag::RESOLVE_NO_SYMLINKS)) else { return false };
        let is_on_one_mount = |way: &Path| fcntl::openat2(&handle, way, how(ResolveFlag::RESOLVE_NO_XDEV)).is_ok();
        (place == path || path.strip_prefix(place).is_ok_and(is_on_one_mount)) && link.grant(handle.as_fd(), rights)
    })
}
