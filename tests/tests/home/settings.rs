//! The user's settings reach the sandbox, and their tokens do not.

use syshold_tests::{PAUSE, wait_until};

use crate::{WAIT, world};

#[test]
fn what_the_login_files_source_is_readable_unless_it_sets_a_secret() {
    let world = world();
    let script = "bash -lic 'echo $GREETING $FROM_LOOP $NESTED $DEPLOY_TOKEN' 2>/dev/null";
    assert_eq!(world.run(&WAIT, script).ok().stdout, "hello loop nested\n");
    world.sh("echo 'export DEPLOY_TOKEN=made-up' > ~/.secrets; echo '. ~/.secrets' >> ~/.bashrc").ok();
    assert_eq!(world.run(&[], script).says(".secrets").stdout, "hello loop nested\n");
}

#[test]
fn a_token_hides_only_itself() {
    let world = world();
    let script = r#"cat "${NPM_CONFIG_USERCONFIG:-$HOME/.npmrc}" "${GH_CONFIG_DIR:-$HOME/.config/gh}"/hosts.yml; env"#;
    let shown = world.run(&WAIT, script).ok().stdout;
    assert!(shown.contains("fund=false") && shown.contains("user: tester") && !shown.contains("made-up"), "{shown}");
    assert!(world.sh("grep -r made-up ~/.local/state/syshold").stdout.is_empty());
}

#[test]
fn a_token_that_comes_during_the_run_stays_outside() {
    let world = world();
    world.sh("rm ~/.config/gh/hosts.yml").ok();
    let script = format!("{PAUSE}; cat ~/.config/gh/hosts.yml");
    let mut job = world.start_paused(world.sandbox(&["--read", "../.config/gh"], &script));
    world.write("../.config/gh/hosts.yml", "oauth_token: made-up\n");
    job.resume();
    assert!(!job.wait().stdout.contains("made-up"));
}

#[test]
fn settings_that_are_replaced_outside_stay_readable() {
    let world = world();
    world.write("../.claude.json", "old\n");
    let state = r#""${CLAUDE_CONFIG_DIR:-$HOME}/.claude.json""#;
    let script =
        format!("{PAUSE}; until git config --global user.name | grep New && grep new {state}; do sleep 0.1; done");
    let mut job = world.start_paused(world.sandbox(&["--profile", "claude"], &script));
    world.sh("git config --global user.name New; cd; echo new > next; mv next .claude.json").ok();
    job.resume();
    wait_until("the new settings", || !job.is_running());
    assert!(job.wait().ok().stdout.ends_with("New\nnew\n") && world.questions().is_empty());
}

#[test]
fn git_reads_both_of_the_users_files_and_their_relative_includes() {
    let world = world();
    world.write("../.config/git/config", "[a]\nfirst = 1\nboth = first\n");
    world.write("../.gitconfig.work", "[a]\nincluded = 2\n");
    world.sh("git config --global a.both second; git config --global include.path .gitconfig.work").ok();
    let script = "git config a.first; git config a.included; git config a.both";
    assert_eq!(world.run(&WAIT, script).ok().stdout, "1\n2\nsecond\n");
}

#[test]
fn no_directory_is_made_for_a_tool_that_is_not_installed() {
    let world = world();
    world.run(&[], "true").ok();
    assert!(["../.bun", "../.cache/deno", "../.local/pipx"].iter().all(|path| !world.exists(path)));
}
