//! A drafted rule spares its question and no other.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, sync::Arc};

use super::Site;
use crate::{
    action::{Decider, Decision, Outcome, Target, Tier},
    policy::{Policy, learn},
};

fn decision(site: &Site, case: &str, outcome: Outcome, by: Decider) -> Decision {
    let (action, lineage) = site.case(case);
    Decision::new(&action, &site.load().decide(&action, &lineage), outcome, by, 1, lineage)
}

fn approved(site: &Site, case: &str) -> Decision {
    decision(site, case, Outcome::Allowed, Decider::Person)
}

fn learned(site: &Site, decisions: &[Decision]) -> (String, Policy) {
    let text = learn(&decisions.iter().collect::<Vec<_>>(), &site.workspace, &site.dirs.home);
    let policy = site.load_named(site.write("learned.toml", &text)).unwrap_or_else(|error| panic!("{error}\n{text}"));
    (text, policy)
}

#[test]
fn the_rules_spare_each_question_and_nothing_near_it() {
    let site = Site::new();
    let cases = [
        "delete out/a.log by make clean > sh -c x > rm",
        "delete out/b.log by make clean > sh -c x > rm",
        "connect api.example:443 by curl",
        "connect [2001:db8::1]:80 after-secret by curl",
        "listen 0.0.0.0:3000 by node",
        "exec /usr/bin/git by git push origin main",
        "exec /usr/bin/sendmail by sendmail",
        "overwrite README.md by vi",
    ];
    let (text, policy) = learned(&site, &cases.map(|case| approved(&site, case)));
    assert_eq!(text.matches("[[rule]]").count(), 6, "{text}");
    site.check(
        &policy,
        "keep  delete out/a.log by make clean > rm
         keep  delete out/b.log by make clean > rm
         judge delete out/c.log by make clean > rm
         judge delete out/a.log by sh > rm
         judge delete out/a.log by make clean > python3
         ask   delete out/a.log unsaveable by make clean > rm
         allow connect api.example:443 by curl
         judge connect api.example:80 by curl
         judge connect api.example:443 after-secret by curl
         deny  connect api.example:443 link-local by curl
         allow connect [2001:db8::1]:80 after-secret by curl
         allow listen 0.0.0.0:3000 by node
         ask   listen 0.0.0.0:3001 by node
         allow exec /usr/bin/git by git push origin main
         ask   exec /usr/bin/git by git push --force origin main
         ask   exec /usr/bin/git by git push origin main other
         allow exec /usr/bin/sendmail by sendmail
         ask   exec /usr/bin/sendmail by sendmail a@b.example",
    );
}

#[test]
fn refusals_and_questions_about_content_get_no_rule() {
    let site = Site::new();
    let (text, _) = learned(
        &site,
        &[
            approved(&site, "delete notes.md by rm"),
            decision(&site, "delete notes.md by rm", Outcome::Denied, Decider::Person),
            decision(&site, "connect /run/docker.sock unix", Outcome::Denied, Decider::Policy),
            approved(&site, "script build.sh pin-changed by sh"),
            approved(&site, "exec /usr/bin/git by git push aaaa..."),
            approved(&site, "connect *:443 by curl"),
        ],
    );
    assert_eq!((text.matches("[[rule]]").count(), text.matches("# No rule for").count()), (0, 4), "{text}");
}

#[test]
fn an_odd_name_matches_itself_and_cannot_widen_or_break_the_draft() {
    let site = Site::new();
    let names: [&[u8]; 11] =
        [b"**", b"{a,b}", b"[a-z]", b"!x", b"$HOME", b"~", b"a\\", b"a b", b"\"\n[[rule]]\x1b", b"\xff\xfe", b"$"];
    let mut decisions = Vec::new();
    for name in names.map(OsStr::from_bytes) {
        let (mut delete, mut exec) = (approved(&site, "delete x by rm"), approved(&site, "exec /bin/git by git push"));
        delete.target = Target::Path(site.workspace.join(name));
        Arc::make_mut(&mut delete.lineage.0[0]).names = vec![name.into()];
        Arc::make_mut(&mut exec.lineage.0[0]).argv.extend(["".into(), name.into()]);
        decisions.extend([delete, exec]);
    }
    let (text, policy) = learned(&site, &decisions);
    assert!(!text.contains('\x1b'));
    for mut decision in decisions {
        assert!(policy.decide(&decision.to_action(), &decision.lineage).tier <= Tier::Keep, "{decision:?}\n{text}");
        decision.target = Target::Path(site.workspace.join("a"));
        assert!(policy.decide(&decision.to_action(), &decision.lineage).tier >= Tier::Judge, "{decision:?}\n{text}");
    }
}
