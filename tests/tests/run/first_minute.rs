//! `syshold demo` and `syshold init`.

use syshold_tests::{
    World, backend,
    terminal::{Terminal, status},
};

#[test]
fn the_demo_holds_and_undoes_and_leaves_nothing() {
    let world = World::new().lived_in();
    world.write("../.config/syshold/policy.toml", "this would not load");
    let files = || world.sh("find ~ /tmp | sort").stdout;
    let before = files();
    let shown = world.syshold(&["demo", "--backend", backend().name()]).ok().stdout;
    for part in ["rule delete-only-copy", "revert   README.md", "rule changed-pin", backend().name()] {
        assert!(shown.contains(part), "{part}: {shown}");
    }
    assert_eq!(files(), before);
}

#[test]
fn the_demo_fails_if_nothing_is_held() {
    let mut world = World::new();
    world.sh("mkdir ~/bin && ln -s /bin/true ~/bin/rm").ok();
    world.add_to_path(&world.home().join("bin"));
    world.syshold(&["demo"]).exits(1).says("nothing was held");
}

#[test]
fn a_kernel_without_landlock_gets_one_sentence() {
    let without_landlock = "strace -fo /dev/null -e inject=landlock_create_ruleset:error=ENOSYS syshold";
    for command in ["demo", "run -- true"] {
        let ran = World::new().sh(&format!("{without_landlock} {command}")).says("Linux 5.19 or later");
        assert!(!ran.succeeded() && ran.stdout.is_empty() && ran.stderr.lines().count() == 1, "{ran}");
    }
}

/// Nothing is on `PATH` but these and syshold.
fn with_programs(names: &str) -> World {
    let mut world = World::new();
    let setup = "mkdir ~/bin && cd ~/bin && for name in syshold env sh stty setsid; do ln -s $(command -v $name); done";
    world.sh(&format!("{setup} && for name in {names}; do ln -s /bin/false $name; done")).ok();
    world.export("PATH", world.home().join("bin"));
    world
}

#[test]
fn init_names_what_it_finds_and_adds_no_hook_unasked() {
    let world = with_programs("codex mini mvn uv");
    let shown = world.syshold(&["init"]).ok().stdout;
    assert!(shown.starts_with("agents: codex, mini\ntools:  mvn, uv\ncodex has no hooks; "), "{shown}");
    assert!(shown.ends_with("syshold run -- codex --sandbox danger-full-access\n"), "{shown}");
    assert!(!world.exists("../.codex"));
    assert!(with_programs("").syshold(&["init"]).ok().stdout.ends_with("syshold run -- $SHELL\n"));
}

#[test]
fn init_asks_about_each_agent_that_lacks_hooks() {
    let world = with_programs("claude codex gemini");
    world.syshold(&["hook", "codex", "--install"]).ok();
    let (terminal, mut init) = (Terminal::new(&world), world.command("syshold"));
    let child = terminal.start(&world, init.arg("init"));
    for (question, answer) in [("tell claude", "n\r"), ("tell gemini", "y\r")] {
        terminal.expect(question);
        terminal.press(answer);
    }
    assert_eq!(status(child), Some(0));
    terminal.expect("already has");
    assert!(!world.exists("../.claude") && world.read("../.gemini/settings.json").contains("syshold hook gemini"));
}

#[test]
fn init_leaves_settings_that_it_cannot_read_and_does_the_rest() {
    let world = with_programs("claude gemini");
    world.write("../.claude/settings.json", "{ cut");
    let ran = world.syshold(&["init", "--yes"]).exits(1).says("settings.json is unchanged");
    assert_eq!(world.read("../.claude/settings.json"), "{ cut");
    assert!(world.exists("../.gemini/settings.json") && world.exists(".syshold.toml"));
    assert!(ran.stdout.ends_with("syshold run -- claude\n"), "{ran}");
}

#[test]
fn init_adds_no_hook_that_would_not_find_syshold() {
    let world = with_programs("claude");
    world.sh("/bin/mv ~/bin/syshold ~ && ~/syshold init --yes").exits(1).says("put it on PATH");
    assert!(!world.exists("../.claude"));
}

#[test]
fn init_in_the_home_says_where_to_run_it() {
    let world = World::new();
    world.sh("cd && syshold init").exits(1).says("in a project's directory");
    assert!(!world.exists("../.syshold.toml"));
}
