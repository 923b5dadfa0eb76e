//! Git's index, which a sandbox can write.
#![allow(deprecated, reason = "it reaches into syshold")]
#![cfg_attr(fuzzing, no_main)]

use syshold::workspace::Workspace;
use syshold_fuzz::{assert_printable, plant};
use tempfile::TempDir;

fn check(bytes: &[u8]) {
    let root: TempDir = TempDir::new().unwrap();
    for file in [".git/objects/.keep", ".git/refs/.keep", ".git/config"] {
        plant(&root.path().join(file), "");
    }
    plant(&root.path().join(".git/HEAD"), "ref: refs/heads/main\n");
    plant(&root.path().join(".git/index"), bytes);

    let mut workspace: Workspace = Workspace::discover(root.path()).unwrap();
    let _ = workspace.status(&root.path().join("src/main.c"), false);
    let _ = workspace.may_track_within(&root.path().join("src"));
    workspace.take_notes().iter().for_each(|note| assert_printable(note));
}

syshold_fuzz::target!(check);
