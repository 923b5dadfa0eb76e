//! Random file and git operations from a sandbox and from outside, then undo to a random step.
//!
//! The sandbox has `alone/` to itself, and shares `both/` and the repository. Each line that the outsider writes is
//! unique, so that it can be looked for. `SYSHOLD_TEST_SEEDS=0..10000` tries other cases than the usual ones.

use std::{collections::BTreeSet, env, fs, ops::Range, path::PathBuf};

use fastrand::Rng;

use super::sandbox::{Sandbox, Snapshot, listing};
use crate::undo::{Scope, Step, journal};

const SEEDS: Range<u64> = 0..200;
const OUTSIDE: &str = "outside-";

struct Case {
    sandbox: Sandbox,
    random: Rng,
    count: usize,
    /// How `alone/` was as each step began, and the references.
    snapshots: Vec<(Snapshot, String)>,
    /// The outsider's lines, and those of them that were in a file which the sandbox then destroyed.
    lines: BTreeSet<String>,
    displaced: BTreeSet<String>,
    has_git: bool,
    shares_git: bool,
    /// What was done, for when the case fails.
    story: Vec<String>,
}

impl Case {
    fn name(&mut self, zone: &str) -> PathBuf {
        let depth = self.random.choice([1, 1, 1, 2, 2, 3]).unwrap();
        [zone].into_iter().chain((0..depth).map(|_| self.random.choice(["a", "b", "c"]).unwrap())).collect()
    }

    /// Mostly one that is there.
    fn old_name(&mut self, zone: &str) -> PathBuf {
        let names = listing(&self.sandbox.path(zone)).into_keys().collect::<Vec<PathBuf>>();
        let name = self.random.choice(names).filter(|_| self.random.u8(..6) > 0);
        name.map_or_else(|| self.name(zone), |name| PathBuf::from(zone).join(name))
    }

    fn line(&mut self, author: &str) -> String {
        self.count += 1;
        format!("{author}{}.\n", self.count)
    }

    fn text(&mut self, author: &str) -> String {
        (0..self.random.usize(1..7)).map(|_| self.line(author)).collect()
    }

    fn edited(&mut self, name: &PathBuf, author: &str) -> String {
        let old = fs::read_to_string(self.sandbox.path(name)).unwrap_or_default();
        let mut lines: Vec<String> = old.split_inclusive('\n').map(str::to_owned).collect();
        let (at, line) = (self.random.usize(..=lines.len()), self.line(author));
        lines.insert(at, line);
        lines.concat()
    }

    fn outside_lines(&self, name: impl Into<PathBuf>) -> BTreeSet<String> {
        let path = self.sandbox.path(name.into());
        let contents = listing(&path).into_values().flatten().chain(fs::read(&path));
        let lines = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect::<Vec<_>>();
        contents.flat_map(lines).filter(|line| line.starts_with(OUTSIDE)).collect()
    }

    fn build(&mut self, zone: &str) {
        fs::create_dir(self.sandbox.path(zone)).unwrap();
        for _ in 0..8 {
            let (name, other) = (self.name(zone), self.name(zone));
            let [path, other] = [name, other].map(|name| self.sandbox.path(name));
            let _ = match self.random.u8(..8) {
                0..3 => fs::create_dir(path),
                3 => fs::hard_link(other, path),
                _ => fs::write(path, self.text("old-")),
            };
        }
    }

    /// Many operations fail, as a path is often missing or of the wrong type.
    fn sandbox_acts(&mut self, zone: &str) {
        let (old, new) = (self.old_name(zone), self.name(zone));
        let operations = ["create", "write", "edit", "replace", "append", "remove", "rename", "rename", "mkdir"];
        let operation =
            self.random.choice([&operations[..], &["exchange", "link", "chmod", "symlink"]].concat()).unwrap();
        let at_stake = match operation {
            "write" | "remove" | "replace" => self.outside_lines(&old),
            "create" | "rename" => self.outside_lines(&new),
            _ => BTreeSet::new(),
        };
        self.displaced.extend(at_stake);
        let is_large = zone == "alone" && self.random.u8(..40) == 0;
        let (text, edited) =
            (self.text("own-") + &"large\n".repeat(if is_large { 12_000 } else { 0 }), self.edited(&old, "own-"));
        let outcome = match operation {
            "create" => self.sandbox.write(&new, text),
            "write" => self.sandbox.write(&old, text),
            "edit" => self.sandbox.write(&old, edited),
            "replace" => self.sandbox.replace(&old, edited),
            "append" => self.sandbox.append(&old, text),
            "remove" => self.sandbox.remove(&old),
            "rename" => self.sandbox.rename(&old, &new),
            "exchange" => self.sandbox.exchange(&old, &new),
            "link" => self.sandbox.link(&old, &new),
            "chmod" => self.sandbox.chmod(&old, self.random.choice([0o700, 0o750, 0o755]).unwrap()),
            "mkdir" => self.sandbox.mkdir(&new),
            _ => self.sandbox.symlink(&new),
        };
        self.story.push(format!("{operation} {old:?} {new:?}: {}", if outcome.is_ok() { "done" } else { "failed" }));
    }

    fn outsider_acts(&mut self) {
        let name = if self.random.bool() { self.old_name("both") } else { self.name("both") };
        let (path, operation) =
            (self.sandbox.path(&name), self.random.choice(["edit", "edit", "save", "mkdir", "rm"]).unwrap());
        let is_file = path.symlink_metadata().map_or(path.parent().unwrap().is_dir(), |found| found.is_file());
        let text = self.edited(&name, OUTSIDE);
        match operation {
            "edit" if is_file => self.sandbox.outside_write(&name, text),
            "save" if is_file => {
                self.sandbox.outside_write("draft", text);
                fs::rename(self.sandbox.path("draft"), &path).unwrap();
            }
            "mkdir" => drop(fs::create_dir(&path)),
            "rm" if is_file => {
                // It may live on under a name that only the sandbox gave it.
                self.displaced.extend(self.outside_lines(&name));
                self.lines = &self.lines - &self.outside_lines(&name);
                return self.story.extend(fs::remove_file(&path).ok().map(|()| format!("OUTSIDE rm {name:?}")));
            }
            _ => return,
        }
        self.lines.extend(self.outside_lines(&name));
        self.story.push(format!("OUTSIDE {operation} {name:?} {}", self.count));
    }

    fn git_acts(&mut self, is_outside: bool) {
        let (message, branch) = (self.line(if is_outside { OUTSIDE } else { "own-" }), self.random.u8(..2));
        let command = match self.random.u8(..14) {
            0..4 => format!("commit -q --allow-empty -m {}", message.trim()),
            4 => format!("commit -q --allow-empty --amend -m {}", message.trim()),
            5 | 6 => "add alone".to_owned(),
            7 => format!("branch -f b{branch}"),
            8 => format!("symbolic-ref HEAD refs/heads/b{branch}"),
            9 => format!("branch -D b{branch}"),
            10 => format!("tag -f t{branch}"),
            11 => {
                self.random.choice(["reset -q --soft HEAD~".to_owned(), format!("reset -q --soft b{branch}")]).unwrap()
            }
            12 => "pack-refs --all".to_owned(),
            _ => self.random.choice(["repack -adq", "gc -q --prune=now", "status"]).unwrap().to_owned(),
        };
        let outcome =
            if is_outside { self.sandbox.outside_git(&command).map(drop) } else { self.sandbox.git(&command) };
        self.story.push(format!("{}git {command}: {}", if is_outside { "OUTSIDE " } else { "" }, outcome.is_ok()));
    }

    fn references(&self) -> String {
        let files = listing(&self.sandbox.path(".git")).into_iter();
        let is_state =
            |name: &PathBuf| ["refs", "packed-refs", "HEAD", "index"].iter().any(|top| name.starts_with(top));
        let lines = files.filter(|(name, _)| is_state(name)).filter_map(|(name, content)| Some((name, content?)));
        lines.map(|(name, content)| format!("{name:?} {}\n", content.escape_ascii())).collect()
    }

    fn outside_commits(&self) -> BTreeSet<String> {
        let log =
            if self.shares_git { self.sandbox.outside_git("log --all --format=%s").unwrap() } else { String::new() };
        log.lines().filter(|subject| subject.starts_with(OUTSIDE)).map(str::to_owned).collect()
    }

    /// Says whether the undo changed anything.
    fn undo_and_check(&mut self, is_live: bool) -> bool {
        let step = self.random.usize(..=self.snapshots.len());
        let (expected, references) = self.snapshots[step.saturating_sub(1)].clone();
        let (lines, commits) = (self.outside_lines("both"), self.outside_commits());
        let before = [self.sandbox.snapshot("alone"), self.sandbox.snapshot("both")];
        let (plan, id) = self.sandbox.undo(step as u32);
        self.story.push(format!("undo to {step}: {:#?} {:?}", plan.steps, plan.problems));

        assert_eq!(self.sandbox.snapshot("alone"), expected, "what only the sandbox touched");
        let on_disk = self.outside_lines("both");
        assert_eq!(&(&lines - &on_disk) - &self.displaced, BTreeSet::new(), "lines taken off the disk");
        let in_store = self.outside_lines(self.sandbox.dirs.state.join("store"));
        assert_eq!(&(&self.lines - &on_disk) - &in_store, BTreeSet::new(), "lines that are nowhere");
        if self.has_git {
            self.sandbox.outside_git("fsck --no-dangling").unwrap();
            assert_eq!(&commits - &self.outside_commits(), BTreeSet::new(), "commits that are lost");
            // Going forward again after an undo may be refused: that would drop a commit which is not the sandbox's.
            let is_redo = self.story.iter().filter(|line| line.starts_with("undo")).count() > 1 && !plan.is_whole();
            assert!(self.shares_git || is_redo || self.references() == references, "references");
        }
        if !is_live {
            let after = self.sandbox.snapshot("both");
            let (again, _) = self.sandbox.undo(step as u32);
            // What the first undo saved may be the very version that a merge had lacked.
            if again.steps.iter().any(|step| step.verb() == "merge") {
                assert_eq!(&on_disk - &self.outside_lines("both"), BTreeSet::new(), "lines that a second undo took");
                return id.is_some();
            }
            let is_in_git = |step: &Step| step.git_dir().is_some() && self.shares_git;
            assert!(again.steps.iter().all(|step| !step.is_active() || is_in_git(step)), "a second undo: {again:#?}");
            assert_eq!(self.sandbox.snapshot("both"), after);
            if let Some(id) = &id {
                self.sandbox.undo_run(id, Scope::default());
                assert_eq!([self.sandbox.snapshot("alone"), self.sandbox.snapshot("both")], before, "undoing the undo");
            }
        }
        id.is_some()
    }

    fn play(&mut self) -> bool {
        ["alone", "both"].into_iter().for_each(|zone| self.build(zone));
        if self.has_git {
            for command in ["init -q -b main --template=", "commit -q --allow-empty -m first"] {
                self.sandbox.outside_git(command).unwrap();
            }
        }
        for _ in 0..self.random.usize(1..6) {
            self.snapshots.push((self.sandbox.snapshot("alone"), self.references()));
            self.story.push(format!("step {}", self.snapshots.len()));
            self.sandbox.boundary();
            for _ in 0..self.random.usize(1..9) {
                // A checkpoint runs beside the next step, and may come at any point in it.
                match self.random.u8(..24) {
                    0..5 => {
                        self.sandbox.recorder().checkpoint().map(|()| self.story.push("checkpoint".into())).unwrap()
                    }
                    5 => self.sandbox.recorder().note_versions().map(|_| self.story.push("mid-step".into())).unwrap(),
                    _ => {}
                }
                match self.random.u8(..40) {
                    0 => drop(self.undo_and_check(true)),
                    1..9 if self.has_git => self.git_acts(false),
                    9..14 if self.shares_git => self.git_acts(true),
                    1..20 => self.sandbox_acts("alone"),
                    20..32 => self.sandbox_acts("both"),
                    _ => self.outsider_acts(),
                }
            }
        }
        self.sandbox.end();
        self.story.push("end".into());
        (0..self.random.u8(..2)).for_each(|_| self.outsider_acts());
        if self.shares_git && self.random.bool() {
            self.git_acts(true);
        }
        self.undo_and_check(false)
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = fs::read_to_string(journal::path(&self.sandbox.dirs, &self.sandbox.id)).unwrap_or_default();
            eprintln!("{}\n{journal}", self.story.join("\n"));
        }
    }
}

#[test]
fn undo_to_any_step_takes_back_the_sandboxs_work_and_nobody_elses() {
    let seeds = env::var("SYSHOLD_TEST_SEEDS").map_or(SEEDS, |range| {
        let (from, to) = range.split_once("..").expect("a range such as 0..10");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let play = |seed: &u64| {
        let (snapshots, lines, displaced) = Default::default();
        let (has_git, shares_git, story) = (seed.is_multiple_of(5), seed % 15 >= 5, vec![format!("seed {seed}")]);
        let (sandbox, random, shares_git) = (Sandbox::new(), Rng::with_seed(*seed), has_git && shares_git);
        Case { sandbox, random, count: 0, snapshots, lines, displaced, has_git, shares_git, story }.play()
    };
    let (count, undone) = (seeds.clone().count(), seeds.filter(play).count());
    eprintln!("{count} cases, of which {undone} had something to undo at the end");
    assert!(count < 20 || undone * 2 > count, "too little was changed to prove anything");
}
