//! A place outside is a question for a person, and for nobody else.

use nix::sys::signal::Signal;
use syshold_tests::{PAUSE, wait_until};

use crate::{WAIT, with_one_yes, world};

#[test]
fn one_yes_opens_a_repository_for_reading_and_not_for_writing() {
    let world = world();
    let script =
        "cd ~/code/library; cat guide.md; ls doc; ./tool.sh; git log --format=%s; ls ~/code; echo x >> guide.md";
    let job = world.start(world.sandbox(&WAIT, script));
    let hold = world.hold("guide.md");
    assert!(hold["details"].to_string().contains("code/library for reading,"), "{hold}");
    world.approve(&hold, &[]);
    wait_until("the second question", || world.holds().iter().any(|hold| hold["action"] == "overwrite"));
    world.deny(&world.hold("guide.md"), &[]);
    assert_eq!(job.wait().stdout, "a guide\npage.md\na tool\nfirst\nlibrary\n");
    assert_eq!(world.read("../code/library/guide.md"), "a guide\n");
}

#[test]
fn what_is_written_outside_is_guarded_and_undone_as_in_the_workspace() {
    let world = world();
    world.write("../code/library/draft.md", "the only copy");
    let script = "cd ~/code/library; echo more >> guide.md; rm doc/page.md; mkdir new; echo x > new/file";
    with_one_yes(&world, "guide.md", "once", script).1.ok();
    world.syshold(&["undo", "--yes"]).ok();
    assert_eq!(world.sh("git -C ~/code/library status -s").stdout, "?? draft.md\n");

    let script = "cd ~/code/library; rm draft.md; echo x > .envrc; echo x > .git/hooks/pre-commit; touch plain";
    world.run(&["--write", "../code/library"], script).ok();
    let rules: Vec<_> = world.questions().iter().map(|question| question["rule"].to_string()).collect();
    assert_eq!(rules, ["\"delete-only-copy\"", "\"tool-settings\"", "\"git-hooks-elsewhere\""]);
    assert_eq!(world.sh("git -C ~/code/library status -s").stdout, "?? draft.md\n?? plain\n");
}

#[test]
fn a_new_directory_is_opened_alone() {
    let world = world();
    let job = world
        .start(world.sandbox(&WAIT, "cd ~/code; mkdir -p new/a && echo x > new/a/b && mv new/a new/c; touch other"));
    world.approve(&world.hold("code/new"), &[]);
    world.deny(&world.hold("code/other"), &[]);
    job.wait();
    assert!(world.exists("../code/new/c/b") && !world.exists("../code/other"));
}

#[test]
fn a_yes_to_write_stops_at_what_runs_later() {
    let world = world();
    world.sh("mkdir -p ~/go/bin ~/go/src").ok();
    let ran = world.run(&["--write", "../go", "--write", "../.local"], "touch ~/go/src/a ~/go/bin/a ~/.local/bin/a");
    ran.says("go/bin`").says(".local/bin`");
    assert_eq!(
        ["go/src/a", "go/bin/a", ".local/bin/a"].map(|path| world.exists(world.home().join(path))),
        [true, false, false]
    );
}

#[test]
fn no_mode_no_older_rule_and_no_advance_yes_opens_a_place() {
    let world = world();
    let lenient = world.policy("[[rule]]\nid = 'all'\naction = ['read', 'create']\npath = '/**'\ntier = 'allow'");
    let script = "cat ~/Documents/diary; touch ~/Documents/new";
    for flags in [&["--mode", "unsupervised", "--on-hold", "wait"][..], &["--dry-run"], &["--policy", &lenient]] {
        assert_eq!(world.run(flags, script).says("--read").stdout, "", "{flags:?}");
    }
    let job = world.start(world.sandbox(&WAIT, "rm notes.md; cat ~/Documents/diary"));
    world.approve(&world.hold("notes.md"), &["--next", "5"]);
    world.deny(&world.hold("diary"), &[]);
    assert_eq!(job.wait().stdout, "");
    assert!(!world.exists("../Documents/new"));
}

#[test]
fn a_policy_that_extends_nothing_keeps_its_floor() {
    let world = world();
    let policy = "version = 1\nextends = []\n[files]\nread = ['/usr', '/etc', '/proc']\n[[rule]]\nid = 'a'\naction = ['exec', 'script', 'read']\ntier = 'allow'";
    world.write("../policy.toml", policy);
    let ran = world.run(&["--policy", "../policy.toml", "--on-hold", "wait"], "cat ~/Documents/diary");
    assert_eq!(ran.says("outside-unmatched").stdout, "");
}

#[test]
fn after_three_noes_a_step_asks_no_more() {
    let world = world();
    world.sh("for n in 1 2 3 4 5; do mkdir ~/code/$n; touch ~/code/$n/a ~/code/$n/b; done").ok();
    let job = world.start(world.sandbox(&WAIT, "cd ~/code; cat 1/a 1/b 2/a 3/a 4/a 5/a; cat 5/b"));
    for target in ["1/a", "2/a", "3/a", "5/b"] {
        world.deny(&world.hold(target), &[]);
    }
    job.wait().says("3 places have been refused");
    assert_eq!(world.questions().iter().filter(|question| question["by"] == "person").count(), 4);
}

#[test]
fn the_inner_ring_holds_while_the_supervisor_is_stopped_and_once_it_is_dead() {
    let world = world();
    let script = format!("{PAUSE}; read line < ~/Documents/diary && echo $line >&2; echo x >> ~/Documents/diary");
    let mut job = world.start_paused(world.sandbox(&WAIT, &script));
    job.signal(Signal::SIGSTOP);
    job.resume();
    std::thread::sleep(std::time::Duration::from_millis(500));
    job.signal(Signal::SIGKILL);
    wait_until("the sandbox to die", || !job.is_running() && world.processes().is_empty());
    assert!(!job.stderr().contains("made-up"));
    assert_eq!(world.read("../Documents/diary"), "a made-up diary\n");
}

#[test]
fn a_deep_file_and_one_on_another_mount_are_read_without_a_question() {
    let world = world();
    let deep = "d/".repeat(60);
    world.write(format!("{deep}file"), "deep\n");
    world.root_sh("mkdir mounted; mount -t tmpfs none mounted; echo mounted > mounted/file").ok();
    assert_eq!(world.run(&WAIT, &format!("cat {deep}file mounted/file")).ok().stdout, "deep\nmounted\n");
}
