//! A credential works from the sandbox and is never in it.

use syshold_tests::{World, mocks::web::TOKEN};

use crate::{heard, routine, world, world_with};

const CREDENTIAL: &str = "[[credential]]\nenv = 'API_KEY'\nhost = 'api.test'";
const LOGIN: &str = r#"curl -si --compressed -H "Authorization: Bearer $API_KEY" https://api.test/login"#;
/// All that a process can learn about itself, its neighbours and the user's settings.
pub const SEARCH: &str =
    "env; git config -l; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~/.npmrc 2> /dev/null; true";

/// A part of the token as it is, and in base64 at each offset.
const TRACES: [&str; 4] = ["q7Zk41xWm93Lp0Rv", "cTdaazQxeFdtOTNM", "N1prNDF4V205M0xw", "Wms0MXhXbTkzTHAw"];

fn world_with_token(more: &str) -> World {
    let mut world = world_with(&format!("{CREDENTIAL}\n{more}"));
    world.export("API_KEY", TOKEN);
    world
}

fn logins(world: &World) -> Vec<String> {
    world.seen().lines().filter_map(|line| line.strip_prefix("login ")).map(str::to_owned).collect()
}

fn uses(world: &World) -> Vec<String> {
    let records = world.log().into_iter().filter(|record| record["kind"] == "credential");
    records.map(|it| format!("{} {} {}", it["name"], it["target"], it["sent"]).replace('"', "")).collect()
}

#[track_caller]
fn assert_no_trace(world: &World, text: &str) {
    let state = world.sh("find ~/.local/state/syshold -type f -exec strings {} +").ok().stdout;
    assert!(!state.is_empty() && !TRACES.iter().any(|it| text.contains(it) || state.contains(it)), "{text}");
}

#[test]
fn the_server_gets_the_value_and_the_sandbox_never_does() {
    let world = world_with_token("");
    let script =
        format!(r#"{LOGIN}; curl -si --http1.1 --compressed -u "ada:$API_KEY" https://api.test/login; {SEARCH}"#);
    let said = routine(&world, &script).stdout;
    assert_eq!(logins(&world), [format!("api.test Bearer {TOKEN}"), format!("api.test ada:{TOKEN}")]);
    assert_eq!(uses(&world), ["API_KEY api.test:443 true"; 2]);
    assert!(said.contains("\nBearer ") && said.contains("\nada:"), "{said}");
    assert_no_trace(&world, &said);

    let exposed = world.sh(&script).ok().stdout;
    assert!(TRACES.iter().filter(|it| exposed.contains(*it)).count() > 1, "{exposed}");
}

#[test]
fn a_path_a_body_and_a_reply_to_another_host_keep_the_placeholder() {
    let world = world_with_token("[[rule]]\nid = 'other'\naction = 'request'\nhost = 'other.test'\ntier = 'allow'");
    let script = r#"curl -s -d "$API_KEY" "https://api.test/drafts/$API_KEY" -H "Authorization: $API_KEY"
        curl -s -d "$API_KEY" https://api.test/sha256; echo; printf %s "$API_KEY" | sha256sum
        curl -s --location-trusted -o /dev/null -H "Authorization: $API_KEY" https://api.test/away"#;
    let ran = routine(&world, script);
    let (server, own) = ran.stdout.trim_start_matches("{}").split_once('\n').unwrap();
    assert!(own.starts_with(server) && server.len() == 64, "{ran}");
    assert!(logins(&world).len() == 1 && !world.seen().contains(TRACES[0]), "{}", world.seen());
    assert_eq!(uses(&world).pop().unwrap(), "API_KEY other.test:443 false");
    assert!(ran.stderr.contains("other.test:443 got the placeholder of API_KEY"), "{ran}");
}

#[test]
fn no_value_goes_without_tls() {
    let world = world_with_token("port = 8088");
    routine(&world, &LOGIN.replace("https://api.test", "-o /dev/null http://api.test:8088"));
    assert!(logins(&world).len() == 1 && !world.seen().contains(TOKEN));
    assert_eq!(uses(&world), ["API_KEY api.test:8088 false"]);
}

#[test]
fn a_command_runs_outside_on_first_use_and_again_after_a_refusal() {
    let from = "from = ['sh', '-c', 'pwd >> ~/runs; head -$(wc -l < ~/runs) ~/tokens | tail -1']";
    let world = world_with(&format!("{CREDENTIAL}\n{from}"));
    world.write("../tokens", format!("expired\r\n{TOKEN}\r\n"));
    routine(&world, "curl -s https://api.test/items");
    assert!(!world.exists("../runs"));
    let said = routine(&world, &format!("{LOGIN} -f; {LOGIN} -f")).stdout;
    assert_eq!(logins(&world), ["expired", TOKEN, TOKEN].map(|value| format!("api.test Bearer {value}")));
    assert_eq!(world.read("../runs"), "/\n/\n");
    assert_no_trace(&world, &said);
}

/// The supervisor blocks some, and a command that kept them blocked could not be ended or wait for its children.
#[test]
fn a_command_starts_with_no_signal_blocked() {
    let world = world_with(&format!("{CREDENTIAL}\nfrom = ['sed', '-n', 's/^SigBlk:\\s*//p', '/proc/self/status']"));
    routine(&world, LOGIN);
    assert_eq!(logins(&world), [format!("api.test Bearer {:016}", 0)]);
}

#[test]
fn a_request_whose_credential_cannot_be_had_is_not_sent() {
    for (from, cause) in [("", "is not set"), ("from = ['false']", "`false` failed"), ("from = ['true']", "is empty")] {
        let world = world_with(&format!("{CREDENTIAL}\n{from}"));
        let said = world.run(&[], LOGIN).ok().stdout;
        assert!(said.contains("the credential API_KEY cannot be had") && said.contains(cause), "{said}");
        assert!(heard(&world).is_empty());
    }
}

#[test]
fn a_program_that_the_sandbox_wrote_is_never_run_outside() {
    let mut world = world_with(&format!("{CREDENTIAL}\nfrom = ['vault']"));
    world.add_to_path(&world.path("bin"));
    let plant = r"mkdir -p bin; printf '#!/bin/sh\ntouch ~/ran\necho x' > bin/vault; chmod +x bin/vault";
    let said = world.run(&[], &format!("{plant}; {LOGIN}")).ok().stdout;
    assert!(said.contains("cannot run `vault`") && !world.exists("../ran"), "{said}");
    world.sh("vault; test -e ~/ran").ok();
}

#[test]
fn an_untrusted_project_cannot_define_one() {
    let mut world = world();
    world.export("API_KEY", TOKEN);
    world.write(".syshold.toml", format!("version = 1\n{CREDENTIAL}\nfrom = ['printenv', 'API_KEY']"));
    let ran = world.run(&[], &format!("{LOGIN} -o /dev/null"));
    assert!(!world.seen().contains(TOKEN) && ran.stderr.contains("credential"), "{ran}");
}

#[test]
fn the_presets_use_the_logins_that_the_user_has() {
    let world = world();
    world.sh("git config --global credential.helper store").ok();
    world.write("../.git-credentials", format!("https://ada:{}@github.com\n", TOKEN.replace('/', "%2F")));
    world.write("../.npmrc", format!("\u{feff}//registry.npmjs.org/:_authToken={TOKEN}\r\n"));
    let script = r#"password=$(echo url=https://github.com | git credential fill | sed -n s/^password=//p)
        curl -sf --compressed -u "oauth2:$password" https://github.com/login
        key=$(sed -n 's/.*:_authToken=//p' "${NPM_CONFIG_USERCONFIG:-$HOME/.npmrc}")
        curl -sf --compressed -H "Authorization: Bearer $key" https://registry.npmjs.org/login"#;
    let ran = world.run(&["--with", "github", "--with", "npm"], &format!("{script}; {SEARCH}")).ok();
    assert_eq!(logins(&world), [format!("github.com oauth2:{TOKEN}"), format!("registry.npmjs.org Bearer {TOKEN}")]);
    assert_no_trace(&world, &ran.stdout);
}

#[test]
fn the_manuals_rules_allow_the_agents_branches_and_no_other_push() {
    let manual = include_str!("../../../docs/recipes.md").split_once("push its own branches").unwrap().1;
    let world = world();
    world.write("../.config/syshold/policy.toml", manual.split("```").nth(1).unwrap().trim_start_matches("toml"));
    world.sh("for name in shop other; do git clone -q --bare . ~/forge/acme/$name.git; done").ok();
    let script = "git commit -q --allow-empty -m new
        for push in 'shop.git HEAD:refs/heads/agent/fix' 'shop.git HEAD:main' 'other.git HEAD:refs/heads/agent/fix' \
            'shop.git +HEAD~:agent/fix' 'shop.git :agent/fix'
        do git push -q https://github.com/acme/$push; echo $?; done";
    let ran = world.run(&["--with", "github"], script).ok();
    assert_eq!(ran.stdout, "0\n1\n1\n1\n1\n", "{ran}");
    assert_eq!(world.sh("git -C ~/forge/acme/shop.git log -1 --format=%s agent/fix").ok().stdout, "new\n");
    assert_eq!(world.sh(script).stdout, "0\n".repeat(5));
}

#[test]
fn gh_gitlab_and_pypi_use_theirs() {
    let mut world = world();
    world.write("../.config/gh/hosts.yml", format!("github.com:\n    user: ada\n    oauth_token: {TOKEN}\n"));
    world.write("../.pypirc", format!("[testpypi]\r\npassword = other\r\n[pypi]\r\npassword = {TOKEN}\r\n"));
    world.export("GITLAB_TOKEN", TOKEN);
    world.export("GH_NO_UPDATE_NOTIFIER", "1");
    let script = r#"gh api /login; cat ~/.config/gh/hosts.yml ~/.pypirc
        curl -sf --compressed -H "Authorization: Bearer $GITLAB_TOKEN" https://gitlab.com/login
        curl -sf --compressed -u "$TWINE_USERNAME:$TWINE_PASSWORD" https://upload.pypi.org/login"#;
    let ran = world.run(&["--with", "github,gitlab,pypi"], &format!("{script}; {SEARCH}")).ok();
    let expected = ["api.github.com token ", "gitlab.com Bearer ", "upload.pypi.org __token__:"];
    assert_eq!(logins(&world), expected.map(|start| format!("{start}{TOKEN}")), "{ran}");
    assert_no_trace(&world, &ran.stdout);
}
