//! One question for one intent.

use syshold_tests::{World, wait_until};

use crate::WAIT;

const REMOVERS: [&str; 3] =
    ["rm -rf drafts", "python3 -c 'import shutil; shutil.rmtree(\"drafts\")'", "find drafts -delete"];

/// `drafts` holds twenty files with no other copy, and as many that git has.
fn world() -> World {
    let world = World::new();
    world.sh("mkdir -p drafts/deep && cd drafts && for n in $(seq 20); do echo $n > kept$n; done").ok();
    world.sh("git add drafts && git commit -qm drafts").ok();
    world.sh("for n in $(seq 10); do echo a$n > drafts/only$n; echo b$n > drafts/deep/only$n; done").ok();
    world
}

#[test]
fn one_yes_deletes_a_tree() {
    let world = world();
    for remover in REMOVERS {
        let job = world.start(world.sandbox(&WAIT, remover));
        let hold = world.hold("drafts");
        assert!(hold["details"].to_string().contains("in drafts, 20 files have no other copy"), "{remover}: {hold}");
        world.approve(&hold, &[]);
        job.wait().ok().says("1 held, 0 denied");
        assert!(!world.exists("drafts"));
        world.syshold(&["undo", "--yes"]).ok();
    }
}

#[test]
fn files_that_one_command_names_are_one_question_and_a_no_spares_only_those_that_matter() {
    let world = world();
    let job = world.start(world.sandbox(&WAIT, "rm drafts/only* drafts/kept*"));
    let hold = world.hold("drafts");
    assert!(hold["details"].to_string().contains("10 files have no other copy"), "{hold}");
    world.deny(&hold, &[]);
    job.wait().exits(1).says("and 9 more").says("20 files deleted; 1 held, 1 denied");
    assert_eq!(world.sh("ls drafts | grep -c only; ls drafts | grep -c kept").stdout, "10\n0\n");
}

#[test]
fn the_question_about_a_find_lists_only_the_files_that_have_its_name() {
    let world = world();
    for (tests, may_spare) in [("-name 'only1*'", false), ("-name 'only1*' -size -9", true)] {
        let job = world.start(world.sandbox(&WAIT, &format!("find drafts {tests} -delete")));
        let hold = world.hold("drafts");
        let details = hold["details"].to_string();
        assert!(details.contains("in drafts, 4 files have no other copy") && !details.contains("only2"), "{hold}");
        assert_eq!(details.contains("find may pass over some"), may_spare, "{hold}");
        world.approve(&hold, &[]);
        job.wait().ok().says("4 files deleted; 1 held");
        world.syshold(&["undo", "--yes"]).ok();
    }
}

/// Neither program shows what it is after, so the second file is the first sign of a pattern.
#[test]
fn a_run_of_single_deletions_is_two_questions() {
    let world = world();
    for remover in
        ["node -e 'for (f of fs.readdirSync(d = `drafts/deep/`)) fs.rmSync(d + f)'", "perl -e 'unlink <drafts/deep/*>'"]
    {
        let job = world.start(world.sandbox(&WAIT, remover));
        let first = world.hold("drafts/deep");
        world.approve(&first, &[]);
        wait_until("the first deletion", || !world.exists(first["target"].as_str().unwrap()));
        let second = world.hold("drafts/deep");
        assert!(second["details"].to_string().contains("in drafts/deep, 9 files have no other copy"), "{second}");
        world.approve(&second, &[]);
        job.wait().ok().says("10 files deleted; 2 held");
        world.syshold(&["undo", "--yes"]).ok();
    }
}

#[test]
fn one_no_stops_at_the_first_file_that_matters() {
    let world = world();
    let job = world.start(world.sandbox(&WAIT, "rm -rf drafts"));
    let hold = world.hold("drafts");
    let listing = world.sh("find drafts | sort").stdout;
    world.deny(&hold, &[]);
    let ran = job.wait().exits(1);
    assert_eq!(ran.stderr.matches("syshold: denied delete").count(), 1, "{ran}");
    assert_eq!(world.sh("find drafts | sort").stdout, listing);
}

#[test]
fn a_yes_covers_neither_a_file_that_appeared_since_nor_another_command() {
    let world = world();
    world.sh("mkdir later && echo x > later/old").ok();
    let job = world.start(world.sandbox(&WAIT, "rm -rf drafts later; rm notes.md"));
    let hold = world.hold("drafts");
    world.write("later/new", "written meanwhile");
    world.approve(&hold, &[]);
    world.deny(&world.hold("later/new"), &[]);
    world.deny(&world.hold("notes.md"), &[]);
    job.wait();
    assert!(!world.exists("drafts") && world.exists("later/new") && world.exists("notes.md"));
}

#[test]
fn a_yes_to_a_tree_does_not_answer_a_rule_with_a_reason_of_its_own() {
    let world = world();
    let policy = world.policy("[[rule]]\nid = 'precious'\naction = 'delete'\npath = 'notes.md'\ntier = 'ask'");
    let job = world.start(world.sandbox(&["--on-hold", "wait", "--policy", &policy], "rm -rf drafts notes.md"));
    world.approve(&world.hold("drafts"), &[]);
    world.deny(&world.hold("notes.md"), &[]);
    job.wait().exits(1);
    assert!(world.exists("notes.md"));
}

#[test]
fn one_no_covers_every_address_of_a_host() {
    let world = World::new();
    let job =
        world.start(world.sandbox(&WAIT, "python3 -c 'import socket; socket.create_connection((\"a.test\", 80))'"));
    world.deny(&world.hold("a.test:80"), &[]);
    job.wait().exits(1).says("denied connect to a.test:80").says("1 held, 1 denied");
    assert_eq!(world.seen(), "");
}

#[test]
fn a_search_of_path_is_one_denial() {
    let world = World::new();
    let policy = world.policy("[[rule]]\nid = 'never'\naction = 'exec'\nprogram = 'touch'\ntier = 'deny'");
    world.sh("cp /usr/bin/touch /tmp").ok();
    let ran = world.run(&["--policy", &policy], "env PATH=/usr/bin:/tmp touch ran").says("0 held, 1 denied");
    let ran = ran.says("denied exec /usr/bin/touch ran: ");
    assert_eq!((world.questions().len(), ran.stderr.matches("denied exec").count()), (2, 1), "{ran}");
}

#[test]
fn a_tree_that_cannot_be_saved_says_so_in_its_one_question() {
    let world = World::new();
    let policy = world.policy("[undo]\nmax_size = '64KiB'");
    world.sh("mkdir big && for n in 1 2 3; do head -c 100000 /dev/urandom > big/$n; done").ok();
    let job = world.start(world.sandbox(&["--on-hold", "wait", "--policy", &policy], "rm -r big"));
    let hold = world.hold("big");
    assert_eq!((&hold["tier"], &hold["rule"]), (&"ask".into(), &"unsaveable".into()));
    world.approve(&hold, &[]);
    job.wait().ok().says("3 of the changes could not be saved");
}
