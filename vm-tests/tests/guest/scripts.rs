//! A script that changes keeps its identity, and can keep its times. Neither vouches for its bytes.

use std::{fs, os::unix::fs::MetadataExt};

use syshold_tests::{PAUSE, World, wait_for};
use syshold_vm_tests::{FileSystem, parked, world, world_on};

/// A pin on what `job.sh` holds now.
fn pin(world: &World) -> String {
    format!("job.sh={}", &world.sh("sha256sum job.sh").ok().stdout[..64])
}

#[test]
fn a_script_rewritten_in_place_while_parked_is_held_again() {
    let world = world();
    world.write("job.sh", ": > inspected\n");
    let pin = pin(&world);
    world.write("job.sh", ": > approved \n");
    let mut job = world.start(world.sandbox(&["--on-hold", "wait", "--pin", &pin], "sh job.sh"));
    parked(&world, "job.sh");
    let hold = world.hold("job.sh");
    world.sh("echo ': > swapped  ' 1<> job.sh").ok();
    world.approve(&hold, &[]);
    wait_for("the end of the sandbox", || {
        world.holds().iter().for_each(|again| _ = world.answer("deny", again, &[]));
        (!job.is_running()).then_some(())
    });
    assert!(!world.exists("swapped"));
    world.sh("sh job.sh && test -e swapped").ok();
}

#[test]
fn a_write_through_a_mapping_is_noticed_though_the_times_stay() {
    let world = world_on(FileSystem::Tmpfs);
    world.write("job.sh", ": > first\n");
    world.write("other", ": > other\n");
    let times =
        || world.inside(|| fs::metadata(world.path("job.sh"))).map(|file| (file.ctime(), file.ctime_nsec())).unwrap();
    let script = format!("sh job.sh; {PAUSE}; sh job.sh");
    let mut job = world.start_paused(world.sandbox(&["--pin", &pin(&world)], &script));
    assert!(world.exists("first"));

    // tmpfs maps a page writable at the first read, so the write that follows takes no fault.
    let before = times();
    let rewrite = "probe open job.sh O_RDWR , mmap 0 4096 PROT_WRITE+1 MAP_SHARED r1 0 , write 1 r2 1 , \
        open other O_RDONLY , read r4 r2 10";
    world.sh(rewrite).ok();
    assert_eq!((world.read("job.sh"), times()), (": > other\n".into(), before), "the trap did not spring");
    world.sh("rm other").ok();

    job.resume();
    assert!(!job.wait().succeeded());
    assert!(!world.exists("other"));
}
