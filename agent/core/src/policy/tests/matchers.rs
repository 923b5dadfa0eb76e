//! What each matcher of a rule means, and that a gate is told to report whatever a rule could hold.

use std::{
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, fs::symlink},
};

use super::{Site, lineage, rule};
use crate::{
    action::{Action, Facts, Kind, Target, Tier},
    policy::{Policy, pattern::Glob},
};

/// A policy of one rule. What it misses is `ask`.
fn only(site: &Site, action: &str, tier: &str, matchers: &str) -> Policy {
    site.user(&format!("extends = []\n{}", rule("it", action, tier, matchers)));
    site.load()
}

#[track_caller]
fn check(action: &str, tier: &str, matchers: &str, hits: &[&str], misses: &[&str]) {
    let site = Site::new();
    let rows = hits.iter().map(|case| format!("{tier}:it {action} {case}\n"));
    let table: String = rows.chain(misses.iter().map(|case| format!("ask:unmatched {action} {case}\n"))).collect();
    site.check(&only(&site, action, tier, matchers), &table);
}

#[test]
fn paths() {
    let check = |path: &str, hits, misses| check("delete", "deny", &format!("path = {path}"), hits, misses);
    check("'*.md'", &["a.md", ".md"], &["doc/a.md", "a.mdx", "/a.md"]);
    check("'**/*.md'", &["a.md", "x/y/a.md"], &["~/a.md"]);
    check("'data/**'", &["data", "data/a/b"], &["database", "x/data/a"]);
    check("'./data/'", &["data", "data/a/b"], &["database"]);
    check("'~/notes/?.{txt,md}'", &["~/notes/a.md"], &["notes/a.md", "~/notes/ab.md"]);
    check("'/etc/[a-c]*'", &["/etc/apt"], &["/etc/dpkg", "/etc/apt/x"]);
    check(r"'a\*'", &["a*"], &["ab"]);
    check("['src/', '!src/gen/', 'src/gen/keep']", &["src/a", "src/gen/keep"], &["src/gen/a", "b"]);
    check("'!src/'", &["b", "/etc/x"], &["src/a"]);
    check("'$UNSET/**'", &[], &["a", "/a"]);
}

#[test]
fn a_name_is_matched_as_bytes() {
    let site = Site::new();
    let policy = only(&site, "delete", "deny", "path = 'keep/*.txt'");
    let tier = |name: &[u8]| {
        let target = Target::Path(site.workspace.join(OsStr::from_bytes(name)));
        policy.decide(&Action { kind: Kind::Delete, target, facts: Facts::empty() }, &lineage("rm")).tier
    };
    assert_eq!((tier(b"keep/\xff\n\x1b.txt"), tier(b"keep/a.txt\n")), (Tier::Deny, Tier::Ask));
}

#[test]
fn a_symlink_in_the_workspace_widens_only_a_rule_that_holds() {
    let site = Site::new();
    symlink(site.write("../private/file", "").parent().unwrap(), site.workspace.join("out")).unwrap();
    site.check(&only(&site, "delete", "deny", "path = 'out/'"), "deny delete ~/private/file");
    site.check(&only(&site, "delete", "allow", "path = 'out/'"), "ask:unmatched delete ~/private/file");
}

#[test]
fn hosts_and_ports() {
    let check = |tier, matchers, hits, misses| check("connect", tier, matchers, hits, misses);
    check("allow", "host = 'API.Example.'", &["api.example:1", "api.example:1 private"], &["xapi.example:1"]);
    check("allow", "host = 'bücher.example'", &["xn--bcher-kva.example:1"], &["bucher.example:1"]);
    check("allow", "host = '*.a.test'", &["x.y.a.test:1"], &["a.test:1", "xa.test:1", "x.a.test.evil:1"]);
    check("allow", "host = ['10.0.0.0/8', '::1']", &["10.9.9.9:1", "[::1]:1"], &["11.0.0.1:1", "a.test:1"]);
    check("allow", "port = [443, '8000-8999']", &["a.test:443", "1.2.3.4:8999"], &["a.test:9000", "/a.sock", "@a"]);
    check("allow", "host = '@agent-*'", &["@agent-1"], &["@bus", "agent-1:1"]);
    check("allow", "path = '/run/a.sock'", &["/run/a.sock"], &["/run/b.sock", "a.test:1"]);

    let nearby = ["x.a.test:1 loopback", "x.a.test:1 private", "x.a.test:1 link-local"];
    check("allow", "host = ['*', '*.a.test']", &[], &nearby);
    check("deny", "host = '*.a.test'", &nearby, &[]);
}

#[test]
fn a_range_is_checked_against_what_a_name_resolves_to() {
    let site = Site::new();
    let policy = only(&site, "connect", "deny", "host = '203.0.113.0/24'");
    let (action, lineage) = site.case("connect a.test:443");
    let tier = |answer: &str| policy.decide_resolved(&action, answer.parse().unwrap(), &lineage).tier;
    assert_eq!(
        [tier("203.0.113.9"), tier("::ffff:203.0.113.9"), tier("192.0.2.1")],
        [Tier::Deny, Tier::Deny, Tier::Ask]
    );
}

#[test]
fn programs_and_arguments() {
    let check = |matchers, hits, misses| check("create", "deny", matchers, hits, misses);
    check("program = 'npm'", &["a by make > npm i"], &["a by npm i > node x"]);
    check("via = 'npm'", &["a by npm i", "a by npm i > sh > node x"], &["a by make > node npm"]);
    check("via = '!make'", &["a by sh > cc"], &["a by make > cc"]);
    check("program = '/usr/bin/*'", &["a by cc"], &["a by /opt/cc"]);
    check("args = 'push --force*'", &["a by git x push y --force-with-lease"], &["a by git --force push", "a by push"]);
    check("args = '^push * $'", &["a by git push x"], &["a by git push", "a by git push -f x", "a by git -v push x"]);
    check(
        "program = 'git ^push'",
        &["a by git push", "a by git -C dir -c a=b --no-pager push origin"],
        &["a by git stash push", "a by git commit -m push", "a by git --git-dir=x log push", "a by hg push"],
    );
}

#[test]
fn arguments_that_were_cut_short_hold_and_never_allow() {
    check("exec", "deny", "args = '^push'", &["a by git -c aaaa..."], &["a by git commit -m aaaa..."]);
    check("exec", "allow", "args = '^status'", &["a by git status"], &["a by git status aaaa..."]);
    check("exec", "deny", "args = '!--dry-run'", &["a by tool --dry-run aaaa..."], &["a by tool --dry-run"]);
}

#[test]
fn facts() {
    let matchers = "when = ['tracked', 'in-git']\nunless = ['bulk', 'own']";
    check("delete", "keep", matchers, &["a tracked in-git workspace"], &["a tracked", "a tracked in-git own"]);
    check("connect", "deny", "after_secret = true", &["a.test:1 after-secret"], &["a.test:1"]);
}

#[test]
fn a_gate_reports_what_a_rule_could_hold_and_not_everything() {
    let site = Site::new();
    site.user(
        &[
            rule("a", "exec", "ask", "program = 'deploy-*'"),
            rule("b", "create", "deny", "path = ['infra/**', '**/*.lock']"),
            rule("c", "read", "ask", "path = '**/*.sqlite'"),
            rule("d", "delete", "ask", "path = 'target/keep/**'"),
        ]
        .concat(),
    );
    let (policy, at) = (site.load(), |path: &str| site.workspace.join(path));
    let watch = policy.watch();
    for (names, hits, misses) in [
        (&watch.exec, ["deploy-prod", "git", "kubectl"], ["cc", "sh", "rm"]),
        (&watch.create, ["infra", "a.lock", ".envrc"], ["main.c", "a.o", "index.js"]),
        (&watch.secrets, ["a.sqlite", ".env", "id_rsa"], ["main.c", "a.py", "index.js"]),
    ] {
        assert_eq!(hits.map(|name| names.matches(name.as_ref())), [true; 3], "{hits:?}");
        assert_eq!(misses.map(|name| names.matches(name.as_ref())), [false; 3], "{misses:?}");
    }
    assert!(policy.is_open(&at("src")) && !policy.is_open(&at("infra/x")) && !policy.is_open(&at(".git/hooks")));
    assert!(policy.guards(&at("x/.envrc")) && !policy.guards(&at("src/main.c")));
    assert!(
        policy.protects(&at("target")) && !site.load_named("default").unwrap().protects(&site.dirs.home.join(".npm"))
    );
}

#[test]
fn a_glob_agrees_with_a_naive_matcher_and_its_coarse_form_covers_it() {
    fn naive(pattern: &[u8], name: &[u8]) -> bool {
        match (pattern, name) {
            ([b'*', rest @ ..], _) => (0..=name.len()).any(|skip| naive(rest, &name[skip..])),
            ([wanted, rest @ ..], [byte, tail @ ..]) => (*wanted == b'?' || wanted == byte) && naive(rest, tail),
            _ => pattern.is_empty() && name.is_empty(),
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = |letters: &str| {
        (0..random.usize(..7))
            .map(|_| random.choice(letters.as_bytes()).map(|byte| char::from(*byte)).unwrap())
            .collect::<String>()
    };
    for _ in 0..20_000 {
        let (pattern, name) = (word("ab*?"), word("ab"));
        let glob: Glob = pattern.parse().unwrap();
        assert_eq!(glob.matches(&name), naive(pattern.as_bytes(), name.as_bytes()), "{pattern} {name}");
        assert!(!glob.matches(&name) || glob.coarse().any(|coarse| coarse.matches(name.as_ref())), "{pattern} {name}");
    }
}
