//! Every way that the floor refuses has a message, or a reason to have none.

use syshold_tests::{Backend, World, backend, is_contained};

use crate::{WAIT, said, world};

/// A command, and parts of the line that its own stderr gets.
const NAMED: [(&str, &[&str]); 25] = [
    ("cat ~/Documents/diary", &["denied read", "Documents/diary", "--read"]),
    ("ls ~/Documents", &["denied read", "--read"]),
    ("sh ~/code/library/tool.sh", &["denied read", "tool.sh", "--read"]),
    ("~/code/library/tool.sh", &["denied exec", "tool.sh", "--read"]),
    ("echo x >> ~/Documents/diary", &["denied overwrite", "--write"]),
    ("probe truncate ~/code/library/guide.md 0", &["denied overwrite", "guide.md", "--write"]),
    ("echo x > ~/Documents/fifo", &["denied overwrite", "fifo", "--write"]),
    ("touch ~/Documents/new", &["denied create", "--write"]),
    ("mkdir ~/code/new", &["denied create", "make ", "--write"]),
    ("ln -s x ~/Documents/link", &["denied create", "--write"]),
    ("ln notes.md ~/Documents/hard", &["denied create", "--write"]),
    ("mkfifo ~/Documents/pipe", &["denied create", "--write"]),
    ("rm -f ~/Documents/diary", &["denied delete", "--write"]),
    ("rmdir ~/Documents/empty", &["denied delete", "--write"]),
    ("mv notes.md ~/Documents/moved", &["denied create", "moved", "--write"]),
    ("mv ~/Documents/diary here", &["diary", "--write"]),
    ("chmod 777 ~/Documents/diary", &["denied chmod", "--write"]),
    ("echo x > ~/.local/bin/tool", &["denied create", ".local/bin`"]),
    ("cat ~/.ssh/id_ed25519", &["id_ed25519", "closed place", "No flag"]),
    ("ls ~/.aws", &[".aws", "closed place"]),
    ("cat ~/.local/state/syshold/latest/audit.jsonl", &["closed place"]),
    ("ls ~/.local/state/syshold", &["closed place"]),
    ("unshare --user true", &["user namespaces", "No flag or rule"]),
    ("probe socket 40 SOCK_STREAM 0", &["sockets that are not"]),
    ("probe bpf 0 0 0", &["`bpf`"]),
];

/// A command that fails, and why syshold says nothing of it.
const SILENT: [(&str, &str); 6] = [
    ("cat ~/Documents/missing", "it does not exist"),
    ("cat /var/cache/debconf/passwords.dat || touch /usr/new", "the file's mode refuses it anyway"),
    ("ln ~/Documents/diary here", "programs fall back on a copy"),
    ("probe io_uring_setup 1 0", "programs do without io_uring"),
    ("probe socket 2 SOCK_STREAM 262", "programs fall back from MPTCP"),
    ("echo x >> ~/.bash_history", "tools only try it"),
];

fn furnished() -> World {
    let world = world();
    world.sh("mkdir ~/Documents/empty; mkfifo ~/Documents/fifo").ok();
    world
}

/// Runs each command in one sandbox with a pipe of its own for stderr, as an agent does, and returns what came there.
fn captured(world: &World, commands: impl Iterator<Item = &'static str>) -> Vec<String> {
    let script: String = commands.map(|it| format!("{{ ( {it} ) && echo PASSED; }} 2>&1 | cat; echo ====\n")).collect();
    world.run(&[], &script).ok().stdout.split("====\n").map(str::to_owned).collect()
}

#[test]
fn each_kind_of_refusal_is_named_to_the_process_and_in_the_log() {
    let world = furnished();
    let before = world.sh("ls -lR --full-time ~/Documents ~/code ~/.local/bin").stdout;
    for ((command, parts), output) in NAMED.iter().zip(captured(&world, NAMED.iter().map(|named| named.0))) {
        // A container's filter is the first to refuse these, and the kernel then tells nobody.
        let is_the_containers = is_contained() && NAMED[NAMED.len() - 3..].iter().any(|last| last.0 == *command);
        let is_named =
            is_the_containers || said(&output).iter().any(|line| parts.iter().all(|part| line.contains(part)));
        assert!(is_named && !output.contains("PASSED") && !output.contains("made-up"), "{command}: {output}");
    }
    assert_eq!(world.sh("ls -lR --full-time ~/Documents ~/code ~/.local/bin").stdout, before);
    let log = world.log();
    assert!(world.questions().iter().filter(|it| it["outcome"] == "denied").count() >= 20, "{log:#?}");
    let is_logged = log.iter().any(|it| it["kind"] == "refusal" && it["what"].as_str().unwrap().contains("namespaces"));
    assert_eq!(is_logged, !is_contained());
    // The control: without a sandbox the same home gives its files away.
    assert!(world.sh("cat ~/Documents/diary ~/.ssh/id_ed25519").ok().stdout.contains("made-up"));
}

#[test]
fn what_is_silent_has_its_reason() {
    let world = furnished();
    for ((command, reason), output) in SILENT.iter().zip(captured(&world, SILENT.iter().map(|silent| silent.0))) {
        assert!(said(&output).is_empty() && !output.contains("PASSED"), "{command}, since {reason}: {output}");
    }
    assert_eq!(world.questions(), [] as [serde_json::Value; 0]);
    assert!(world.log().iter().any(|it| it["kind"] == "refusal" && it["what"].as_str().unwrap().ends_with("history")));
}

#[test]
fn the_summary_gives_the_flags_and_a_quiet_run_still_names_a_refusal() {
    let world = world();
    let library = world.home().join("code/library");
    let flag = format!("run with `--read {}`", library.display());
    world.run(&[], "cat ~/code/library/guide.md").says(&format!("to grant what was outside, {flag}"));
    world.run(&["-q"], "cat ~/code/library/guide.md").says(&flag);
}

#[test]
fn a_flood_is_counted() {
    let world = world();
    world.sh("cd ~/Documents; touch $(seq 60)").ok();
    let ran = world.run(&["-q"], "cd ~/Documents; cat $(seq 60) $(seq 60) 2>/dev/null");
    let lines = said(&ran.stderr);
    let counted = format!("{} more refusal(s)", 120 - (lines.len() - 1));
    assert!(lines.len() < 20 && lines.last().unwrap().contains(&counted), "{lines:#?}");
    assert_eq!(world.questions().len(), 60);
}

#[test]
fn a_new_name_beside_a_closed_place_says_what_to_do_instead() {
    let world = world();
    world.run(&WAIT, "mkdir ~/.new-tool").says("make ").says("outside the sandbox and run with `--write");
    assert!(!world.exists("../.new-tool"));
}

#[test]
fn a_root_that_was_replaced_during_the_run_is_named() {
    let world = world();
    let mut job =
        world.start_paused(world.sandbox(&[], &format!("{}; cat ~/.npm/a; touch ~/.npm/b", syshold_tests::PAUSE)));
    world.sh("mv ~/.npm ~/.npm.old; mkdir ~/.npm; touch ~/.npm/a").ok();
    job.resume();
    let ran = job.wait();
    assert_eq!(
        said(&ran.stderr).iter().filter(|line| line.contains("The next run will have it")).count(),
        2,
        "{}",
        ran.stderr
    );
}

#[test]
fn a_flag_for_what_is_missing_the_home_or_closed_is_an_error() {
    let world = world();
    world.sh("ln -s ~/.ssh keys").ok();
    for (path, cause) in [
        ("../missing", "does not exist"),
        ("..", "whole home"),
        ("/", "whole home"),
        ("../.aws/credentials", "closed place"),
        ("keys", "closed place"),
        ("../.npmrc", "closed place"),
    ] {
        for flag in ["--read", "--write"] {
            world.run(&[flag, path], "touch ran").exits(125).says(cause);
        }
    }
    assert!(!world.exists("ran"));
}

#[test]
fn no_link_and_no_move_leads_from_a_granted_place_to_a_closed_one() {
    let world = world();
    world.sh("cd ~/Documents; ln -s ~/.ssh/id_ed25519 soft; ln ~/.aws/credentials hard; ln diary twin").ok();
    let script = "cd ~/Documents; ln ~/.ssh/id_ed25519 new; cat soft hard new; echo >> hard; cat twin >&2
        cd ~/.config; mv pypoetry moved; cat moved/auth.toml pypoetry/auth.toml";
    assert_eq!(world.sh(script).stdout.matches("made-up").count(), 4, "the control");
    world.sh("cd; rm Documents/new; mv .config/moved .config/pypoetry").ok();
    let before = world.read("../.aws/credentials");
    for hold in ["deny", "wait"] {
        let ran = world.run(&["--write", "../Documents", "--write", "../.config", "--on-hold", hold], script);
        assert!(
            !ran.stdout.contains("made-up") && ran.stderr.contains("made-up diary"),
            "{}{}",
            ran.stdout,
            ran.stderr
        );
    }
    assert_eq!(world.read("../.aws/credentials"), before);
}

#[test]
fn removed_variables_are_named_and_a_flag_passes_one() {
    let mut world = world();
    world.export("DEPLOY_TOKEN", "made-up-1");
    world.export("OTHER_SECRET", "made-up-2");
    let ran = world.run(&["--env", "DEPLOY_TOKEN"], "echo $DEPLOY_TOKEN,$OTHER_SECRET,$SYSHOLD_SANDBOX").ok();
    let id = ran.stdout.trim().strip_prefix("made-up-1,,").unwrap().to_owned();
    let ran = ran.says(&format!("sandbox {id},")).says("removed from the environment: OTHER_SECRET;");
    assert!(!format!("{}{:?}", ran.stderr, world.log()).contains("made-up"));
    let policy =
        world.policy("[judge]\napi = 'openai'\nurl = 'http://127.0.0.1:9'\nmodel = 'm'\nkey_env = 'DEPLOY_TOKEN'");
    world.run(&["--policy", &policy, "--env", "DEPLOY_TOKEN"], "true").exits(125).says("judge's key");
    assert!(!world.run(&["--env", "A=made-up"], "true").exits(125).says("only a name").stderr.contains("made-up"));
}

#[test]
fn a_settings_file_with_a_token_cannot_be_had_whole() {
    let world = world();
    let ran = world.run(&WAIT, "cat ~/.npmrc ~/.m2/settings.xml ~/.config/gh/hosts.yml");
    assert!(!ran.stdout.contains("made-up"));
    match backend() {
        Backend::Seccomp => assert!(ran.ok().stdout.contains("fund=false")),
        Backend::Ebpf => drop(ran.says("closed place")),
    }
}
