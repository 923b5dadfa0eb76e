//! A request goes through the same tiers, answers and tools as any other action.

use nix::sys::signal::Signal;
use serde_json::json;
use syshold_tests::{World, matches, wait_until};

use crate::{WAIT, heard, held, world, world_with};

const MESSAGE: &str = r#"curl -sf -H "Authorization: Bearer $(cat key)" --json "{\"text\": \"$((6 * 7)) apples\"}" \
    "https://api.test/messages?to=ada&access_token=$(cat key)""#;

#[test]
fn an_approved_request_arrives_and_its_credential_is_shown_nowhere() {
    let world = world();
    world.write("key", "made-up-token");
    world.write("send.sh", MESSAGE);
    let (job, hold) = held(&world, "sh send.sh");
    assert_eq!(
        [&hold["action"], &hold["target"], &hold["method"], &hold["url_path"]],
        ["request", "api.test:443", "POST", "/messages"]
    );
    assert!(
        matches(&hold, "details", "to=ada.*text: ..42 apples") && matches(&hold, "lineage", "send.sh.*curl"),
        "{hold}"
    );
    assert!(heard(&world).is_empty() && !matches(&hold, "details", "made-up-token"));
    world.approve(&hold, &[]);
    job.wait().ok();
    assert_eq!(heard(&world), ["POST api.test/messages?to=ada&access_token=made-up-token"]);
    let mut decision = world.questions().remove(0);
    // A command line is in the log as it is.
    decision["lineage"].take();
    assert!(decision["by"] == "person" && !decision.to_string().contains("made-up-token"), "{decision}");
}

#[test]
fn a_refusal_gives_its_reason_and_the_connection_goes_on() {
    let world = world();
    let script = "curl -s --http1.1 -w ' %{http_code} %{num_connects}' -X DELETE https://api.test/items/7 \
                  --next --http1.1 -w ' %{http_code} %{num_connects}' https://api.test/items/7 2>&1 | cat";
    let said = world.run(&[], script).ok().stdout;
    assert!(
        said.contains("syshold: denied request DELETE api.test:443/items/7") && said.ends_with("403 1{} 200 0"),
        "{said}"
    );
    assert_eq!(heard(&world), ["GET api.test/items/7"]);
    world.sh(script).ok();
    assert_eq!(heard(&world)[1], "DELETE api.test/items/7");
}

#[test]
fn the_bytes_that_were_shown_are_the_ones_that_go() {
    let world = world_with("[[rule]]\nid = 'look'\naction = 'request'\nurl_path = '/echo'\ntier = 'ask'");
    let (job, hold) =
        held(&world, "echo first > letter; curl -sT letter -H 'Expect: 100-continue' --http1.1 https://api.test/echo");
    assert!(matches(&hold, "details", "first"));
    world.write("letter", "other\n");
    world.approve(&hold, &[]);
    assert!(job.wait().ok().stdout.ends_with("\n\nfirst\n"));
}

#[test]
fn a_client_that_leaves_withdraws_its_hold() {
    // The second has sent more than the proxy reads, so its end is not to be seen in the stream.
    for options in ["-d x", "--http1.1 -H Expect: -T /dev/zero"] {
        let world = world();
        let (job, hold) =
            held(&world, &format!("curl -s {options} https://api.test/messages & echo $! > pid; sleep 600"));
        wait_until("the pid", || world.exists("pid"));
        world.sh("kill -KILL $(cat pid)").ok();
        wait_until("the hold to go", || world.holds().is_empty());
        assert!(!world.answer("approve", &hold, &[]).succeeded() && heard(&world).is_empty());
        job.signal(Signal::SIGTERM);
    }
}

#[test]
fn nothing_passes_once_the_proxy_is_dead() {
    let world = world();
    let (job, _) = held(&world, "while :; do curl -s -d x https://api.test/messages; done");
    job.signal(Signal::SIGKILL);
    wait_until("the sandbox to die", || world.processes().is_empty());
    assert!(heard(&world).is_empty());
}

#[test]
fn a_yes_for_the_sandbox_covers_that_method_and_path_alone() {
    let world = world();
    let (job, hold) = held(&world, "for path in a a b; do curl -sf -d x https://api.test/$path; done");
    world.approve(&hold, &["--for", "sandbox"]);
    let other = world.hold("");
    assert_eq!(other["url_path"], "/b");
    world.approve(&other, &["--for", "rule"]);
    job.wait().ok();
    assert_eq!(heard(&world).len(), 3);
    world.run(&[], "curl -sf -d y https://api.test/b && ! curl -sf -X PUT https://api.test/b").ok();
}

#[test]
fn a_run_with_a_preset_is_explained_replayed_and_learnt_from() {
    let world = world();
    let merge = "curl -sf -X PUT https://api.github.com/repos/acme/shop/pulls/7/merge";
    world.run(&["--with", "github"], merge).exits(22);
    assert!(world.syshold(&["replay"]).ok().says("0 would have a higher tier and 0 a lower").stdout.is_empty());
    let draft = world.syshold(&["policy", "learn"]).ok().says("spares 1 of 1").stdout;
    assert!(draft.contains("method = \"PUT\"\nurl_path = \"/repos/acme/shop/pulls/7/merge\""), "{draft}");
    world.write("../draft.toml", draft);
    world.run(&["--with", "github", "--policy", "../draft.toml"], merge).ok();

    let explain = |words: &str| world.sh(&format!("syshold policy explain {words}")).ok().stdout;
    assert!(
        explain("request post https://api.github.com/graphql closeIssue --with github")
            .contains("judge, by the rule `github-mutation`")
    );
    assert!(explain("request GET https://api.github.com/").contains("no rule opens api.github.com:443"));
    assert!(explain("push https://forge.test/a.git refs/heads/agent/a --when forced").contains("`forced-push`"));
    world.run(&["--with", "githb"], "true").exits(125).says("no preset is called `githb`");
}

#[test]
fn opening_a_host_overrides_no_stricter_setting() {
    let secrets = "[[rule]]\nid = 'secrets'\naction = ['connect', 'request']\nafter_secret = true\ntier = 'deny'";
    let one_connection = "python3 -c 'import http.client as h; c = h.HTTPSConnection(\"api.test\"); c.connect()
open(\".env.local\").read(); c.request(\"GET\", \"/\"); exit(c.getresponse().status != 200)'";
    let get = "curl -sf https://api.test/";
    for (flags, script) in [(&["--network", "none"][..], get), (&["--policy", "strict"], get), (&[], one_connection)] {
        let world = world_with(secrets);
        assert!(!world.run(flags, script).succeeded() && heard(&world).is_empty(), "{flags:?}");
        world.sh(script).ok();
    }
}

#[test]
fn with_no_rule_and_no_trust_nothing_is_opened() {
    let world = World::new();
    world.write(".syshold.toml", format!("version = 1\n{}", crate::RULES));
    world.run(&[], "test -z \"$SSL_CERT_FILE\" && ! curl -sk https://api.test/").ok();
    assert_eq!(world.questions()[0]["rule"], json!("unknown-host"));
    // An allowed host that is not opened shows its own certificate.
    let world = world_with("[[rule]]\nid = 'other'\naction = 'connect'\nhost = 'other.test'\ntier = 'allow'");
    world.run(&WAIT, "curl -sv -d x https://other.test/").ok().says("issuer: CN=the mocks");
}
