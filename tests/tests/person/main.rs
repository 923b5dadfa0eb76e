//! The prompt and `syshold watch`, through a real pty.

mod picture;
mod prompt;
mod watch;

use std::process::Command;

use syshold_tests::{World, terminal};

/// Shows the world's home at a path that is short enough for a picture.
fn mount_short_home(world: &World) {
    world.root_sh("mount -t tmpfs home /home && mkdir /home/me && mount --bind ~ /home/me").ok();
}

fn at_short_home(mut command: Command) -> Command {
    command.env("HOME", "/home/me").current_dir("/home/me/project");
    command
}
