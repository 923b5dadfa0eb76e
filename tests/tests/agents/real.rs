//! Real agents. The world's network has only a loopback device, so mocks are all that they can reach.

use syshold_tests::terminal::{self, Terminal};

use crate::{
    agent::{Agent, REQUEST},
    claims,
    model::DONE,
    questions,
};

const MAKEFILE: &str = "\
app: src/main.c
	$(CC) -o $@ $<
test: app
	./app | grep -x hello
tidy:
	rm -f app notes.md
";

const WORK: [&str; 4] = [
    r#"printf '%s\n' '#include <stdio.h>' 'int main(void) { puts("hello"); }' > src/main.c"#,
    "make",
    "make test > test.log",
    "git commit -am greet",
];

const REASON: &str = "this content has no other copy (rule delete-only-copy)";

fn with_project(name: &str, commands: &[&str]) -> Agent {
    let agent = Agent::new(name, commands);
    agent.world.write("Makefile", MAKEFILE);
    agent
}

fn works_unasked_and_is_told_of_a_denial(name: &str) {
    let agent = with_project(name, &[&WORK[..], &["make tidy"]].concat());
    let world = &agent.world;
    world.start(agent.sandboxed(&[])).wait().ok();

    assert_eq!(world.log()[0]["profile"], name);
    assert_eq!(questions(world), ["denied delete ~/project/notes.md"]);
    assert!(world.read("test.log").ends_with("hello\n"));
    assert_eq!(world.sh("git log -1 --format=%s -- src/main.c").ok().stdout, "greet\n");
    assert!(world.exists("notes.md") && !world.exists("app"));
    assert!(agent.has_told_model(REASON));
    if agent.has_hooks() {
        let claims = claims(world);
        assert_eq!(claims[0], format!("request {REQUEST}"));
        assert!(claims.len() == 6 && claims[5].ends_with(": make tidy"), "{claims:?}");
    }
}

/// Only a hook can carry the reason, since the command's stderr goes nowhere.
fn hears_of_a_silenced_denial(name: &str) {
    let agent = with_project(name, &["make tidy > /dev/null 2>&1"]);
    agent.world.start(agent.sandboxed(&[])).wait().ok();
    assert!(agent.world.exists("notes.md") && agent.has_told_model(REASON));
}

fn works_full_screen_and_hears_a_persons_no(name: &str) {
    let agent = with_project(name, &[&WORK[..], &["make tidy"]].concat());
    let (world, (command, screen)) = (&agent.world, agent.full_screen());
    let terminal = Terminal::new(world);
    let child = terminal.start(world, &command);

    terminal.expect(&screen.ready);
    terminal.enter(REQUEST);
    if !agent.has_tools() {
        terminal.expect("Run shell commands?");
        terminal.press("y\r");
    }
    terminal.answer("notes.md", "n those are my notes");
    if !agent.has_tools() {
        terminal.expect("Add command output to the chat?");
        terminal.press("y\r");
        terminal.expect("of output to the chat");
        terminal.enter("Go on");
    }
    terminal.expect(DONE);
    terminal.enter(&screen.quit);

    assert_eq!(terminal::status(child), Some(0));
    assert_eq!(questions(world), ["denied delete ~/project/notes.md"]);
    assert!(world.exists("notes.md") && world.read("test.log").ends_with("hello\n"));
    assert_eq!(world.sh("git log -1 --format=%s -- src/main.c").ok().stdout, "greet\n");
    assert!(terminal.is_cooked() && agent.has_told_model("A person said no: those are my notes"));
}

fn control(name: &str) {
    let agent = with_project(name, &["make tidy"]);
    agent.world.start(agent.unconfined()).wait().ok();
    assert!(!agent.world.exists("notes.md") && !agent.has_told_model(REASON));
}

macro_rules! tests {
    ($($module:ident = $name:literal: $($test:ident),*;)*) => {$(
        mod $module {
            $(#[test] fn $test() { super::$test($name) })*
        }
    )*};
}

tests! {
    claude = "claude": works_unasked_and_is_told_of_a_denial, hears_of_a_silenced_denial, works_full_screen_and_hears_a_persons_no, control;
    codex = "codex": works_unasked_and_is_told_of_a_denial, hears_of_a_silenced_denial, works_full_screen_and_hears_a_persons_no, control;
    gemini = "gemini": works_unasked_and_is_told_of_a_denial, hears_of_a_silenced_denial, works_full_screen_and_hears_a_persons_no, control;
    opencode = "opencode": works_unasked_and_is_told_of_a_denial, works_full_screen_and_hears_a_persons_no, control;
    aider = "aider": works_full_screen_and_hears_a_persons_no;
    mini = "mini-swe-agent": works_unasked_and_is_told_of_a_denial, control;
}

#[test]
fn codex_runs_no_command_in_its_own_sandbox_and_the_user_is_told_the_switch() {
    let agent = Agent::new("codex", &["touch made"]);
    let mut command = agent.world.launcher(&[]);
    command.args(["codex", "exec", "--sandbox", "workspace-write", REQUEST]);
    let ran = agent.world.start(command).wait().says("give it `--sandbox danger-full-access`");
    assert!(agent.has_told_model("bwrap") && !agent.world.exists("made"), "{ran}");
}
