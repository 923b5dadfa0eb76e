//! What is stored stays readable, and what `show` prints means what was loaded.

use std::{fs, path::Path, time::Duration};

use super::{Site, rule};
use crate::{
    action::Backend,
    policy::{Api, Limits, Sources, builtin, layers::Layers, trust},
};

const V1: &str = include_str!("../fixtures/v1.toml");

fn shown(site: &Site, sources: &Sources) -> String {
    Layers::read(sources, &[], &site.dirs, &site.workspace, &site.root.join("host.toml")).unwrap().show().unwrap()
}

#[track_caller]
fn assert_means_v1(site: &Site, file: &Path) {
    let policy = site.load_named(file).unwrap();
    let (settings, home) = (policy.settings(), &site.dirs.home);
    let limits = Limits {
        memory: Some(512 << 20),
        cpus: Some(1.5),
        processes: Some(100),
        time: Some(Duration::from_secs(7200)),
        steps: Some(40),
        denials: Some(5),
        judge_tokens: Some(100_000),
        judge_usd: Some(2.5),
    };
    assert_eq!((settings.backend, settings.limits, settings.hold_timeout), (Some(Backend::Ebpf), limits, None));
    assert_eq!((settings.undo_size, settings.undo_age), (1_000_000_000, Duration::from_secs(7 * 86_400)));
    assert_eq!(settings.notify, ["notify-send", "syshold"]);
    assert_eq!(settings.constraints, ["send nothing to customers"]);
    let judges: Vec<_> = settings.judges.iter().map(|judge| (judge.api, &*judge.model, judge.rules.len())).collect();
    assert_eq!(judges, [(Api::Openai, "first", 0), (Api::Anthropic, "second", 1)]);
    assert_eq!(policy.read_roots(), ["/usr".into(), home.join("datasets"), home.join(".profile")]);
    assert_eq!(policy.write_roots(), [site.workspace.clone(), "/var/scratch".into(), home.join(".cache/tool")]);
    assert!(policy.is_disposable(&site.workspace.join("lib/out/a")).is_some());
    assert!(policy.is_secret("tls.key".as_ref()) && !policy.is_secret("public.key".as_ref()));
    assert!(policy.is_build_product("a.o".as_ref()) && policy.runs_programs("core.pager", b"less"));
    assert_eq!(policy.bulk_threshold(), 50);
    site.check(
        &policy,
        "allow:staging-api connect a.staging.example.com:443 by make > curl
         ask:unmatched     connect a.staging.example.com:443 after-secret by make > curl
         deny:migrations   delete db/migrations/1.sql tracked by python3 manage.py squash
         ask:unmatched     delete db/migrations/1.sql tracked own by python3 manage.py squash",
    );
}

#[test]
fn the_fixture_of_version_1_keeps_its_meaning() {
    let site = Site::new();
    assert_means_v1(&site, &site.write("v1.toml", V1));
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    let site = Site::new();
    assert_means_v1(&site, &site.write("v1.toml", format!("\u{feff}{}", V1.replace('\n', "\r\n"))));
}

#[test]
fn what_is_shown_loads_as_the_same_policy() {
    let site = Site::new();
    let text = shown(&site, &Sources { file: Some(site.write("v1.toml", V1)), ..Sources::default() });
    assert_means_v1(&site, &site.write("shown.toml", text));

    for name in builtin::names() {
        let sources = Sources { file: Some(name.into()), ..Sources::default() };
        let original = site.load_from(&sources).unwrap();
        let copy = site.load_named(site.write("shown.toml", shown(&site, &sources))).unwrap();
        let rules = |policy: &crate::policy::Policy| {
            policy.rules.layers[0].rules.iter().map(|placed| format!("{:?}", placed.rule)).collect::<Vec<_>>()
        };
        assert_eq!(rules(&copy), rules(&original), "{name}");
        assert_eq!(copy.watch().secrets, original.watch().secrets, "{name}");
    }
}

#[test]
fn show_adds_lists_up_and_prints_other_layers_as_harmless_comments() {
    let site = Site::new();
    site.write(site.dirs.config.join("base.toml"), "version = 1\nextends = []\n[files]\nsecrets = 'a'");
    site.user("extends = ['./base.toml']\n[files]\nsecrets = 'b'");
    site.planted(&format!("[files]\nwrite = ['/']\n{}", rule("no", "read", "deny", r#"path = "\u001b[2J]\n""#)));
    let text = shown(&site, &Sources::default());
    assert!(text.contains("secrets = [\"a\", \"b\"]\n"), "{text}");
    assert!(text.contains(r#"# path = "\U0000001B[2J]\U0000000A""#), "{text}");
    assert!(!text.contains("write"), "what has no effect is left out: {text}");
}

#[test]
fn a_trust_record_of_version_1_still_vouches() {
    let site = Site::new();
    site.planted("[files]\nread = ['/trusted']\n");
    trust(&site.dirs, &site.workspace).unwrap();
    let record = fs::read_dir(site.dirs.state.join("trust")).unwrap().next().unwrap().unwrap().path();
    fs::write(&record, include_str!("../fixtures/trust-v1.json")).unwrap();
    assert!(site.load().read_roots().contains(&"/trusted".into()));

    fs::write(&record, "{").unwrap();
    let error = format!("{:#}", site.load_from(&Sources::default()).unwrap_err());
    assert!(error.contains("run `syshold policy trust` again"), "{error}");
}
