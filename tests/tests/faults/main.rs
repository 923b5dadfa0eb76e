//! Parts of syshold, and of the machine under it, broken on purpose. `docs/faults.md` says what each fault must come to.

mod clock;
mod floods;
mod resources;
mod signals;

use std::path::PathBuf;

use syshold_tests::{WAIT, World, wait_until};

/// The directory of the only run so far.
fn run_directory(world: &World) -> PathBuf {
    let mut runs = world.home().join(".local/state/syshold/sandboxes").read_dir().unwrap();
    runs.next().unwrap().unwrap().path()
}

/// Makes `many/1` to `many/COUNT`, none of which has another copy.
fn make_many(world: &World, count: usize) {
    world.sh(&format!("mkdir many; for n in $(seq {count}); do echo only $n > many/$n; done")).ok();
}

/// Shell that deletes each of those from a process of its own, all at once.
fn delete_many(count: usize) -> String {
    format!(r#"perl -e 'for (1..{count}) {{ fork // die $! or exit !unlink "many/$_" }} 1 while wait > 0'"#)
}

fn count_files(world: &World, directory: &str) -> usize {
    world.inside(|| world.path(directory).read_dir().unwrap().count())
}

#[track_caller]
fn await_empty(world: &World) {
    wait_until("the sandbox to die", || world.processes().is_empty());
}
