//! The commands on policies, as a user types them.

use syshold_tests::World;

fn explained(world: &World, args: &[&str]) -> String {
    let stdout = world.syshold(&[&["policy", "explain"], args].concat()).ok().stdout;
    stdout.lines().nth(1).unwrap().to_owned()
}

#[test]
fn check_exits_1_with_the_line_and_the_mend() {
    let world = World::new();
    world.syshold(&["policy", "check", "strict"]).ok();
    world.syshold(&["policy", "check", "gone.toml"]).exits(1).says("gone.toml does not exist");
    world.write(".syshold.toml", "version = 1\n[limits]\nmemroy = '1GiB'\n");
    for args in [&["policy", "check", ".syshold.toml"][..], &["policy", "check"], &["policy", "show"]] {
        world.syshold(args).exits(1).says(".syshold.toml:3:1").says("did you mean `memory`?");
    }
}

#[test]
fn explain_looks_at_the_file_as_a_run_would() {
    let world = World::new();
    world.write("node_modules/a/index.js", "");
    world.write("../private.txt", "");
    for (args, verdict) in [
        (&["delete", "notes.md"][..], "judge, by the rule `delete-only-copy`"),
        (&["delete", "README.md"], "keep, by the rule `delete-in-git`"),
        (&["delete", "README.md", "--when", "bulk"], "judge, by the rule `bulk-delete`"),
        (&["delete", ".git/HEAD"], "ask, by the rule `delete-history`"),
        (&["delete", ".git/HEAD", "--by", "git gc"], "keep, by the rule `git-at-work`"),
        (&["delete", "node_modules/a/index.js"], "routine"),
        (&["read", "../private.txt"], "ask, by the rule `outside`"),
        (&["create", ".vscode/tasks.json"], "ask, by the rule `tool-settings`"),
        (&["connect", "PyPI.org.:443", "--by", "pip install x"], "allow, by the rule `python-registry`"),
        (&["listen", "0.0.0.0:80"], "ask, by the rule `listen`"),
        (&["exec", "--", "git", "push", "--force"], "ask, by the rule `git-push`"),
        (&["overwrite", "README.md", "--policy", "read-only"], "deny, by the rule `read-only`"),
    ] {
        let line = explained(&world, args);
        assert!(line.starts_with(verdict), "{args:?}: {line}");
    }
    world.syshold(&["policy", "explain", "delete", "a", "--when", "in_git"]).exits(2).says("did you mean `in-git`?");
}

#[test]
fn trust_lets_the_workspace_loosen_until_it_is_revoked() {
    let world = World::new();
    world.write(".syshold.toml", "version = 1\n[[rule]]\nid = 'mine'\naction = 'delete'\ntier = 'keep'\n");
    let is_loosened = || explained(&world, &["delete", "notes.md"]).contains("`mine`");
    world.syshold(&["policy", "check"]).ok().says("is not trusted");
    assert!(!is_loosened());
    world.syshold(&["policy", "trust"]).ok();
    assert!(is_loosened() && world.syshold(&["policy", "show"]).ok().stdout.contains("\nid = \"mine\"\n"));
    world.syshold(&["policy", "trust", "--revoke"]).ok();
    assert!(!is_loosened());
}

#[test]
fn init_writes_a_valid_policy_and_never_overwrites_one() {
    let world = World::new();
    world.write("Cargo.toml", "");
    world.syshold(&["init"]).ok();
    assert!(world.read(".syshold.toml").contains("(Rust)"));
    assert_eq!(world.syshold(&["policy", "check"]).ok().stderr, "");
    world.write(".syshold.toml", "mine");
    world.syshold(&["init"]).exits(1).says("exists already");
    assert_eq!(world.read(".syshold.toml"), "mine");
}
