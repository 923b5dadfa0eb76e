//! An answer that is offered is kept.

use syshold_tests::World;

use crate::{WAIT, with_one_yes, world};

const POLICY: &str = "../.config/syshold/policy.toml";

fn with_a_test() -> World {
    let world = world();
    world.write("test.sh", "curl -s http://example.test:8080/\n");
    world
}

#[test]
fn always_is_kept_under_a_stock_bashrc() {
    let world = with_a_test();
    let script = "bash -ic 'sh test.sh' 2>/dev/null";
    let (hold, ran) = with_one_yes(&world, "example.test", "always", script);
    assert!(
        ran.succeeded() && hold["details"].to_string().contains("cover this action on this target, until"),
        "{hold}"
    );
    world.run(&[], script).ok();
}

#[test]
fn an_answer_that_would_not_be_kept_is_neither_offered_nor_taken() {
    let world = with_a_test();
    let job = world.start(world.sandbox(&WAIT, "cat test.sh | sh"));
    let hold = world.hold("example.test");
    assert!(!hold["details"].to_string().contains("[a]"), "{hold}");
    for scope in ["always", "sandbox"] {
        assert!(!world.answer("approve", &hold, &["--for", scope]).says("would not be kept").succeeded());
    }
    assert_eq!(world.holds().len(), 1);
    world.approve(&hold, &[]);
    job.wait().ok();
}

#[test]
fn a_rule_is_shown_appended_and_obeyed_whatever_the_scripts_become() {
    let world = with_a_test();
    let before = "\u{feff}# Mine.\r\nversion = 1 # as ever\r\n[limits]\r\ndenials = 9";
    world.write(POLICY, before);
    let script = "sh test.sh && echo '# edited' >> test.sh && sh test.sh";
    let job = world.start(world.sandbox(&WAIT, script));
    let hold = world.hold("example.test");
    assert!(hold["details"].to_string().contains("[r] adds to your policy: action"), "{hold}");
    assert!(world.answer("approve", &hold, &["--for", "rule"]).ok().stdout.contains("host = \"example.test\""));
    job.wait().ok();
    assert!(world.read(POLICY).starts_with(&format!("{before}\r\n\r\n[[rule]]\r\n")));
    world.run(&[], script).ok();
    assert!(!world.run(&[], "curl -s http://other.test:8080/").succeeded());
}

#[test]
fn no_rule_is_offered_where_another_file_would_overrule_it() {
    let world = with_a_test();
    world.write(".syshold.toml", "version = 1\n[[rule]]\nid = 'mine'\naction = 'connect'\ntier = 'ask'\n");
    let job = world.start(world.sandbox(&WAIT, "sh test.sh"));
    let hold = world.hold("example.test");
    assert!(!hold["details"].to_string().contains("[r]"), "{hold}");
    world.answer("approve", &hold, &["--for", "rule"]).says(".syshold.toml:2 would still hold it");
    world.deny(&hold, &[]);
    assert!(!job.wait().succeeded() && !world.exists(POLICY));
}

#[test]
fn a_place_stays_open_for_later_runs_with_nobody_there() {
    for scope in ["always", "rule"] {
        let world = world();
        with_one_yes(&world, "guide.md", scope, "cat ~/code/library/guide.md").1.ok();
        assert_eq!(world.run(&[], "cd ~/code/library; ls doc; ./tool.sh").ok().stdout, "page.md\na tool\n", "{scope}");
        assert_eq!(world.run(&[], "cat ~/Documents/diary; touch ~/code/library/new").stdout, "");
        assert!(!world.exists("../code/library/new"));
    }
}
