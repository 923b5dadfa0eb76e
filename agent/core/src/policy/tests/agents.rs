//! Profiles, memory, and the policy that `syshold init` writes.

use std::ffi::OsString;

use super::{Site, rule};
use crate::policy::{Policy, Sources, builtin, choose_profile, starter};

fn with_profile(site: &Site, name: &str) -> Policy {
    site.load_from(&Sources { profile: Some(name.into()), ..Sources::default() }).unwrap()
}

#[test]
fn a_known_command_has_a_profile_and_an_unknown_profile_lists_them() {
    let picked =
        ["claude", "/opt/bin/codex", "mini", "./autogpt.sh", "make"].map(|name| choose_profile(None, name.as_ref()));
    assert_eq!(
        picked.each_ref().map(Option::as_deref),
        [Some("claude"), Some("codex"), Some("mini-swe-agent"), Some("autogpt"), None]
    );
    let error = Site::new().load_from(&Sources { profile: Some("cluade".into()), ..Sources::default() }).unwrap_err();
    assert_eq!(
        error.to_string(),
        "no profile is called `cluade` (did you mean `claude`?); \
         there are claude, codex, gemini, opencode, aider, mini-swe-agent, autogpt, default, strict, read-only, none"
    );
}

#[test]
fn each_agent_reaches_its_providers_and_its_services() {
    let site = Site::new();
    for (name, hosts) in [
        ("claude", "mcp-proxy.anthropic.com us-east5-aiplatform.googleapis.com"),
        ("codex", "api.github.com registry.npmjs.org"),
        ("gemini", "europe-west4-aiplatform.googleapis.com registry.npmjs.org"),
        ("opencode", "opencode.ai api.githubcopilot.com"),
    ] {
        let rows =
            |host| format!("allow connect {host}:443 by {name}\njudge connect {host}:443 by {name} > sh > curl\n");
        site.check(&with_profile(&site, name), &hosts.split(' ').map(rows).collect::<String>());
    }
    site.check(&with_profile(&site, "claude"), "keep create ~/.claude/plugins/store/a/data.json by claude");
}

#[test]
fn codex_gets_no_daemon_once_and_another_command_gets_nothing() {
    let policy = with_profile(&Site::new(), "codex");
    for (given, started) in
        [("codex exec go", "codex --no-daemon exec go"), ("codex --no-daemon", "codex --no-daemon"), ("make", "make")]
    {
        let mut command = given.split(' ').map(OsString::from).collect();
        policy.add_agent_arguments(Some("codex"), &mut command);
        assert_eq!(command.join(" ".as_ref()), started);
    }
}

#[test]
fn each_agent_gets_its_key_and_its_host_but_not_its_settings() {
    let site = Site::new();
    let agents = [
        ("claude", "ANTHROPIC_API_KEY", "api.anthropic.com", "~/.claude/settings.json"),
        ("codex", "OPENAI_API_KEY", "api.openai.com", "~/.codex/hooks.json"),
        ("gemini", "GEMINI_API_KEY", "generativelanguage.googleapis.com", "~/.gemini/settings.json"),
        ("opencode", "ANTHROPIC_API_KEY", "api.anthropic.com", "~/.config/opencode/opencode.json"),
        ("aider", "OPENAI_API_KEY", "api.openai.com", ".aider.conf.yml"),
        ("mini-swe-agent", "OPENAI_API_KEY", "api.openai.com", "~/.config/mini-swe-agent/.env"),
        ("autogpt", "OPENAI_API_KEY", "api.openai.com", ".env"),
    ];
    assert!(builtin::profiles().eq(agents.map(|agent| agent.0)));
    for (name, key, host, settings) in agents {
        let policy = with_profile(&site, name);
        let table = format!(
            "allow connect {host}:443 by {name}
             judge connect {host}:443 by {name} > sh > curl
             judge connect other.example:443 by {name}
             ask   overwrite {settings} by {name}
             ask   delete {settings} by {name}"
        );
        site.check(&policy, &table);
        let passed = policy.environment([key, "GITHUB_TOKEN"].map(|name| (name.into(), "x".into())));
        assert!(passed[0].0 == key && passed.iter().all(|(name, _)| name != "GITHUB_TOKEN"), "{name}");
        // Past a gate's limits a list becomes every name, and each new file would go to the supervisor.
        assert!(!policy.watch().create.matches("main.c".as_ref()) && policy.is_open(&site.workspace), "{name}");
    }
}

#[test]
fn a_profile_lies_over_the_built_in_policies_and_under_the_users() {
    let site = Site::new();
    site.user(&format!("extends = ['strict']\n{}", rule("mine", "connect", "deny", "host = 'claude.ai'")));
    site.check(
        &with_profile(&site, "claude"),
        "allow connect api.anthropic.com:443 by claude \n deny:mine connect claude.ai:443 by claude",
    );
    site.check(&with_profile(&site, "none"), "ask connect api.anthropic.com:443 by claude");
}

#[test]
fn the_users_own_variables_name_an_endpoint_and_beat_a_default() {
    let mut site = Site::new();
    site.variables.insert("ANTHROPIC_BASE_URL".into(), "http://127.0.0.1:4000/v1".into());
    let policy = with_profile(&site, "claude");
    site.check(
        &policy,
        "allow connect 127.0.0.1:4000 loopback by claude
         judge connect 127.0.0.1:4001 loopback by claude
         judge connect 127.0.0.1:4000 loopback by claude > npm install",
    );
    let quiet = |value: &str| (OsString::from("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"), OsString::from(value));
    assert!(policy.environment([]).contains(&quiet("1")));
    assert!(!policy.environment([quiet("")]).contains(&quiet("1")));
}

#[test]
fn read_only_memory_is_denied_to_the_agent_itself() {
    let site = Site::new();
    let cases = ["overwrite CLAUDE.md by claude", "delete ~/.claude/projects/p/memory/a.md by claude"];
    site.check(&with_profile(&site, "claude"), &cases.map(|case| format!("keep {case}\n")).concat());
    site.user("memory = 'read-only'");
    let policy = with_profile(&site, "claude");
    site.check(&policy, &cases.map(|case| format!("deny:memory-read-only {case}\n")).concat());
    site.check(&policy, "keep overwrite ~/.claude/projects/p/session.jsonl by claude");
}

#[test]
fn the_starter_policy_fits_the_project_and_needs_no_trust() {
    let site = Site::new();
    for file in ["package.json", "Makefile", ".github/workflows/ci.yml"] {
        site.write(file, "");
    }
    let text = starter(&site.workspace, |directory| directory.ends_with("dist"));
    assert!(text.contains("(Node.js, make)") && !text.contains("migrations") && text.lines().count() < 35, "{text}");
    site.write(".syshold.toml", &text);
    let policy = site.load();
    assert_eq!(policy.warnings(), [""; 0]);
    site.check(
        &policy,
        "ask:ci overwrite .github/workflows/ci.yml by sed \n keep overwrite .github/workflows/ci.yml by git checkout x",
    );

    let is_example = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let opened: Vec<&str> =
        text.lines().map(|line| line.strip_prefix("# ").filter(is_example).unwrap_or(line)).collect();
    let policy = site.load_named(site.write("opened.toml", opened.join("\n"))).unwrap();
    site.check(&policy, "allow:test-database connect 127.0.0.1:5432 loopback");
    assert!(policy.is_disposable(&site.workspace.join("dist/a")).is_some());
    assert!(policy.is_disposable(&site.workspace.join("src/dist/a")).is_none());
}
