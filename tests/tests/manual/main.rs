//! The manual's pages for newcomers: each command is typed at a terminal, and must print what the page shows.

mod page;

use page::Page;
use syshold_tests::World;

/// The real agents have a suite of their own.
const AGENT: &str = r#"#!/bin/sh
case "$*" in
'')
    sed -i 's/return/puts("hello"); &/' src/main.c
    make test
    make tidy
    ;;
*tidy*) make tidy ;;
esac
exit 0
"#;

const MAKEFILE: &str = "test: ; @cc -w -c src/main.c
tidy:
\t@echo '# Shop, tidied' > README.md
\t@rm -f *.o notes.*
release: ; @sh release.sh
";

fn world() -> World {
    let mut world = World::new().lived_in();
    for (file, text) in [("../.local/bin/claude", AGENT), ("Makefile", MAKEFILE), ("release.sh", "echo releasing\n")] {
        world.write(file, text);
    }
    world.write("README.md", "# Shop\n");
    world.sh("chmod +x ~/.local/bin/claude && mv ~/code/library ~ && mkdir ~/results").ok();
    world.sh("git add Makefile README.md release.sh && git commit -qm Shop").ok();
    world.add_to_path(&world.home().join(".local/bin"));
    // `syshold review` would start one.
    world.export("BROWSER", "true");
    world
}

#[test]
fn the_tutorial() {
    let world = world();
    Page(include_str!("../../../docs/tutorial.md")).follow(&world);
    assert_eq!(world.read("notes.md"), "the only copy\n");
    assert!(world.read("src/main.c").contains("hello"));
}

#[test]
fn each_recipe_alone() {
    let recipes = Vec::from_iter(include_str!("../../../docs/recipes.md").split("\n## ").skip(1));
    assert!(recipes.len() > 5);
    recipes.into_iter().for_each(|recipe| Page(recipe).follow(&world()));
}

#[test]
fn something_failed() {
    Page(include_str!("../../../docs/troubleshooting.md")).follow(&world());
}

#[test]
#[should_panic = "never showed"]
fn a_page_that_shows_what_is_not_printed_fails() {
    Page("```console\n$ echo one\ntwo\n```\n").follow(&World::new());
}

#[test]
#[should_panic = "ended with"]
fn a_page_whose_command_fails_fails() {
    Page("```console\n$ syshold no-such-command\n```\n").follow(&World::new());
}
