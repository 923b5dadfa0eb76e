//! A run's undo journal, which is the index of the store.
#![allow(deprecated, reason = "it reaches into syshold")]
#![cfg_attr(fuzzing, no_main)]

use std::path::Component;

use syshold::{
    state::{Dirs, SandboxId},
    undo::Journal,
};
use syshold_fuzz::plant;
use tempfile::TempDir;

fn check(bytes: &[u8]) {
    let home: TempDir = TempDir::new().unwrap();
    let dirs: Dirs = Dirs::under(home.path());
    let id: SandboxId = dirs.create_sandbox().unwrap();
    plant(&dirs.sandbox(&id).join("undo.jsonl"), bytes);

    let Ok(journal) = Journal::read(&dirs, &id) else { return };
    journal.contents().for_each(drop);
    for path in journal.paths.keys() {
        assert!(path.is_absolute() && path.components().all(|part| part != Component::ParentDir), "{path:?}");
    }
}

syshold_fuzz::target!(check);
