use syshold_tests::{World, wait_until};

use crate::{
    at_short_home, mount_short_home, picture,
    terminal::{Terminal, status},
};

/// Keys are dropped for a moment after the selection moves by itself, so this types until they show.
fn answer(terminal: &Terminal, line: &str) {
    wait_until("the answer to show", || {
        let is_shown = terminal.text().contains(&format!("Allow? {line}"));
        terminal.press(&if is_shown { "\r".into() } else { format!("\x15{line}") });
        is_shown
    });
}

#[test]
fn watch_shows_every_sandbox_and_answers_their_holds() {
    let world = World::new();
    world.write("Makefile", "all:\n\tsh build.sh\n");
    world.write("build.sh", "set -e\ncc -c src/main.c\necho built\n");
    world.write("update", "set -e\ncc -c src/main.c\nrm -rf src\necho built\n");
    mount_short_home(&world);
    let policy = world.policy("[limits]\nsteps = 5\ndenials = 20");
    let terminal = Terminal::new(&world);
    let mut watch = at_short_home(world.command("syshold"));
    watch.arg("watch");
    let watch = terminal.start(&world, &watch);
    terminal.expect("No sandbox is running");

    let flags = ["--on-hold", "wait", "--pin", "build.sh", "--policy", &policy];
    let build = world.start(at_short_home(world.sandbox(&flags, "cp update build.sh && make")));
    terminal.expect("1 running, 1 held");
    let tidy = world.start(at_short_home(world.sandbox(&["--on-hold", "wait"], "rm notes.md")));
    for part in ["2 running, 2 held", "script /home/me/project/build.sh", "+rm -rf src", "└ sh build.sh", "2/5"] {
        terminal.expect(part);
    }
    picture::save("watch", &terminal.screen());

    answer(&terminal, "n");
    assert!(!build.wait().succeeded() && world.exists("src/main.c"));
    terminal.expect("1 running, 1 held");
    answer(&terminal, "y");
    tidy.wait().ok();
    assert!(!world.exists("notes.md"));

    terminal.expect("No sandbox is running");
    terminal.press("q");
    assert_eq!(status(watch), Some(0));
    assert!(terminal.is_cooked());
    wait_until("the main screen", || !terminal.screen().alternate_screen());
}

#[test]
fn watch_needs_a_terminal() {
    let ran = World::new().syshold(&["watch"]).says("needs a terminal");
    assert!(!ran.succeeded());
}
