use std::process::Child;

use syshold_tests::{World, wait_until};

use crate::{
    at_short_home, mount_short_home, picture,
    terminal::{Terminal, status},
};

const PROMPT: [&str; 2] = ["--on-hold", "prompt"];

/// The files `a`, `b` and `c` are only copies too.
fn start(script: &str) -> (World, Terminal, Child) {
    let world = World::new();
    ["a", "b", "c"].iter().for_each(|name| world.write(name, name));
    let terminal = Terminal::new(&world);
    let child = terminal.start(&world, &world.sandbox(&PROMPT, script));
    (world, terminal, child)
}

#[test]
fn the_prompt_shows_the_chain_and_the_line_and_yes_releases_the_call() {
    let world = World::new();
    world.write("Makefile", "clean:\n\tsh scripts/tidy.sh\n");
    world.write("scripts/tidy.sh", "# Removes what a build leaves.\nrm -f *.o\nrm -f notes.md\n");
    mount_short_home(&world);
    let terminal = Terminal::new(&world);
    let mut command = at_short_home(world.launcher(&PROMPT));
    command.args(["make", "clean"]);
    let child = terminal.start(&world, &command);
    for part in ["Allow?", "delete /home/me/project/notes.md", "make clean", "scripts/tidy.sh:3: rm -f notes.md"] {
        terminal.expect(part);
    }
    picture::save("prompt", &terminal.screen());
    assert!(world.exists("notes.md"));
    terminal.press("y\r");
    assert_eq!(status(child), Some(0));
    assert!(!world.exists("notes.md") && terminal.is_cooked());
    assert_eq!(world.questions()[0]["by"], "person");
}

#[test]
fn no_reaches_the_agent_with_its_message() {
    let (world, terminal, child) = start("rm notes.md");
    terminal.answer("project/notes.md", "n those are my notes");
    assert_eq!(status(child), Some(1));
    terminal.expect("syshold: denied");
    terminal.expect("those are my notes");
    assert!(world.exists("notes.md"));
    assert_eq!(world.questions()[0]["message"], "those are my notes");
}

#[test]
fn yes_to_the_next_one_covers_one_more() {
    let (world, terminal, child) = start("rm a; rm b; rm c");
    terminal.answer("project/a", "y 1");
    terminal.answer("project/c", "n");
    assert_eq!(status(child), Some(1));
    assert_eq!(["a", "b", "c"].map(|name| world.exists(name)), [false, false, true]);
}

#[test]
fn yes_for_the_sandbox_ends_with_it_and_always_does_not() {
    let twice = "for n in 1 2; do rm -f notes.md; touch gone$n; until test -e back$n; do sleep 0.1; done; done";
    for (answer, outlasts) in [("s", false), ("a", true)] {
        let (world, terminal, child) = start(twice);
        terminal.answer("project/notes.md", answer);
        for n in [1, 2] {
            wait_until("a deletion", || world.exists(format!("gone{n}")));
            assert!(!world.exists("notes.md"));
            world.write("notes.md", "again");
            world.write(format!("back{n}"), "");
        }
        assert_eq!(status(child), Some(0));
        world.run(&[], twice);
        assert_eq!(!world.exists("notes.md"), outlasts, "{answer}");
    }
}

#[test]
fn stop_ends_the_sandbox() {
    let (world, terminal, child) = start("rm notes.md; touch after");
    terminal.answer("project/notes.md", "stop");
    assert_ne!(status(child), Some(0));
    assert!(world.exists("notes.md") && !world.exists("after") && terminal.is_cooked());
}

#[test]
fn ctrl_c_denies_the_hold_and_interrupts_the_command() {
    let (world, terminal, child) = start("rm notes.md; sleep 600");
    terminal.expect("Allow?");
    terminal.press("\x03");
    assert_eq!(status(child), Some(130));
    assert!(world.exists("notes.md") && terminal.is_cooked());
}

#[test]
fn keys_typed_before_the_prompt_go_to_the_agent_and_the_answer_does_not() {
    let script = "echo ready; until test -e go; do sleep 0.1; done; rm a; echo over | tr a-z A-Z; head -n 2 > heard";
    let (world, terminal, child) = start(script);
    terminal.expect("ready");
    terminal.press("yes\r");
    terminal.expect("yes");
    world.write("go", "");
    terminal.answer("project/a", "n");
    terminal.expect("OVER");
    terminal.press("later\r");
    assert_eq!(status(child), Some(0));
    assert!(world.exists("a"));
    assert_eq!(world.read("heard"), "yes\nlater\n");
}

#[test]
fn a_full_screen_agent_neither_covers_the_prompt_nor_loses_its_screen() {
    let agent = r"stty raw -echo; printf '\033[?1049h'; trap 'touch resized' WINCH
        (until test -e quiet; do printf '\033[2J'; touch drew; sleep 0.05; done) &
        rm notes.md && touch quiet
        until test -e go; do test -e resized && printf '\033[Hre%s' drawn; sleep 0.1; done";
    let (world, terminal, child) = start(agent);
    terminal.expect("Allow?");
    for _ in 0..2 {
        world.sh("rm -f drew; until test -e drew; do sleep 0.1; done").ok();
    }
    assert!(terminal.text().contains("project/notes.md"), "{}", terminal.text());
    terminal.press("y\r");
    terminal.expect("redrawn");
    assert!(terminal.screen().alternate_screen() && !terminal.text().contains("Allow?"));
    world.write("go", "");
    assert_eq!(status(child), Some(0));
}

#[test]
fn a_hostile_name_stays_text() {
    let world = World::new();
    world.write("x\x1b[2J\rAllowed", "only copy");
    let terminal = Terminal::new(&world);
    let child = terminal.start(&world, &world.sandbox(&PROMPT, "rm x*"));
    terminal.answer(r"project/x\x1b[2J\rAllowed", "n");
    assert_eq!(status(child), Some(1));
}

#[test]
fn an_answer_from_elsewhere_takes_the_prompt_down() {
    let (world, terminal, child) = start("rm notes.md && read line");
    terminal.expect("Allow?");
    world.approve(&world.hold("notes.md"), &[]);
    terminal.expect("no longer waiting");
    terminal.press("for the agent\r");
    assert_eq!(status(child), Some(0));
}

#[test]
fn the_sandbox_cannot_open_the_users_terminal() {
    for is_sandboxed in [false, true] {
        let world = World::new();
        let terminal = Terminal::new(&world);
        let script = format!(
            "true < {0} && touch read; true > {0} && touch wrote; test $(tty) = {0} && touch shared
             true < /proc/$PPID/fd/0 && test $(readlink /proc/$PPID/fd/0) = {0} && touch borrowed
             true < /dev/tty && true < $(tty)",
            terminal.path
        );
        let command = if is_sandboxed {
            world.sandbox(&PROMPT, &script)
        } else {
            world.shell(&format!("sh -c '{script}'; exit"))
        };
        assert_eq!(status(terminal.start(&world, &command)), Some(0), "{}", terminal.text());
        assert_eq!(["read", "wrote", "shared", "borrowed"].map(|name| world.exists(name)), [!is_sandboxed; 4]);
    }
}

#[test]
fn ctrl_z_gives_the_shell_back_and_fg_resumes() {
    let world = World::new();
    let terminal = Terminal::new(&world);
    let run = world.sandbox(&PROMPT, "echo ready; read line; echo got $line");
    let mut shell = world.command("sh");
    shell.args(["-mc", r#""$@"; echo suspended; read line; fg > /dev/null"#, "sh", "syshold"]).args(run.get_args());
    let child = terminal.start(&world, &shell);
    terminal.expect("ready");
    terminal.press("\x1a");
    terminal.expect("suspended");
    assert!(terminal.is_cooked());
    terminal.press("\r");
    wait_until("syshold to take the terminal again", || !terminal.is_cooked());
    terminal.press("this\r");
    terminal.expect("got this");
    assert_eq!(status(child), Some(0));
}

#[test]
fn the_notify_command_gets_each_hold_and_may_answer_it() {
    let world = World::new();
    let hook = world.home().join("notify.sh");
    world.write(&hook, r#"tee ~/told | grep -o '^{"id":"[0-9a-f]*' | cut -c8- | xargs syshold approve"#);
    let policy = world.policy(&format!("notify = ['sh', '{}']", hook.display()));
    world.run(&["--on-hold", "wait", "--policy", &policy], "rm notes.md").ok();
    let told: serde_json::Value = serde_json::from_str(&world.read("../told")).unwrap();
    assert_eq!(told["target"], *world.path("notes.md").to_string_lossy());
}

#[test]
fn what_a_notify_command_leaves_running_is_reaped() {
    let world = World::new();
    let policy = world.policy("notify = ['sh', '-c', 'sleep 0.1 & echo $! > ~/stray']");
    let job = world.start(world.sandbox(&["--on-hold", "wait", "--policy", &policy], "rm notes.md"));
    let hold = world.hold("notes.md");
    wait_until("the command to run", || world.exists("../stray") && world.read("../stray").ends_with('\n'));
    let stray = format!("/proc/{}", world.read("../stray").trim());
    wait_until("its child to be reaped", || !std::path::Path::new(&stray).exists());
    world.deny(&hold, &[]);
    job.wait().exits(1);
}

#[test]
fn a_denial_comes_before_the_complaint_of_the_refused_program() {
    let world = World::new();
    let names = Vec::from_iter((0..10).map(|name| format!("../library/{name}")));
    names.iter().for_each(|name| world.write(name, "text"));
    let terminal = Terminal::with_size(&world, 100, 400);
    let child = terminal.start(&world, &world.sandbox(&["--on-hold", "deny"], &format!("cat {}", names.join(" "))));
    assert_eq!(status(child), Some(1));
    terminal.expect("denied: read");
    let screen = terminal.text();
    for name in names {
        assert!(screen.contains(&format!("library`.\ncat: {name}: Permission denied\n")), "{screen}");
    }
}
