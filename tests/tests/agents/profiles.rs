//! What a profile opens and what it guards, with a shell script in the agent's place.

use syshold_tests::{Ran, World};

use crate::questions;

/// Runs a script that is called as an agent is.
fn impersonate(world: &World, name: &str, flags: &[&str], script: &str) -> Ran {
    world.write(name, format!("#!/bin/bash\n{script}\n"));
    world.sh(&format!("chmod +x {name}")).ok();
    let mut command = world.launcher(flags);
    command.arg(format!("./{name}"));
    world.start(command).wait()
}

#[test]
fn an_unknown_profile_lists_the_known_ones_and_runs_nothing() {
    let world = World::new();
    let ran = world.run(&["--profile", "cluade"], ": > ran").exits(125);
    ran.says("did you mean `claude`?").says("claude, codex, gemini, opencode, aider, mini-swe-agent, autogpt");
    assert!(!world.exists("ran"));
}

#[test]
fn a_known_command_picks_its_profile_and_says_so() {
    let mut world = World::new();
    world.export("OPENAI_API_KEY", "mine");
    world.export("GITHUB_TOKEN", "not-its");
    let script = "echo $OPENAI_API_KEY $GITHUB_TOKEN; echo > ~/.codex/history";
    let ran = impersonate(&world, "codex", &[], script).ok().says("profile codex").says("--sandbox danger-full-access");
    assert_eq!(ran.stdout, "mine\n");
    assert_eq!(impersonate(&world, "codex", &["--profile", "none"], script).exits(1).stdout, "\n");
}

#[test]
fn the_api_host_is_open_to_the_agent_and_not_to_its_commands() {
    let world = World::new();
    impersonate(&world, "claude", &[], "curl -s api.anthropic.com:443; true").ok();
    assert_eq!(world.seen(), "");
    impersonate(&world, "claude", &[], "exec 3<> /dev/tcp/api.anthropic.com/443").ok();
    assert!(world.seen().contains("tcp 443"));
}

#[test]
fn the_agent_cannot_change_what_it_will_obey_outside() {
    for (name, file) in [
        ("claude", ".claude/settings.json"),
        ("claude", ".claude/plugins/new/hooks.json"),
        ("codex", ".codex/hooks.json"),
        ("gemini", ".gemini/extensions/new/extension.json"),
        ("opencode", ".config/opencode/plugins/new.js"),
    ] {
        let world = World::new();
        let (path, script) = (world.home().join(file), format!("mkdir -p $(dirname ~/{file}); echo > ~/{file}"));
        impersonate(&world, name, &[], &script).exits(1).says(&format!("rule {name}-settings"));
        assert!(!world.exists(&path));
        impersonate(&world, name, &["--mode", "unsupervised"], &script).ok();
        assert!(world.exists(&path));
    }
}

#[test]
fn claude_may_make_its_plugin_directory_but_not_move_a_full_one_there() {
    let world = World::new();
    let perl = |code: &str| {
        // `perl` under the agent's name makes the calls itself, where a script would start `mkdir`.
        world.sh("cp /usr/bin/perl claude").ok();
        let mut command = world.launcher(&[]);
        command.args(["./claude", "-e", &format!("chdir qq($ENV{{HOME}}/.claude); {code} or exit 1")]);
        world.start(command).wait()
    };
    perl("mkdir 'plugins'").ok();
    assert_eq!(questions(&world), [""; 0]);
    perl("mkdir 'new'; open my $file, '>', 'new/hooks.json'; rename 'new', 'plugins/new'")
        .exits(1)
        .says("claude-settings");
    perl("symlink '/tmp', 'plugins/new'").exits(1).says("claude-settings");
    assert!(!world.exists("../.claude/plugins/new"));
}
