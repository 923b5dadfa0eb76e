//! An audit log, as `syshold log` reads, shows and verifies it.

#![cfg_attr(fuzzing, no_main)]

use syshold::{
    audit::{self, Entry, show},
    state::{Dirs, SandboxId},
};
use syshold_fuzz::{assert_printable, plant};
use tempfile::TempDir;

fn check(bytes: &[u8]) {
    let home: TempDir = TempDir::new().unwrap();
    let dirs: Dirs = Dirs::under(home.path());
    let id: SandboxId = dirs.create_sandbox().unwrap();
    plant(&audit::path(&dirs, &id), bytes);

    let mut tree: show::Tree = show::Tree::default();
    for entry in audit::read(&audit::path(&dirs, &id)).unwrap() {
        match entry {
            Ok(entry) => {
                assert_printable(&show::line(&entry));
                tree.add(&entry.record);
                let exported: String = serde_json::to_string(&entry).unwrap();
                serde_json::from_str::<Entry>(&exported).expect("what `--json` prints reads back");
            }
            Err(damage) => assert_printable(&damage.to_string()),
        }
    }
    let mut drawn: Vec<u8> = Vec::new();
    tree.write(&mut drawn).unwrap();
    assert_printable(&String::from_utf8(drawn).unwrap());
    assert!(audit::verify(&dirs, &id).is_err(), "no input can know the id that its chain must start from");
}

syshold_fuzz::target!(check);
