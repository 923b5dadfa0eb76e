//! A workspace that is part of a working tree, and repositories that lie elsewhere.

use syshold_tests::{Ran, World};

use crate::{WAIT, with_one_yes, world};

const BRANCH: &str = "git switch -qc other; git mv README.md READ.md; mkdir doc; echo x > doc/a; echo // >> src/main.c
    git add doc; git commit -qam two; git switch -q main";
const WORK: &str = "git switch -q other && echo more >> READ.md && git commit -qam three && git switch -q main";

fn from_src(world: &World, flags: &[&str], script: &str) -> Ran {
    let mut command = world.sandbox(flags, script);
    command.current_dir(world.path("src"));
    world.start(command).wait()
}

#[test]
fn git_works_across_the_tree_from_a_sub_folder_and_other_programs_ask() {
    let world = world();
    world.sh(BRANCH).ok();
    from_src(&world, &[], "git switch -q other && cat ../READ.md ../doc/a").ok();
    assert!(world.questions().is_empty() && world.sh("git diff --quiet other").succeeded());
    world.sh("syshold undo --yes && test $(git branch --show-current) = main && git diff --quiet HEAD").ok();

    let script = "git switch -q other; echo x >> ../READ.md; rm ../doc/a; touch ../doc/b";
    from_src(&world, &["--mode", "unsupervised"], script).says("--write");
    assert_eq!(world.sh("git status -s").stdout, "?? notes.md\n");
    from_src(&world, &[], "git clean -qf ..");
    assert!(world.exists("notes.md"));
}

#[test]
fn the_repositorys_policy_applies_in_a_sub_folder_with_its_own_paths() {
    let world = world();
    world.write(".syshold.toml", "version = 1\n[files]\nwrite = ['out']\n[[rule]]\nid = 'no'\naction = 'overwrite'\npath = 'src/main.c'\ntier = 'deny'\n");
    world.sh("mkdir out").ok();
    let script = "echo x > main.c; touch ../out/a";
    from_src(&world, &[], script).says("rule no").says("is not trusted");
    assert!(!world.exists("out/a"));
    world.sh("cd src; syshold policy trust").ok();
    from_src(&world, &[], script).ok().says("rule no");
}

#[test]
fn a_separate_git_directory_takes_one_question() {
    let world = world();
    world.sh(&format!("{BRANCH}; git init -q --separate-git-dir ~/code/project.repo")).ok();
    with_one_yes(&world, "project.repo", "once", WORK).1.ok();
    world.run(&["--write", "../code/project.repo"], "echo x > ../code/project.repo/hooks/pre-commit");
    assert!(!world.exists("../code/project.repo/hooks/pre-commit"));
}

#[test]
fn a_worktree_of_a_bare_repository_takes_none() {
    let world = world();
    let layout =
        "cd; git clone -q --bare project code/bare; rm -rf project; git -C code/bare worktree add -q ~/project main";
    world.sh(&format!("{BRANCH}; {layout}")).ok();
    world.run(&WAIT, WORK).ok();
}

#[test]
fn a_shared_clone_takes_one_question() {
    let world = world();
    world.sh(&format!("{BRANCH}; cd; mv project code/origin; git clone -q --shared code/origin project")).ok();
    with_one_yes(&world, "code/origin", "once", &format!("{WORK} && touch README.md && git add .")).1.ok();
}

#[test]
fn what_the_users_configuration_includes_takes_none_and_what_the_repositorys_does_takes_one() {
    let mut world = world();
    world.write("../Documents/git/main", "[includeIf \"gitdir:~/project/\"]\npath = work\n");
    world.write("../Documents/git/work", "[user]\nname = Work\n");
    world.write("../code/team.inc", "[user]\nemail = team@example.test\n");
    world.export("GIT_CONFIG_GLOBAL", world.home().join("Documents/git/main"));
    assert_eq!(world.run(&WAIT, "git config user.name").ok().stdout, "Work\n");
    world.sh("git config include.path ~/code/team.inc").ok();
    assert_eq!(with_one_yes(&world, "team.inc", "once", "git config user.email").1.stdout, "team@example.test\n");
}
