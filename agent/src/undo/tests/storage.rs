//! What saving costs.

use std::{
    fs,
    io::Write,
    os::unix::fs::{FileExt, MetadataExt},
    thread,
    time::{Duration, Instant},
};

use super::sandbox::{Sandbox, listing};
use crate::undo::{Change, disk};

const LARGE: usize = 8 << 20;

fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A child of another test may hold the descriptor for a moment.
fn plant(sandbox: &Sandbox, name: &str, content: &[u8]) {
    sandbox.outside_write(name, content);
    while disk::has_writer(&sandbox.object(name).unwrap()) == Some(true) {
        thread::sleep(Duration::from_millis(1));
    }
}

fn has(sandbox: &Sandbox, name: &str, content: &[u8]) -> bool {
    fs::read(sandbox.path(name)).unwrap() == content
}

#[test]
fn a_hundred_appends_store_nothing_of_a_large_file_and_one_copy_if_it_is_then_overwritten() {
    let (mut sandbox, log) = (Sandbox::new(), noise(1, LARGE));
    plant(&sandbox, "log", &log);
    for _ in 0..100 {
        sandbox.step();
        sandbox.append("log", "line\n").unwrap();
    }
    assert!(sandbox.stored() < 100);
    sandbox.write("log", "gone").unwrap();
    sandbox.end();
    assert!(sandbox.stored() < LARGE as u64 * 11 / 10);
    sandbox.undo(3);
    assert!(has(&sandbox, "log", &[&log[..], b"line\nline\n"].concat()));
    sandbox.undo(0);
    assert!(has(&sandbox, "log", &log));
}

#[test]
fn twenty_small_changes_to_a_database_store_less_than_two_copies() {
    let (mut sandbox, mut content) = (Sandbox::new(), noise(2, 20 << 20));
    plant(&sandbox, "db", &content);
    let mut halfway = Vec::new();
    for number in 1..=20 {
        sandbox.step();
        halfway = if number == 10 { content.clone() } else { halfway };
        // The header, a page in the middle, and an insertion that shifts all that follows.
        content[24] = number as u8;
        content[number * 500_000] ^= 1;
        content.splice(number * 900_000..number * 900_000, noise(3, 100));
        sandbox.write("db", &content).unwrap();
    }
    sandbox.end();
    let store = sandbox.dirs.state.join("store/v2");
    // Reflinked copies look whole, and share their extents.
    assert!(sandbox.stored() < 40 << 20 || listing(&store.join("recipes")).is_empty());
    sandbox.undo(10);
    assert!(has(&sandbox, "db", &halfway));
}

#[test]
fn a_rename_stores_nothing_however_deep_the_tree() {
    let mut sandbox = Sandbox::new();
    let deep = format!("tree/{}file", "d/".repeat(1100));
    fs::create_dir_all(sandbox.path(&deep).parent().unwrap()).unwrap();
    plant(&sandbox, &deep, b"deep");
    plant(&sandbox, "large", &noise(4, LARGE));
    sandbox.step();
    sandbox.rename("tree", "moved").and_then(|()| sandbox.rename("large", "moved/large")).unwrap();
    assert_eq!(sandbox.end().to_string(), "2 files renamed");
    assert!(sandbox.undo(0).0.is_whole() && sandbox.stored() <= 8);
    assert!(has(&sandbox, &deep, b"deep") && has(&sandbox, "large", &noise(4, LARGE)));
}

#[test]
fn a_deleted_file_is_linked_into_the_store_unless_it_could_still_change() {
    let (mut sandbox, content) = (Sandbox::new(), noise(5, 1 << 20));
    ["plain", "twinned", "open"].iter().for_each(|name| plant(&sandbox, name, &content));
    fs::hard_link(sandbox.path("twinned"), sandbox.path("twin")).unwrap();
    let (inode, writer) =
        (sandbox.path("plain").metadata().unwrap().ino(), fs::File::options().write(true).open(sandbox.path("open")));
    sandbox.step();
    ["plain", "twinned", "open"].iter().for_each(|name| sandbox.remove(name).unwrap());
    let linked = fs::read_dir(sandbox.dirs.state.join("store/v2/inodes")).unwrap();
    assert_eq!(linked.map(|entry| entry.unwrap().metadata().unwrap().ino()).collect::<Vec<u64>>(), [inode]);
    writer.unwrap().write_all(b"later").unwrap();
    sandbox.outside_write("twin", "later");
    sandbox.end();
    sandbox.undo(0);
    assert!(["plain", "twinned", "open"].iter().all(|name| has(&sandbox, name, &content)));
}

#[test]
fn a_file_whose_deletion_failed_does_not_change_its_saved_copy() {
    let (mut sandbox, content) = (Sandbox::new(), noise(6, 1 << 20));
    plant(&sandbox, "file", &content);
    sandbox.step();
    sandbox.recorder().record(&[Change::Delete(sandbox.object("file").unwrap())]).unwrap();
    sandbox.write("file", "gone").unwrap();
    assert_eq!(sandbox.path("file").metadata().unwrap().nlink(), 1);
    sandbox.end();
    sandbox.undo(0);
    assert!(has(&sandbox, "file", &content));
}

#[test]
fn a_full_store_gives_up_old_steps_before_it_refuses() {
    let mut sandbox = Sandbox::with(500_000, &[]);
    plant(&sandbox, "file", &noise(0, 60_000));
    for step in 1..=30 {
        sandbox.step();
        sandbox.write("file", noise(step, 60_000)).unwrap();
    }
    plant(&sandbox, "huge", &noise(99, 450_000));
    assert!(format!("{:#}", sandbox.write("huge", "").unwrap_err()).contains("at its limit"));
    sandbox.end();
    assert!(sandbox.stored() <= 500_000);
    assert!(sandbox.timeline().check_step(2).unwrap_err().to_string().contains("given up for room"));
    sandbox.undo(30);
    assert!(has(&sandbox, "file", &noise(29, 60_000)));
    sandbox.undo(0);
    assert!(has(&sandbox, "file", &noise(0, 60_000)));
}

#[test]
fn a_file_that_stays_open_is_saved_at_each_boundary_at_which_it_has_changed() {
    let mut sandbox = Sandbox::new();
    plant(&sandbox, "db", b"....");
    sandbox.step();
    let file = sandbox.open("db", false).unwrap();
    for (offset, change) in [(0, "a"), (1, ""), (1, "bc"), (3, "def")] {
        file.write_all_at(change.as_bytes(), offset).unwrap();
        sandbox.wrote("db", false);
        sandbox.step();
    }
    for (step, expected) in [(4, "abc."), (3, "a..."), (1, "....")] {
        sandbox.undo(step);
        assert_eq!(sandbox.read("db"), expected);
    }
    // The descriptor is still that of the file, and what it writes is still recorded.
    file.write_all_at(b"again", 0).unwrap();
    sandbox.wrote("db", false);
    assert_eq!(sandbox.read("db"), "again");
    sandbox.end();
    sandbox.undo(0);
    assert_eq!(sandbox.read("db"), "....");
}

#[test]
fn small_saves_go_on_while_a_large_one_is_under_way() {
    let mut sandbox = Sandbox::new();
    plant(&sandbox, "large", &noise(7, 1 << 20).repeat(96));
    plant(&sandbox, "small", b"small");
    sandbox.step();
    let [large, small] = ["large", "small"].map(|name| [Change::Write(sandbox.object(name).unwrap())]);
    let (recorder, start) = (sandbox.recorder(), Instant::now());
    thread::scope(|scope| {
        let saver = scope.spawn(|| recorder.record(&large).unwrap());
        let mut longest = Duration::ZERO;
        while !saver.is_finished() {
            let call = Instant::now();
            recorder.begin_step("small".into());
            recorder.record(&small).unwrap();
            longest = longest.max(call.elapsed());
        }
        assert!(longest < start.elapsed() / 2, "{longest:?} of {:?}", start.elapsed());
    });
}

#[test]
fn the_recorder_forgets_files_that_are_gone() {
    let mut sandbox = Sandbox::new();
    for _ in 0..300 {
        sandbox.step();
        sandbox.mkdir("scratch").and_then(|()| sandbox.write("scratch/file", "text")).unwrap();
        sandbox.step();
        sandbox.rename("scratch", "moved").and_then(|()| sandbox.remove("moved")).unwrap();
    }
    sandbox.step();
    assert!(sandbox.recorder().remembered() < 10, "{}", sandbox.recorder().remembered());
}
