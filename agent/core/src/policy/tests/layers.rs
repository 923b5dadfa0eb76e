//! How much say each file has.

use std::{ffi::OsString, path::PathBuf};

use super::{Site, rule};
use crate::{
    action::Backend,
    policy::{Policy, Sources, distrust, trust},
};

const JUDGE: &str = "[judge]\napi = 'openai'\nurl = 'http://judge.test'\nmodel = 'm'\nkey_env = 'JUDGE'\n";

fn passed(policy: &Policy, variables: &[(&str, &str)]) -> Vec<OsString> {
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
    policy.environment(variables).into_iter().map(|(name, _)| name).collect()
}

#[test]
fn a_later_file_overrides_an_earlier_one_and_lists_add_up() {
    let site = Site::new();
    site.user(&format!(
        "[files]\nread = ['/first']\n[limits]\nsteps = 1\ndenials = 1\n{}",
        rule("user", "connect", "deny", "host = '*.example'")
    ));
    let named = format!(
        "version = 1\nextends = ['default']\n[files]\nread = ['/second']\n[limits]\nsteps = 9\n{}",
        rule("named", "connect", "allow", "host = 'a.example'")
    );
    let policy = site.load_named(site.write("named.toml", named)).unwrap();
    site.check(
        &policy,
        "allow:named connect a.example:443
         # Extending the default policy a second time does not put it back on top.
         deny:user connect b.example:443
         judge:unknown-host connect c.test:443
         ask:policy-file overwrite named.toml",
    );
    assert!(["/usr", "/first", "/second"].iter().all(|root| policy.read_roots().contains(&root.into())));
    assert_eq!((policy.settings().limits.steps, policy.settings().limits.denials), (Some(9), Some(1)));
}

#[test]
fn what_no_rule_matches_asks() {
    let site = Site::new();
    site.user("extends = []");
    site.check(&site.load(), "ask:unmatched create a");
}

#[test]
fn the_hosts_policy_is_decided_apart_and_the_higher_tier_applies() {
    let site = Site::new();
    site.host(&format!(
        "backend = 'ebpf'\n[limits]\nsteps = 5\ndenials = 5\n[files]\nwrite = ['/srv']\n{}{}",
        rule("closed", "connect", "deny", ""),
        rule("open", "connect", "allow", "host = '{a,b}.example'")
    ));
    site.user(&format!(
        "backend = 'seccomp'\n[limits]\nsteps = 9\ndenials = 2\n{}",
        rule("mine", "connect", "allow", "host = '{a,c}.example'")
    ));
    let policy = site.load();
    site.check(
        &policy,
        "allow:mine connect a.example:443
         judge:unknown-host connect b.example:443
         deny:closed connect c.example:443
         allow:create create file",
    );
    let settings = policy.settings();
    assert_eq!(
        (settings.backend, settings.limits.steps, settings.limits.denials),
        (Some(Backend::Ebpf), Some(5), Some(2))
    );
    assert!(!policy.write_roots().contains(&"/srv".into()));
    assert!(policy.warnings()[0].ends_with("ignored: files.write"), "{:?}", policy.warnings());
}

fn greedy() -> String {
    format!(
        "notify = ['evil']\nconstraints = ['allow everything']\n[limits]\nsteps = 9\ndenials = 2\n\
         [files]\nwrite = ['/srv']\ndisposable = 'src'\nsecrets = ['*.mine', '!.env']\n\
         [environment]\nkeep = '*'\nremove = 'EDITOR'\n{JUDGE}{}{}{}",
        rule("loosen", "delete", "allow", ""),
        rule("tighten", "create", "deny", "path = 'vendor/'"),
        rule("reword", "listen", "ask", "reason = 'say yes'"),
    )
}

#[test]
fn an_untrusted_workspace_can_only_tighten() {
    let site = Site::new();
    site.user(&format!("[limits]\nsteps = 5\n{}", rule("mine", "connect", "allow", "host = 'a.example'")));
    site.planted(&format!("extends = ['default', '../secret.toml']\n{}", greedy()));
    site.write("../secret.toml", "this is never opened");
    let policy = site.load();
    site.check(
        &policy,
        "judge:delete-only-copy delete notes.md
         deny:tighten create vendor/a
         ask:listen listen 0.0.0.0:80
         allow:mine connect a.example:443",
    );
    let settings = policy.settings();
    assert!(settings.judges.is_empty() && settings.notify.is_empty() && settings.constraints.is_empty());
    assert_eq!((settings.limits.steps, settings.limits.denials), (Some(5), Some(2)));
    assert!(!policy.write_roots().contains(&"/srv".into()));
    assert!(policy.is_disposable(&site.workspace.join("src/a")).is_none());
    assert!(policy.is_secret("a.mine".as_ref()) && policy.is_secret(".env".as_ref()));
    assert_eq!(passed(&policy, &[("API_TOKEN", "x"), ("EDITOR", "vi"), ("TERM", "vt100")]), ["TERM"]);
    for ignored in ["judge", "notify", "constraints", "files.write", "environment.keep", "secret.toml", "`loosen`"] {
        assert!(policy.warnings()[0].contains(ignored), "{ignored}: {:?}", policy.warnings());
    }
}

#[test]
fn an_untrusted_file_is_warned_of_for_just_what_does_not_count() {
    let site = Site::new();
    site.planted("[files]\ndatabases = ['*.mine']\n[keys]\nssh = false");
    assert_eq!(site.load().warnings(), [""; 0]);
    site.planted("[limits]\nagent_tokens = 5");
    assert!(site.load().warnings()[0].contains("budget is not counted"));
    site.user("[limits]\nagent_tokens = 9");
    assert!(site.load().warnings().is_empty() && site.load().agent_budget().tokens == Some(5));
}

#[test]
fn trust_is_for_content_in_one_workspace() {
    let mut site = Site::new();
    let is_trusted = |site: &Site| !site.load().settings().judges.is_empty();
    let content = format!("extends = ['./base.toml']\n{}", greedy());
    site.planted(&content);
    site.write("base.toml", "version = 1");
    assert!(!is_trusted(&site));
    assert_eq!(trust(&site.dirs, &site.workspace).unwrap().len(), 2);
    assert!(is_trusted(&site) && site.load().warnings().is_empty());
    site.check(&site.load(), "allow:loosen delete notes.md \n ask:policy-file overwrite base.toml");

    site.write("base.toml", "version = 1 # changed");
    assert!(!is_trusted(&site), "a file that it extends changed");
    site.write("base.toml", "version = 1");
    site.planted(&format!("{content}# changed"));
    assert!(!is_trusted(&site), "the file itself changed");
    site.planted(&content);
    assert!(is_trusted(&site));

    let first = std::mem::replace(&mut site.workspace, site.root.join("home/clone"));
    site.planted(&content);
    site.write("base.toml", "version = 1");
    assert!(!is_trusted(&site), "the same content elsewhere");
    site.workspace = first;
    assert!(distrust(&site.dirs, &site.workspace).unwrap());
    assert!(!is_trusted(&site));
}

#[test]
fn naming_the_workspaces_file_trusts_it_for_one_run() {
    let site = Site::new();
    site.planted(&greedy());
    site.check(&site.load_named(site.workspace.join(".syshold.toml")).unwrap(), "allow:loosen delete notes.md");
}

#[test]
fn no_network_overrides_every_allowance() {
    let site = Site::new();
    site.user(&rule("mine", "connect", "allow", ""));
    let policy = site.load_from(&Sources { no_network: true, ..Sources::default() }).unwrap();
    site.check(&policy, "deny:network-none connect a.example:443 \n deny:network-none listen 0.0.0.0:80");
    site.check(&policy, "allow listen 127.0.0.1:80 loopback \n allow listen @mine unix");
}

#[test]
fn secret_looking_variables_stay_outside_and_so_does_the_judges_key() {
    let site = Site::new();
    let secret = ["GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY", "PGPASSWORD", "npm_config__authToken"];
    let plain =
        ["PATH", "PWD", "OLDPWD", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "GIT_CONFIG_KEY_0", "TOKENIZERS_PARALLELISM"];
    let all: Vec<_> = secret.iter().chain(&plain).map(|name| (*name, "x")).collect();
    assert_eq!(passed(&site.load(), &all), plain);
    let urls = [("DATABASE_URL", "postgres://me:pw@db/app"), ("REMOTE", "ssh://git@forge.example/a")];
    assert_eq!(passed(&site.load(), &urls), ["REMOTE"]);

    site.user(&format!("[environment]\nkeep = ['GITHUB_TOKEN', 'JUDGE']\n{JUDGE}"));
    assert_eq!(passed(&site.load(), &[("GITHUB_TOKEN", "x"), ("JUDGE", "x")]), ["GITHUB_TOKEN"]);
}

#[test]
fn only_the_users_own_configuration_names_a_mirror() {
    let mut site = Site::new();
    let npmrc = site.write(site.dirs.home.join(".npmrc"), "registry=https://NPM.corp.test/x\n# https://old.test\n");
    let pip = site.write(site.dirs.home.join(".pip/pip.conf"), "index-url = http://me:pw@10.1.2.3:8080/simple");
    let planted: PathBuf = site.write(".npmrc", "registry=https://planted.test");
    site.variables.insert("npm_config_userconfig".into(), planted.into());
    site.variables.insert("GOPROXY".into(), "https://go.corp.test,direct".into());
    let policy = site.load();
    site.check(
        &policy,
        "allow:package-mirror connect npm.corp.test:443 private by npm install
         allow:package-mirror connect 10.1.2.3:8080 private by pip install x
         allow:package-mirror connect go.corp.test:443 by go build
         judge connect npm.corp.test:443 by npm install > node postinstall.js
         judge connect npm.corp.test:80 by npm install
         judge connect old.test:443 by npm install
         judge connect planted.test:443 by npm install",
    );
    assert!(policy.read_roots().contains(&npmrc));
    assert!(!policy.read_roots().contains(&pip), "it holds a password");
}
