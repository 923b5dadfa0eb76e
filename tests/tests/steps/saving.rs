//! What saving costs, and that the cheap ways lose nothing.

use syshold_tests::{PAUSE, World};

fn stored_kibibytes(world: &World) -> u64 {
    world.sh("du -sk ~/.local/state/syshold | cut -f1").ok().stdout.trim().parse().unwrap()
}

#[test]
fn appends_and_renames_store_no_copy() {
    let world = World::new();
    world.sh("mkdir data; head -c 4M /dev/urandom | tee data/big app.log > ../before").ok();
    world.run(&[], "for n in 1 2 3 4 5; do echo $n | tee -a app.log; done; mv data/big data/large; mv data moved").ok();
    assert!(stored_kibibytes(&world) < 1024, "{}", stored_kibibytes(&world));
    world.syshold(&["undo", "--yes"]).ok();
    world.sh("cmp app.log ../before && cmp data/big ../before").ok();
}

#[test]
fn a_descriptor_that_appends_destroys_nothing_unsaved() {
    const IOCB: &str = "pack(q(QLLSsLQQqQLL), 0, 0, 0x20, 1, 0, fileno F, unpack(q(Q), pack(q(p), $x)), 1, 0, 0, 0, 0)";
    let world = World::new();
    let [fallocate, io_setup, io_submit] = [libc::SYS_fallocate, libc::SYS_io_setup, libc::SYS_io_submit];
    let asynchronous = format!(
        "$x = q(X); $c = pack(q(Q), 0); syscall {io_setup}, 1, $c; $b = {IOCB}; $l = pack(q(p), $b); syscall {io_submit}, unpack(q(Q), $c), 1, $l"
    );
    let ways = [
        "truncate F, 3",
        "fcntl F, 4, 0; sysseek F, 0, 0; syswrite F, q(X)",
        &format!("syscall {fallocate}, fileno F, 3, 0, 4"),
        &asynchronous,
    ];
    for (index, way) in ways.iter().enumerate() {
        world.run(&[], &format!("perl -e 'open F, q(>>notes.md); {way}'")).ok();
        // Before Linux 6.9 there is no `RWF_NOAPPEND`.
        assert!(index == 3 || !world.read("notes.md").starts_with("the only"), "{way} did no harm");
        world.syshold(&["undo", "--yes"]).ok();
        assert_eq!(world.read("notes.md"), "the only copy\n", "{way}");
    }
}

#[test]
fn an_edit_from_outside_is_noticed_among_many_open_files_and_in_one_of_them() {
    let world = World::new();
    let program = r#"open $f[$_], q(>), "part$_" for 1..600; open R, q(>closed); close R; open S, q(>open); sleep 2;
        $| = 1; print "paused\n"; <STDIN>; unlink q(closed), q(open), q(part1)"#;
    let mut job = world.start_paused(world.sandbox(&[], &format!("perl -e '{program}'")));
    world.sh("echo 'by hand' | tee -a closed open").ok();
    job.resume();
    job.wait().ok();
    assert_eq!(world.sh("cat closed open; test ! -e part1").ok().stdout, "by hand\nby hand\n");
}

#[test]
fn a_file_moved_out_of_a_disposable_directory_goes_back() {
    let world = World::new();
    world.write("node_modules/results.csv", "measured");
    world.run(&[], "mv node_modules/results.csv .").ok();
    world.syshold(&["undo", "--yes"]).ok();
    assert!(world.read("node_modules/results.csv") == "measured" && !world.exists("results.csv"));
}

#[test]
fn a_mark_made_later_does_not_lose_what_was_moved_in() {
    let world = World::new();
    world.run(&[], "mkdir target; mv notes.md target; touch target/CACHEDIR.TAG; rm -r target; true").ok();
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.read("notes.md"), "the only copy\n");
}

#[test]
fn a_new_node_modules_is_disposable_from_the_start_only_for_a_package_manager() {
    for (program, is_saved) in [("npm", false), ("fixtures", true)] {
        let world = World::new();
        world.write(program, "#!/bin/sh\necho content > lib/node_modules/index.js\n");
        world.sh(&format!("chmod +x {program}; rm .gitignore; mkdir lib")).ok();
        world.run(&[], &format!("mkdir lib/node_modules; ./{program}")).ok();
        assert_eq!(world.syshold(&["diff"]).stdout.contains("+content"), is_saved, "{program}");
    }
}

#[test]
fn the_sandboxs_own_work_asks_if_it_cannot_be_saved() {
    let world = World::new();
    let policy = world.policy("[undo]\nmax_size = '1MiB'");
    let script = format!("head -c 2M /dev/urandom | tee big > /dev/null; {PAUSE}; sh -c 'echo > big'; true");
    let mut job = world.start_paused(world.sandbox(&["--policy", &policy], &script));
    job.resume();
    job.wait().ok().says("cannot be saved");
    assert_eq!(world.sh("wc -c < big").stdout, "2097152\n");
}

/// Renames a tree that `setup` makes as `tree`, and undoes that.
fn renames(setup: &str) {
    let world = World::new();
    world.sh(&format!("mkdir tree && cd tree && perl -e '{setup}'")).ok();
    world.run(&[], "mv tree moved").ok();
    world.syshold(&["undo", "--yes"]).ok();
    assert!(world.questions().is_empty() && world.exists("tree") && !world.exists("moved"));
}

#[test]
fn a_directory_of_1024_levels_is_renamed() {
    renames("mkdir q(d) and chdir q(d) or die for 2..1024; open F, q(>leaf)");
}

#[test]
fn a_directory_of_500000_entries_is_renamed() {
    renames(r#"for $d (1..100) { mkdir $d; open F, ">$d/0"; link "$d/0", "$d/$_" or die for 2..4999 }"#);
}
