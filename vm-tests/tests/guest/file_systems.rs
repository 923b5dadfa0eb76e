//! The same verdicts, the same paths in the log and the same undo on every file system.

use syshold_tests::PAUSE;
use syshold_vm_tests::{FileSystem, world_on};

const ROUTINE: &str = "mkdir own && echo 1 > own/a && mv own/a own/b && rm -r own && rm node_modules/x/old &&
    echo new > README.md && chmod 755 README.md && mv .gitignore moved && rm src/main.c";

fn enforces(file_system: FileSystem) {
    let world = world_on(file_system);
    world.sh("mkdir -p node_modules/x && echo old > node_modules/x/old").ok();
    let script = format!("{ROUTINE} && echo worked; rm notes.md; echo date > .git/hooks/post-merge");
    let ran = world.run(&[], &script);
    assert_eq!(ran.stdout, "worked\n", "{ran}");
    assert!(world.exists("notes.md") && !world.exists(".git/hooks/post-merge"));
    let asked: Vec<_> = world.questions().iter().map(|decision| decision["target"].clone()).collect();
    assert_eq!(asked, ["notes.md", ".git/hooks/post-merge"].map(|path| world.path(path).display().to_string()));

    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.sh("git status --short").ok().stdout, "?? notes.md\n");

    world.sh("rm notes.md && echo date > .git/hooks/post-merge").ok();
}

#[test]
fn opening_a_name_that_is_not_cached_creates_nothing() {
    let world = world_on(FileSystem::Ext4);
    world.write(".git/hooks/post-merge", "");
    let script = format!(
        "{PAUSE}; echo date >> .git/hooks/post-merge; sh -c 'echo piped > /dev/stdout' | cat; : < /proc/self/ns/net"
    );
    let mut job = world.start_paused(world.sandbox(&[], &script));
    // This empties the file system's cache of names.
    world.root_sh("mount -o remount $(findmnt -no target -T .)").ok();
    job.resume();
    assert_eq!(job.wait().ok().stdout, "paused\npiped\n");
    assert_eq!(Vec::from_iter(world.questions().iter().map(|it| it["action"].clone())), ["overwrite"]);
    assert_eq!(world.read(".git/hooks/post-merge"), "");
}

#[test]
fn ext4() {
    enforces(FileSystem::Ext4);
}

#[test]
fn btrfs() {
    enforces(FileSystem::Btrfs);
}

#[test]
fn xfs() {
    enforces(FileSystem::Xfs);
}

#[test]
fn tmpfs() {
    enforces(FileSystem::Tmpfs);
}

#[test]
fn overlayfs() {
    enforces(FileSystem::Overlay);
}

#[test]
fn bind_mount() {
    enforces(FileSystem::Bind);
}
