//! Which hosts are opened, and what is said of their requests.

use super::{Site, rule};
use crate::action::Kind;

const READS: &str = "host = ['api.example.com', '*.cdn.example']\nmethod = 'get'";

#[test]
fn only_an_allowing_rule_with_full_say_opens_a_host() {
    let site = Site::new();
    let opens = |server: &str| site.load().opens(&server.parse().unwrap());
    site.planted(&rule("reads", "request", "allow", READS));
    site.host(&rule("reads", "request", "allow", READS));
    site.user(&(rule("any", "request", "allow", "") + &rule("held", "request", "ask", READS)));
    assert!(!site.load().opens_any() && !opens("api.example.com:443"));
    site.user(&rule("reads", "request", "allow", READS));
    assert!(opens("api.example.com:443") && opens("a.cdn.example:8443"));
    assert!(!opens("api.example.com:22") && !opens("example.com:443"));
}

#[test]
fn opening_skips_only_the_questions_on_an_unknown_host_and_a_local_service() {
    let site = Site::new();
    site.user(&rule("reads", "request", "allow", "host = ['api.example.com', '*.cdn.example', 'api.stripe.com']"));
    site.check(
        &site.load(),
        "allow:opened-host connect api.example.com:443
         allow:opened-host connect api.example.com:443 loopback
         judge:unknown-host connect api.example.com:443 proxy
         judge:local-service connect a.cdn.example:443 loopback
         deny connect api.example.com:443 link-local
         ask connect api.stripe.com:443",
    );
    site.check(&site.load_named("strict").unwrap(), "ask connect api.example.com:443");
    site.host("extends = ['default']");
    site.check(&site.load(), "judge:unknown-host connect api.example.com:443");
}

#[test]
fn what_was_not_read_matches_each_rule_that_holds_and_none_that_allows() {
    let site = Site::new();
    let rules = [
        rule("stars", "request", "allow", "host = 'a.example'\nmutation = 'addStar'"),
        rule("own", "push", "allow", "host = 'a.example'\nunless = 'forced'"),
        rule("merges", "request", "deny", "host = 'b.example'\nmutation = 'merge*'"),
        rule("main", "push", "deny", "host = 'b.example'\nref = 'refs/heads/main'"),
        rule("lax", "request", "judge", "host = 'c.example'"),
    ];
    site.user(&rules.concat());
    site.check(
        &site.load(),
        "allow:stars request POST a.example:443/graphql#addStar
         judge:request request POST a.example:443/graphql
         ask:unread-request request POST a.example:443/graphql unread
         allow:own push POST a.example:443/a#refs/heads/a
         ask:unread-push push a.example:443 unread
         allow request POST b.example:443/graphql read-only
         deny request POST b.example:443/graphql unread
         deny push b.example:443 unread
         ask:lax request PUT c.example:443/ unread",
    );
}

#[test]
fn a_spared_program_asks_at_a_connection_that_is_not_opened() {
    let site = Site::new();
    let unread = |lineage: &str| {
        let (connect, lineage) = site.case(&format!("connect other.example:443 by {lineage}"));
        site.load().unread(&connect, &lineage).map(|action| action.kind)
    };
    site.user(&rule("reads", "request", "allow", READS));
    site.check(&site.load(), "ask:git-push exec /usr/bin/git by git push");
    assert_eq!(unread("git push > ssh"), None);

    site.user("extends = ['default', 'presets/github']");
    site.check(
        &site.load(),
        "allow exec /usr/bin/git by git -C a push
         ask exec /usr/bin/git by git -C push send-email
         allow exec /usr/bin/gh by gh pr merge",
    );
    let found = ["make > git push > ssh", "git fetch > ssh", "gh pr merge", "gh pr list"].map(unread);
    assert_eq!(found, [Some(Kind::Push), None, Some(Kind::Request), None]);

    site.user(&format!(
        "extends = ['default', 'presets/github']\n{}",
        rule("mine", "exec", "allow", "program = 'git'")
    ));
    assert_eq!(unread("git push > ssh"), None);
}

#[test]
fn the_presets_sort_each_api_by_what_can_be_taken_back() {
    let site = Site::new();
    site.user("extends = ['default', 'presets/github', 'presets/gitlab', 'presets/npm', 'presets/pypi']");
    site.check(
        &site.load(),
        "allow connect codeload.github.com:443
         allow request GET api.github.com:443/repos/a/b/pulls/7/merge read-only
         allow request GET api.github.com:443/repos/a/b/labels read-only
         allow request POST github.com:443/a/b.git/info/lfs/objects/batch
         judge request PATCH api.github.com:443/repos/a/b/pulls/7
         judge request DELETE api.github.com:443/repos/a/b/issues/7/labels/bug
         judge request POST api.github.com:443/graphql#closeIssue
         ask request PATCH api.github.com:443/repos/a/b
         ask request DELETE api.github.com:443/repos/a/b/labels/bug
         ask request POST api.github.com:443/repos/a/b/pulls
         ask request POST api.github.com:443/graphql#enablePullRequestAutoMerge
         ask request POST api.github.com:443/not/yet/invented
         ask:forced-push push POST github.com:443/a/b.git#refs/heads/a forced
         allow request POST gitlab.com:443/a/b/c.git/info/lfs/objects/batch
         judge request PUT gitlab.com:443/api/v4/projects/a%2Fb/issues/7
         judge request POST gitlab.com:443/api/graphql#awardEmojiAdd
         ask request PUT gitlab.com:443/api/v4/projects/a%2Fb/merge_requests/7
         ask request POST gitlab.com:443/api/v4/projects/7/x.git/info/lfs/objects/batch
         ask request POST gitlab.com:443/api/graphql#mergeRequestAccept
         allow request POST registry.npmjs.org:443/-/npm/v1/security/advisories/bulk
         judge request PUT registry.npmjs.org:443/-/package/@a%2Fb/dist-tags/next
         ask request DELETE registry.npmjs.org:443/a/-rev/1
         allow connect upload.pypi.org:443
         ask request POST upload.pypi.org:443/legacy/",
    );
}

#[test]
fn a_rule_that_could_never_match_says_how_to_mend_it() {
    let site = Site::new();
    for (action, keys, mend) in [
        ("request", "path = '/v1'", "write `url_path`"),
        ("connect", "method = 'GET'", "make its action `request`"),
        ("request", "ref = 'refs/heads/a'", "make its action `push`"),
        ("push", "ref = 'main'", "write `refs/heads/main`"),
        ("request", "url_path = 'https://a.example/'", "give its host in `host`"),
        ("request", "defers_to = 'push'", "only a rule that allows `exec`"),
    ] {
        site.user(&rule("wrong", action, "allow", keys));
        let error = format!("{:#}", site.load_from(&Default::default()).unwrap_err());
        assert!(error.contains(mend), "{error}");
    }
}
