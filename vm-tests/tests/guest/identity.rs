//! A mark belongs to one file, however much another resembles it.

use std::{fs, os::unix::fs::MetadataExt};

use syshold_tests::{PAUSE, World};
use syshold_vm_tests::{FileSystem, world, world_on};

fn inode(world: &World, path: &str) -> u64 {
    world.inside(|| fs::metadata(world.path(path))).unwrap().ino()
}

/// The new file takes the number of one that the sandbox made. It is a symlink, so no write clears a mark.
fn a_reused_inode_number_is_not_the_sandboxs_own(file_system: FileSystem) {
    let world = world_on(file_system);
    let policy = world.policy("rule = [{ id = 'mine', action = 'delete', path = 'mine', tier = 'deny' }]");
    let script = format!("ln -s a own; {PAUSE}; rm mine");
    let mut job = world.start_paused(world.sandbox(&["--policy", &policy], &script));
    // xfs frees an inode in the background.
    let reuse = "number=$(stat -c %i own); rm own; sync -f .
        for n in $(seq 200); do ln -s b $n; test $(stat -c %i $n) = $number && exec mv $n mine; done; false";
    world.sh(reuse).ok();
    job.resume();
    job.wait().exits(1);
    assert!(world.exists("mine"));
}

#[test]
fn a_reused_inode_number_on_ext4() {
    a_reused_inode_number_is_not_the_sandboxs_own(FileSystem::Ext4);
}

#[test]
fn a_reused_inode_number_on_xfs() {
    a_reused_inode_number_is_not_the_sandboxs_own(FileSystem::Xfs);
}

/// overlayfs shows the upper layer's number and no generation.
#[test]
fn a_reused_inode_number_on_overlayfs() {
    let world = world();
    let mount = "set -e; workspace=$PWD; cd ../..; truncate -s 32M image; mkfs.ext4 -q image; mkdir disk
        mount -o loop image disk; cd disk; cp -a $workspace lower; mkdir upper work; chown --reference lower upper
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none $workspace";
    world.root_sh(mount).ok();
    let mut job = world.start_paused(world.sandbox(&[], &format!("echo 1 > own; {PAUSE}; rm mine")));
    let number = inode(&world, "own");
    world.sh("rm own && echo 'the only copy' > mine").ok();
    assert_eq!(inode(&world, "mine"), number, "the trap did not spring");
    job.resume();
    job.wait().exits(1);
    assert!(world.exists("mine"));
}

/// A snapshot's files have the device, number and generation of the originals.
#[test]
fn a_twin_in_another_btrfs_subvolume_shares_no_mark() {
    let world = world_on(FileSystem::Btrfs);
    world.sh("btrfs -q subvolume create one && echo old > one/file && btrfs -q subvolume snapshot one two").ok();
    assert_eq!(inode(&world, "one/file"), inode(&world, "two/file"), "the trap did not spring");
    let policy = world.policy("rule = [{ id = 'twin', action = 'overwrite', path = 'two/*', tier = 'deny' }]");
    world.run(&["--policy", &policy], "echo new > one/file; echo new > two/file");
    assert_eq!([world.read("one/file"), world.read("two/file")], ["new\n", "old\n"]);
}

#[test]
fn a_copy_up_on_overlayfs_ends_and_asks_once() {
    let world = world_on(FileSystem::Overlay);
    let policy = world.policy("rule = [{ id = 'edit', action = 'overwrite', path = 'src/*', tier = 'ask' }]");
    let job = world.start(world.sandbox(&["--on-hold", "wait", "--policy", &policy], "echo new >> src/main.c"));
    world.approve(&world.hold("src/main.c"), &["--for", "once"]);
    job.wait().ok();
    assert!(world.read("src/main.c").ends_with("}\nnew\n"));
    assert_eq!(world.questions().len(), 1);
}

/// The kernel makes the upper copy on the sandbox's behalf.
#[test]
fn a_copy_up_does_not_make_a_file_the_sandboxs_own() {
    let world = world_on(FileSystem::Overlay);
    world.run(&[], "echo more >> notes.md && chmod 600 notes.md && rm notes.md").exits(1);
    assert_eq!(world.read("notes.md"), "the only copy\nmore\n");
}

#[test]
fn a_directory_mounted_in_a_disposable_one_is_not_disposable() {
    let world = world();
    world.sh("mkdir -p papers node_modules/papers && mv notes.md papers && echo old > node_modules/old").ok();
    world.root_sh("mount --bind papers node_modules/papers").ok();
    world.run(&[], "rm node_modules/old && rm node_modules/papers/notes.md").exits(1);
    assert!(world.exists("papers/notes.md") && !world.exists("node_modules/old"));
}
