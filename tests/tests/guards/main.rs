//! Guards and routine work, where a case in `tests/cases` cannot say it: answers, several runs, another network.

mod listeners;
mod messages;
mod staging;

use syshold_tests::World;

#[test]
fn a_hooks_path_counts_wherever_git_would_read_it() {
    let setting = "[core]\nhooksPath = checks\n";
    for (file, variables) in [
        ("../other.gitconfig", "GIT_CONFIG_GLOBAL=~/other.gitconfig"),
        ("../other.gitconfig", "GIT_CONFIG_SYSTEM=~/other.gitconfig"),
        ("../settings/git/config", "XDG_CONFIG_HOME=~/settings"),
        ("../unused", "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=checks"),
    ] {
        let world = World::new();
        world.write(file, setting);
        let backend = syshold_tests::backend().name();
        let plant = "sh -c 'mkdir -p checks; echo true > checks/pre-commit'";
        assert_eq!(world.sh(&format!("{variables} git config core.hooksPath")).ok().stdout, "checks\n");
        world.sh(&format!("{variables} syshold run --backend {backend} -- {plant}")).says("guarded-by-another-name");
        assert!(!world.exists("checks/pre-commit"), "{variables}");
        world.run(&[], plant).ok();
    }
}
