//! The store and the journal by themselves, through the released interface.

use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use syshold_sys::files;

use crate::{
    action::Digest,
    call::Object,
    state::{Dirs, SandboxId},
    undo::{collect::DAY, state::State, store::Store, *},
};

struct Home {
    root: tempfile::TempDir,
    dirs: Dirs,
    limits: Limits,
}

fn witness<T>(work: impl FnOnce(&mut Witness<'_>) -> T) -> T {
    work(&mut Witness { is_own: &|_| false, is_disposable: &mut |_| false })
}

impl Home {
    fn with_room_for(size: u64) -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { dirs: Dirs::under(root.path()), root, limits: Limits { size, age: 30 * DAY } }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    fn start(&self) -> (SandboxId, Recorder) {
        let id = self.dirs.create_sandbox().unwrap();
        (id.clone(), Recorder::open(&self.dirs, &id, self.limits).unwrap())
    }

    /// Makes files, and has a run delete them in one call.
    fn delete(&self, recorder: &mut Recorder, contents: &[&str]) -> Result<()> {
        let paths: Vec<PathBuf> = (0..contents.len()).map(|n| self.path(&n.to_string())).collect();
        paths.iter().zip(contents).for_each(|(path, content)| fs::write(path, content).unwrap());
        let changes: Vec<Change> = paths.iter().map(|path| Change::Delete(Object::at(path, false).unwrap())).collect();
        witness(|witness| recorder.save(&changes, witness))?;
        Ok(paths.iter().try_for_each(fs::remove_file)?)
    }

    fn run(&self, contents: &[&str], days_ago: u32) -> Result<SandboxId> {
        let (id, mut recorder) = self.start();
        self.delete(&mut recorder, contents)?;
        witness(|witness| recorder.finish(witness))?;
        File::open(journal::path(&self.dirs, &id))?.set_modified(SystemTime::now() - days_ago * DAY)?;
        Ok(id)
    }

    fn plan(&self, id: &SandboxId) -> Plan {
        Plan::new(&Journal::read(&self.dirs, id).unwrap(), &[], false).unwrap()
    }

    fn apply(&self, plan: &Plan) -> Report {
        plan.reverse(&self.dirs, &self.dirs.find_sandbox(None).unwrap(), &[]).unwrap().1
    }

    fn has_saved(&self, content: &str) -> bool {
        let path = Store::open(&self.dirs).unwrap().whole(Digest::of(content.as_bytes()));
        fs::read(path).is_ok_and(|saved| saved == content.as_bytes())
    }
}

#[test]
fn equal_content_is_stored_once_and_privately() {
    let home = Home::with_room_for(4);
    (0..2).for_each(|_| drop(home.run(&["same", "same"], 0).unwrap()));
    let object = Store::open(&home.dirs).unwrap().whole(Digest::of(b"same"));
    assert_eq!(fs::read_dir(object.parent().unwrap()).unwrap().count(), 1);
    assert!(object.ancestors().take(5).all(|path| path.metadata().unwrap().mode() & 0o077 == 0));
}

#[test]
fn a_damaged_copy_is_not_trusted_by_a_later_save() {
    let home = Home::with_room_for(100);
    home.run(&["text"], 0).unwrap();
    fs::write(Store::open(&home.dirs).unwrap().whole(Digest::of(b"text")), "tent").unwrap();
    home.run(&["text"], 0).unwrap();
    assert!(home.has_saved("text"));
}

#[test]
fn a_call_that_cannot_be_saved_whole_records_nothing() {
    let home = Home::with_room_for(6);
    let (id, mut recorder) = home.start();
    let error = home.delete(&mut recorder, &["fits", "does not"]).unwrap_err();
    assert!(format!("{error:#}").contains("/1: its 8 B are more than the undo store's limit of 6 B"), "{error:#}");
    assert!(Journal::read(&home.dirs, &id).unwrap().paths.is_empty());
}

#[test]
fn a_full_store_forgets_old_runs_but_not_todays() {
    let home = Home::with_room_for(10);
    let (old, recent) = (home.run(&["aaaa"], 2).unwrap(), home.run(&["bbbb"], 0).unwrap());
    home.run(&["cccc"], 0).unwrap();
    assert_eq!([&old, &recent].map(|id| Journal::exists(&home.dirs, id)), [false, true]);
    assert!(format!("{:#}", home.run(&["dddd"], 0).unwrap_err()).contains("at its limit"));
    assert_eq!(["aaaa", "bbbb", "cccc"].map(|content| home.has_saved(content)), [false, true, true]);
}

#[test]
fn a_collection_keeps_what_a_younger_or_running_run_needs() {
    let home = Home::with_room_for(100);
    let old = home.run(&["old", "shared"], 31).unwrap();
    home.run(&["shared"], 29).unwrap();
    let (_, mut running) = home.start();
    home.delete(&mut running, &["live"]).unwrap();
    let Collected { forgotten, freed, left } = collect(&home.dirs, home.limits, DAY).unwrap();
    assert_eq!((forgotten, freed, left), (vec![old], 3, 10));
    collect(&home.dirs, Limits { size: 0, age: Duration::ZERO }, Duration::ZERO).unwrap();
    assert_eq!(["shared", "live"].map(|content| home.has_saved(content)), [false, true]);
}

#[test]
fn the_age_limit_is_applied_as_a_run_ends() {
    let home = Home::with_room_for(100);
    home.run(&["old"], 31).unwrap();
    File::open(Store::open(&home.dirs).unwrap().stamp()).unwrap().set_modified(SystemTime::now() - DAY).unwrap();
    home.run(&[], 0).unwrap();
    assert!(!home.has_saved("old"));
}

#[test]
fn a_journal_of_a_later_version_is_refused_and_its_content_kept() {
    let home = Home::with_room_for(100);
    let id = home.run(&["text"], 0).unwrap();
    fs::write(journal::path(&home.dirs, &id), "{\"kind\":\"start\",\"v\":3}\n").unwrap();
    assert!(Journal::read(&home.dirs, &id).unwrap_err().to_string().contains("format version 3"));
    assert!(collect(&home.dirs, home.limits, DAY).is_err() && home.has_saved("text"));
}

#[test]
fn a_path_that_changes_between_the_plan_and_the_yes_is_left() {
    let home = Home::with_room_for(100);
    let plan = home.plan(&home.run(&["one", "two"], 0).unwrap());
    fs::write(home.path("0"), "new").unwrap();
    assert!(home.apply(&plan).failures[0].ends_with("/0: it has changed since the plan was made"));
    assert_eq!(["0", "1"].map(|name| fs::read_to_string(home.path(name)).unwrap()), ["new", "two"]);
}

#[test]
fn a_deleted_file_comes_back_with_its_time_and_attributes() {
    let home = Home::with_room_for(100);
    let (path, then) = (home.path("photo"), SystemTime::UNIX_EPOCH + Duration::new(1_000_000, 5));
    File::create(&path).unwrap().set_modified(then).unwrap();
    files::set_attribute(&path, c"user.tag", b"\xff\0").unwrap();
    fs::set_permissions(&path, PermissionsExt::from_mode(0o2751)).unwrap();
    let (id, mut recorder) = home.start();
    witness(|witness| recorder.save(&[Change::Delete(Object::at(&path, false).unwrap())], witness)).unwrap();
    fs::remove_file(&path).unwrap();
    witness(|witness| recorder.finish(witness)).unwrap();
    assert_eq!(home.apply(&home.plan(&id)).done, 1);
    let metadata = path.metadata().unwrap();
    assert_eq!((metadata.modified().unwrap(), metadata.mode() & 0o7777), (then, 0o2751));
    assert_eq!(files::get_attribute(&path, c"user.tag").unwrap(), b"\xff\0");
}

#[test]
fn the_committed_version_1_journal_and_store_still_undo() {
    let clean = include_str!("../fixtures/v1.jsonl");
    for text in [clean.to_owned(), format!("\u{feff}{}", clean.replace('\n', "\r\n"))] {
        let home = Home::with_room_for(100);
        let id = home.dirs.create_sandbox().unwrap();
        fs::write(journal::path(&home.dirs, &id), text.replace("/work/", home.path("").to_str().unwrap())).unwrap();
        let objects = home.dirs.state.join("store/v1/objects");
        fs::create_dir_all(&objects).unwrap();
        fs::write(objects.join("2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"), "hello").unwrap();
        std::os::unix::fs::symlink("elsewhere", home.path("made")).unwrap();

        let plan = home.plan(&id);
        assert_eq!((home.apply(&plan).done, plan.problems), (5, vec![]));
        assert_eq!(fs::read_to_string(home.path("dir/a\nb")).unwrap(), "hello");
        assert_eq!(fs::read_link(home.path("link")).unwrap(), Path::new("dir"));
        assert!(matches!(State::of(&Object::at(&home.path("pipe"), false).unwrap()), Ok(State::Fifo(_))));
        assert!(home.path("made").symlink_metadata().is_err());
    }
}

#[test]
fn damaged_lines_are_named_and_the_rest_is_restored() {
    let home = Home::with_room_for(100);
    let id = home.run(&["one", "two", "three"], 0).unwrap();
    let text = fs::read_to_string(journal::path(&home.dirs, &id)).unwrap();
    fs::write(journal::path(&home.dirs, &id), text.replacen("before", "be\0", 1).replace("/1\"", "/../1\"")).unwrap();
    let plan = home.plan(&id);
    assert_eq!(plan.problems[..2], [2, 3].map(|line| format!("line {line} of the undo journal is damaged")));
    assert_eq!((home.apply(&plan).done, fs::read_to_string(home.path("2")).unwrap().as_str()), (1, "three"));
}
