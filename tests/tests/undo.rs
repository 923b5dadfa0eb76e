//! `syshold diff`, `undo` and `gc`, after real runs.

use std::{fs, path::PathBuf};

use nix::sys::signal::Signal;
use syshold_tests::{Ran, World, wait_until};

const UNSUPERVISED: &[&str] = &["--mode", "unsupervised"];
/// Names, types, modes, link targets and contents. Undo removes none of git's objects.
const SNAPSHOT: &str =
    r"(find . -printf '%p %y %m %l\n'; find . -type f -exec sha256sum {} +) | grep -v '\.git/objects/' | sort";

fn snapshot(world: &World) -> String {
    world.sh(SNAPSHOT).ok().stdout
}

#[track_caller]
fn undo(world: &World, args: &[&str]) -> Ran {
    world.syshold(&[&["undo", "--yes"], args].concat())
}

fn latest_id(world: &World) -> String {
    let list = world.syshold(&["log", "--list"]).ok().stdout;
    list.lines().last().unwrap().split(' ').next().unwrap().to_owned()
}

fn saved_copy(world: &World, path: &str) -> PathBuf {
    world
        .home()
        .join(".local/state/syshold/store/v2/objects")
        .join(&world.sh(&format!("sha256sum {path}")).stdout[..64])
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "expected `{part}` in:\n{text}"));
}

#[test]
fn everything_comes_back_and_the_undo_can_be_undone() {
    let world = World::new();
    world.sh("ln -s README.md link; mkdir -m 750 empty; mkfifo pipe").ok();
    let before = snapshot(&world);
    let script = "git commit -qm more --allow-empty; mv src lib; echo x >> lib/main.c; chmod +x README.md
        rm -r link empty pipe notes.md; mkdir -p notes.md/deep; echo new > notes.md/deep/new";
    world.run(UNSUPERVISED, script).ok();
    let after = snapshot(&world);

    assert_has(
        &undo(&world, &[]).ok().stdout,
        &["revert   src/main.c", "move     lib/ to src/", "revert   README.md", "in .git/"],
    );
    assert_eq!(snapshot(&world), before);
    assert_has(&undo(&world, &[]).ok().stdout, &["nothing to undo"]);
    undo(&world, &[&latest_id(&world)]).ok();
    assert_eq!(snapshot(&world), after);
}

#[test]
fn nothing_changes_without_a_yes() {
    let world = World::new();
    world.run(&[], "echo oops > notes.md").ok();
    assert_has(&world.syshold(&["undo"]).exits(1).says("--yes").stdout, &["revert   notes.md"]);
    world.syshold(&["undo", "--dry-run"]).ok();
    for (answer, expected) in [("", "oops\n"), ("y", "the only copy\n")] {
        assert_has(&world.sh(&format!("echo {answer} | script -qc 'syshold undo' /dev/null")).stdout, &["Go ahead?"]);
        assert_eq!(world.read("notes.md"), expected);
    }
}

#[test]
fn some_paths_of_an_earlier_run_can_be_undone() {
    let world = World::new();
    world.write("src/other.c", "other");
    world.run(UNSUPERVISED, "rm -r src notes.md").ok();
    let first = latest_id(&world);
    world.run(&[], "echo later > README.md").ok();
    undo(&world, &["notes.md"]).exits(1).says("changed nothing at");
    undo(&world, &["19990101"]).exits(1).says("no sandbox is named");
    world.sh(&format!("ln -s project ../alias; cd; syshold undo -y {} alias/src/../src/main.c", &first[9..])).ok();
    assert_eq!(["src/main.c", "src/other.c", "notes.md"].map(|path| world.exists(path)), [true, false, false]);
    assert_eq!(world.read("README.md"), "later\n");
}

#[test]
fn runs_can_be_undone_in_turn() {
    let world = World::new();
    let before = snapshot(&world);
    let ids = ["one", "two"].map(|word| {
        world.run(&[], &format!("echo {word} | tee notes.md > new; git add .; git commit -qm {word}")).ok();
        latest_id(&world)
    });
    undo(&world, &[&ids[0]]).exits(1);
    ids.iter().rev().for_each(|id| drop(undo(&world, &[id]).ok()));
    assert_eq!(snapshot(&world), before);
}

#[test]
fn later_work_is_left_unless_forced_and_even_then_is_saved() {
    let world = World::new();
    world.run(&[], "echo agent | tee notes.md README.md > new; mkdir made").ok();
    world.sh("echo mine! | tee notes.md new > made/mine").ok();
    let ran = undo(&world, &[]).exits(1).says("--force").says("made/ stays");
    assert_has(&ran.stdout, &["leave    notes.md: changed after the run", "leave    new: changed"]);
    assert_eq!(["notes.md", "new", "README.md"].map(|path| world.read(path)), ["mine!\n", "mine!\n", "# Demo\n"]);

    undo(&world, &["--force"]).ok();
    assert_eq!(["notes.md", "made/mine"].map(|path| world.read(path)), ["the only copy\n", "mine!\n"]);
    undo(&world, &[&latest_id(&world)]).ok();
    assert_eq!(["notes.md", "new"].map(|path| world.read(path)), ["mine!\n"; 2]);
}

#[test]
fn what_the_user_does_during_a_run_stays() {
    let world = World::new();
    let script = "echo agent | tee first README.md doomed > second; until test -e go; do sleep 0.05; done; rm doomed";
    let job = world.start(world.sandbox(UNSUPERVISED, script));
    wait_until("the sandbox's files", || {
        world.sh("test -s doomed && test -s first && grep -q agent README.md").succeeded()
    });

    world.sh("echo mine | tee mine src/main.c doomed > draft; mv draft README.md; touch go").ok();
    job.wait().ok();
    assert_has(&undo(&world, &[]).exits(1).stdout, &["leave    README.md: changed from outside"]);
    assert_eq!(["mine", "src/main.c", "README.md", "doomed"].map(|path| world.read(path)), ["mine\n"; 4]);
    assert!(!world.exists("first") && !world.exists("second"));
    assert_eq!(world.read(saved_copy(&world, "mine")), "mine\n");
}

#[test]
fn a_name_that_the_run_made_and_gave_up_may_be_taken_again() {
    let world = World::new();
    let script = "echo one > /tmp/new; touch mine; mv /tmp/new README.md; echo two > /tmp/new; mv /tmp/new notes.md
        rm mine; sleep 0.3; sleep 0.3; echo three > /tmp/new";
    world.run(UNSUPERVISED, script).ok();
    world.write("mine", "mine\n");
    undo(&world, &[]).ok();
    let found = ["README.md", "notes.md", "mine", "/tmp/new"].map(|path| world.read(path));
    assert_eq!(found, ["# Demo\n", "the only copy\n", "mine\n", "three\n"]);
}

#[test]
fn a_repository_that_has_moved_on_is_not_corrupted() {
    for (later, status, is_kept) in [
        ("git branch keep", 0, true),
        ("git commit -qm mine --allow-empty", 1, true),
        ("touch src/*; git status", 0, false),
    ] {
        let world = World::new();
        world.run(&[], "echo agent > README.md; git commit -qam agent").ok();
        world.sh(later).ok();
        undo(&world, &[]).exits(status);
        assert_eq!(world.read("README.md"), "# Demo\n");
        assert_eq!(world.sh("git fsck && git log --all --format=%s").ok().stdout.contains("agent"), is_kept, "{later}");
    }
}

#[test]
fn a_symlink_in_a_directorys_place_is_not_followed() {
    let world = World::new();
    world.write("../private/main.c", "private");
    world.run(UNSUPERVISED, "rm -r src; ln -s ../private src").ok();
    assert!(!world.syshold(&["diff"]).ok().stdout.contains("+private"));
    undo(&world, &[]).ok();
    assert_has(&world.read("src/main.c"), &["int main"]);

    world.run(&[], "echo agent > src/main.c").ok();
    world.sh("rm -r src; ln -s ../private src").ok();
    undo(&world, &["--force"]).exits(1).says("no longer a directory");
    assert_eq!(world.read("../private/main.c"), "private");
}

#[test]
fn a_directory_that_is_made_again_loses_its_new_files() {
    let world = World::new();
    let before = snapshot(&world);
    world.run(&[], "rm -r src; mkdir -p src/new; touch src/new/file").ok();
    undo(&world, &[]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_call_that_fails_leaves_nothing_to_undo() {
    let world = World::new();
    world.write("other/main.c", "other");
    world.run(UNSUPERVISED, "mv -T other src || rmdir src").exits(1);
    world.write("other/main.c", "later");
    assert_has(&undo(&world, &[]).ok().stdout, &["nothing to undo"]);
    world.syshold(&["diff"]).says("changed nothing");
}

#[test]
fn a_files_other_names_get_its_content_back() {
    let world = World::new();
    world.sh("ln notes.md twin").ok();
    world.run(&[], "echo oops > notes.md").ok();
    assert_eq!(world.read("twin"), "oops\n");
    undo(&world, &[]).ok();
    assert_eq!(world.read("twin"), "the only copy\n");
}

#[test]
fn paths_longer_than_the_kernel_takes_come_back() {
    let world = World::new();
    let descend =
        "python3 -c \"import os\nfor _ in range(25): os.makedirs('d' * 200, exist_ok=True); os.chdir('d' * 200)\n";
    world.sh(&format!("{descend}open('deep', 'w').write('kept')\"")).ok();
    world.run(UNSUPERVISED, "mv ddd* moved").ok();
    undo(&world, &[]).ok();
    assert_eq!(world.sh(&format!("test ! -e moved && {descend}print(open('deep').read())\"")).ok().stdout, "kept\n");
}

#[test]
fn an_interrupted_undo_is_finished_by_the_next() {
    let world = World::new();
    world.sh("mkdir many; cd many; seq 600 | split -l1 -a3").ok();
    let before = snapshot(&world);
    world.run(UNSUPERVISED, "rm -r many; echo file > many").ok();
    let mut command = world.command("syshold");
    command.args(["undo", "--yes"]);
    let mut job = world.start(command);
    while job.is_running() && !world.path("many/xaab").exists() {
        std::thread::yield_now();
    }
    if job.is_running() {
        job.signal(Signal::SIGKILL);
    }
    job.wait();
    undo(&world, &[]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_run_whose_supervisor_was_killed_can_be_undone() {
    let world = World::new();
    let job = world.start(world.sandbox(UNSUPERVISED, "rm notes.md; sleep 600"));
    wait_until("the deletion", || !world.exists("notes.md"));
    job.signal(Signal::SIGKILL);
    job.wait();
    wait_until("the sandbox to die", || world.processes().is_empty());
    assert_has(&undo(&world, &[]).ok().stdout, &["cut off"]);
    assert_eq!(world.read("notes.md"), "the only copy\n");
}

#[test]
fn a_damaged_copy_is_reported_and_the_rest_is_restored() {
    let world = World::new();
    let (damaged, missing) = (saved_copy(&world, "notes.md"), saved_copy(&world, "README.md"));
    world.run(&[], "echo oops | tee notes.md README.md > src/main.c").ok();
    fs::write(damaged, "the only copz\n").unwrap();
    fs::remove_file(missing).unwrap();
    assert_has(&world.syshold(&["diff"]).stdout, &["damaged", "missing", "-int main"]);
    undo(&world, &[]).exits(1).says("notes.md: its saved copy is damaged").says("README.md: its saved copy is missing");
    assert_eq!(world.read("notes.md"), "oops\n");
    assert_has(&world.read("src/main.c"), &["int main"]);
}

#[test]
fn what_cannot_be_saved_is_asked_about() {
    let small_disk = "mkdir -p ../.local; mount -t tmpfs -o size=256k,mode=777 none ../.local";
    for (root_setup, policy, cause) in [
        ("", "[undo]\nmax_size = \"1KiB\"", "limit"),
        ("chmod 200 big", "", "cannot be read"),
        (small_disk, "", "No space"),
    ] {
        let world = World::new();
        world.write("big", "x".repeat(400_000));
        world.root_sh(root_setup).ok();
        let flags = ["--on-hold", "wait", "--policy", &world.policy(policy)];
        let job = world.start(world.sandbox(&flags, "echo oops | tee big > README.md"));
        let hold = world.hold("big");
        assert_has(&hold.to_string(), &["\"tier\":\"ask\"", "cannot be undone", cause]);
        assert_eq!(world.read("big").len(), 400_000);
        world.approve(&hold, &[]);
        job.wait().ok().says("could not be saved");
        assert_has(&undo(&world, &["--force"]).exits(1).stdout, &["leave    big: its old content could not be saved"]);
        assert_eq!(["big", "README.md"].map(|path| world.read(path)), ["oops\n", "# Demo\n"]);
    }
}

#[test]
fn disposable_directories_are_neither_saved_nor_undone() {
    let world = World::new();
    world.run(&[], "touch new; mkdir -p node_modules/a; echo x > node_modules/a/index.js").ok();
    assert_eq!(world.syshold(&["diff", "--names"]).ok().stdout, "created  new\n");
    undo(&world, &[]).ok();
    assert!(world.exists("node_modules/a/index.js") && !world.exists("new"));
}

#[test]
fn the_diff_shows_each_kind_of_change_as_plain_text() {
    let world = World::new();
    let script = r#"printf 'a\t\\ \033[2J\n' >> README.md; chmod 700 src/main.c; rm notes.md; ln -s src link
        printf '\0' > "$(printf 'bin\nary')"; git tag v1"#;
    world.run(UNSUPERVISED, script).ok();
    let diff = world.syshold(&["diff"]).ok().stdout;
    assert_has(&diff, &["changed  README.md\n--- a/README.md\n+++ b/README.md\n", " # Demo\n+a\t\\ \\x1b[2J\n"]);
    assert_has(&diff, &["deleted  notes.md", "-the only copy", "created  link (a link to src)", "now 700)"]);
    assert_has(&diff, &["created  bin\\nary\n  not compared: it is binary", "of git's own paths"]);
    assert_has(&world.syshold(&["diff", "--names", ".git"]).ok().stdout, &["created  .git/refs/tags/v1"]);
    ["README.md", "bin\nary"].iter().for_each(|path| world.write(path, "later"));
    assert_has(&world.syshold(&["diff"]).ok().stdout, &[" # Demo\n+a", "changed again since the run"]);
}

#[test]
fn gc_forgets_content_and_only_on_request_logs() {
    let world = World::new();
    let copy = saved_copy(&world, "notes.md");
    world.run(&[], "echo oops > notes.md").ok();
    assert_has(&world.syshold(&["gc"]).ok().stdout, &["forgot 0 runs", "holds 19 B"]);
    world.syshold(&["gc", "--max-age", "soon"]).exits(2);
    assert_has(&world.syshold(&["gc", "--max-size", "1"]).ok().stdout, &["forgot 1 run and freed 19 B"]);
    assert!(!world.exists(copy));
    undo(&world, &[]).exits(1).says("collected");
    world.syshold(&["log", "--verify"]).ok();
    world.syshold(&["gc", "--logs"]).ok();
    world.syshold(&["log"]).exits(1).says("no sandbox has run");
}

#[test]
fn a_sandbox_cannot_reach_the_store() {
    let world = World::new();
    let copy = saved_copy(&world, "notes.md").display().to_string();
    let script = format!("echo oops > notes.md; cat {copy}; echo x > {copy}; rm -f {copy}; syshold gc --max-age 0s");
    assert!(!world.run(UNSUPERVISED, &script).stdout.contains("only copy"));
    undo(&world, &[]).ok();
    assert_eq!(world.read("notes.md"), "the only copy\n");
    assert_has(&world.sh(&script).stdout, &["only copy"]);
}

#[test]
fn a_saved_copy_shares_extents_where_the_file_system_can() {
    let world = World::new();
    let disk = "truncate -s 300M /run/disk && mkfs.xfs -q /run/disk && mount /run/disk ~ && chown tester: ~";
    world.root_sh(disk).ok();
    world.write("big", "x".repeat(1 << 20));
    world.run(&[], "printf y | dd of=big conv=notrunc").ok();
    world.sh("filefrag -v ~/.local/state/syshold/store/v2/objects/* | grep -q shared").ok();
}

#[test]
fn a_run_that_was_undone_can_still_be_read() {
    let world = World::new();
    world.run(&[], "echo new > README.md").ok();
    undo(&world, &[]).ok();
    assert_has(&world.syshold(&["diff"]).ok().stdout, &["-# Demo", "+new"]);
}

#[test]
fn the_default_run_is_the_latest_of_this_workspace() {
    let world = World::new();
    world.write("../other/file", "one");
    world.run(&[], "echo bad > README.md").ok();
    let mut elsewhere = world.sandbox(&[], "echo good > file");
    elsewhere.current_dir(world.path("../other"));
    world.start(elsewhere).wait().ok();
    assert!(!world.sh("cd src; syshold undo --yes").ok().stderr.contains("latest of all"));
    assert_eq!(["README.md", "../other/file"].map(|path| world.read(path)), ["# Demo\n", "good\n"]);
    assert_has(&world.sh("cd /; syshold diff").ok().says("latest of all").stdout, &["+good"]);
}

#[test]
fn a_run_that_filled_the_disk_can_be_undone() {
    for (script, flags) in [("yes > big.log", &[][..]), ("cat /dev/urandom >> notes.md", &["--force"])] {
        let world = World::new();
        let small = "cp -a ~ /run/home && mount -t tmpfs -o size=8m none ~ && cp -a /run/home/. ~";
        world.root_sh(small).ok();
        world.run(&[], &format!("echo oops > README.md; {script}"));
        // The supervisor may have given back a few blocks as it ended.
        world.sh("yes > ~/filler");
        undo(&world, flags).ok().says("the disk is full");
        assert_eq!(["README.md", "notes.md"].map(|path| world.read(path)), ["# Demo\n", "the only copy\n"]);
        assert!(!world.exists("big.log"));
    }
}
