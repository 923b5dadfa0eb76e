//! A push is judged by its refs.

use syshold_tests::{World, matches};

use crate::{held, routine, world, world_with};

fn with_forge(world: World) -> World {
    let setup = "git clone -q --bare . ~/forge/shop.git && git -C ~/forge/shop.git branch agent/fix
                 git remote add origin https://forge.test/shop.git && git commit -q --allow-empty -m 'Mend the cart'";
    world.sh(setup).ok();
    world
}

fn refs(world: &World) -> String {
    world.sh("git -C ~/forge/shop.git for-each-ref --format='%(refname:short) %(subject)'").ok().stdout
}

/// The forge stays as it is, and changes if there is no sandbox.
#[track_caller]
fn is_held(world: &World, script: &str, rule: &str) {
    let before = refs(world);
    let ran = world.run(&[], script);
    assert!(!ran.succeeded() && world.questions().iter().any(|question| question["rule"] == rule), "{ran}");
    assert_eq!(refs(world), before);
    world.sh(script).ok();
    assert_ne!(refs(world), before);
}

#[test]
fn its_own_branches_ask_nothing_from_any_layout() {
    let world = with_forge(world());
    routine(
        &world,
        "set -e; git push -q origin HEAD:agent/fix HEAD:refs/heads/agent/new; git fetch -q
         git clone -q --depth 1 -b agent/fix https://forge.test/shop.git shallow
         git -C shallow commit -q --allow-empty -m Shallow; git -C shallow push -q
         git worktree add -q -b side side; cd side/src; git commit -q --allow-empty -m Side; git push -q origin HEAD:agent/new",
    );
    assert_eq!(refs(&world), "agent/fix Shallow\nagent/new Side\nmain first\n");
}

#[test]
fn a_pack_past_the_limit_of_bodies_streams_after_gits_probe() {
    let world = with_forge(world());
    world.sh("head -c 17000000 /dev/urandom > data && git -c core.compression=0 add data && git commit -qm Data").ok();
    world
        .run(&[], "git -c core.compression=0 push origin HEAD:main")
        .exits(1)
        .says("(syshold: denied push refs/heads/main");
    routine(&world, "git -c core.compression=0 push -q origin HEAD:agent/fix");
    assert_eq!(refs(&world), "agent/fix Data\nmain first\n");
}

#[test]
fn the_question_shows_each_ref_with_its_commits() {
    let world = with_forge(world());
    let (job, hold) =
        held(&world, "git push -f origin HEAD:main $(git commit-tree -m Rewritten HEAD^{tree}):agent/fix");
    let expected = "agent/fix: FORCED.*Rewritten.*main: moves on.*Mend the cart\",\"also push";
    assert!(hold["target"] == "forge.test:443" && matches(&hold, "details", expected), "{hold}");
    world.approve(&hold, &[]);
    job.wait().ok();
    assert_eq!(refs(&world), "agent/fix Rewritten\nmain Mend the cart\n");
}

#[test]
fn one_refused_ref_refuses_all() {
    is_held(&with_forge(world()), "git push origin HEAD:agent/fix HEAD:main", "push");
}

#[test]
fn a_deletion_and_an_option_are_held() {
    let world = with_forge(world());
    world.sh("git -C ~/forge/shop.git config receive.advertisePushOptions true").ok();
    is_held(&world, "git push -o merge_request.auto_merge origin HEAD:agent/fix", "request");
    is_held(&world, "git push origin :agent/fix", "deleting-push");
}

#[test]
fn no_graft_replacement_or_forged_object_makes_a_push_a_fast_forward() {
    for lie in [
        "echo $new $old > .git/info/grafts",
        "git replace --graft $new $old",
        // The commit below the new one is swapped for one that has the old one as its parent.
        "at() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }; cp -f $(at $(git commit-tree -p $old -m Base HEAD^{tree})) $(at $base)",
    ] {
        let world = with_forge(world());
        let commits = "old=$(git rev-parse HEAD~); base=$(git commit-tree -m Base HEAD^{tree})
                       new=$(git commit-tree -p $base -m Rewritten HEAD^{tree}); git branch new $new
                       git push -q origin $base:refs/heads/agent/base";
        world.sh(&format!("set -e; {commits}\n{lie}")).ok();
        is_held(&world, "git push -f origin new:agent/fix", "forced-push");
    }
}

#[test]
fn a_push_that_is_not_seen_asks_though_its_host_is_allowed() {
    let allowed = "[[rule]]\nid = 'other'\naction = 'connect'\nhost = 'other.test'\ntier = 'allow'";
    let world = with_forge(world_with(allowed));
    world.run(&[], "git fetch -q https://other.test/shop.git").ok();
    is_held(&world, "git push https://other.test/shop.git HEAD:agent/fix", "unread-push");
    world.run(&["--write", "../forge"], "git push ~/forge/shop.git HEAD:main").says("git-push-on-this-machine");
    assert!(refs(&world).ends_with("main first\n"));
}
