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
    claude = "claude": works_unasked_and_is_told_of_a_denial, hears_of_a_silenced_denial, control;
    codex = "codex": works_unasked_and_is_told_of_a_denial, hears_of_a_silenced_denial, control;
    gemini = "gemini": works_unasked_and_is_told_of_a_denial, hears_of_a_silenced_denial, control;
    opencode = "opencode": works_unasked_and_is_told_of_a_denial, control;
    mini = "mini-swe-agent": works_unasked_and_is_told_of_a_denial, control;
}

/// The answers that Claude Code keeps from a first start outside the sandbox.
const ONBOARDING: &str = r#"cat > ~/.claude.json <<END
{ "hasCompletedOnboarding": true, "customApiKeyResponses": { "approved": ["dummy-key"] },
  "projects": { "$PWD": { "hasTrustDialogAccepted": true } } }
END"#;

#[test]
fn claude_on_a_terminal_hears_a_persons_no_and_goes_on() {
    let agent = with_project("claude", &[&WORK[..], &["make tidy"]].concat());
    let world = &agent.world;
    world.sh(ONBOARDING).ok();
    let terminal = Terminal::new(world);
    let mut command = world.launcher(&["--on-hold", "prompt"]);
    command.args(["claude", "--permission-mode=default", "--allowedTools=Bash", r#"--settings={"tui":"fullscreen"}"#]);
    let child = terminal.start(world, &command);
    let type_line = |line: &str| {
        terminal.press(line);
        terminal.expect(line);
        terminal.press("\r");
    };

    terminal.expect("for shortcuts");
    type_line(REQUEST);
    terminal.answer("notes.md", "n those are my notes");
    terminal.expect(DONE);
    type_line("/exit");

    assert_eq!(terminal::status(child), Some(0));
    assert_eq!(questions(world), ["denied delete ~/project/notes.md"]);
    assert!(world.exists("notes.md") && world.read("test.log").ends_with("hello\n"));
    assert!(agent.has_told_model("A person said no: those are my notes") && terminal.is_cooked());
}

#[test]
fn codex_runs_no_command_in_its_own_sandbox_and_the_user_is_told_the_switch() {
    let agent = Agent::new("codex", &["touch made"]);
    let mut command = agent.world.launcher(&[]);
    command.args(["codex", "exec", "--sandbox", "workspace-write", REQUEST]);
    let ran = agent.world.start(command).wait().says("give it `--sandbox danger-full-access`");
    assert!(agent.has_told_model("bwrap") && !agent.world.exists("made"), "{ran}");
}
