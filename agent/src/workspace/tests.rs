//! Against repositories that the real git made.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::*;

const REPOSITORY: &str = "
    git init -q $INIT . && mkdir src && echo code > src/main.c && echo '# Demo' > README.md
    printf '*.o\\nnode_modules/\\n.env.local\\n' > .gitignore && git add . && git commit -qm first
    echo 'the only copy' > notes.md && echo TOKEN=fake > .env.local
";

/// A throwaway home with a repository in `project`.
pub(crate) struct Fixture {
    _directory: tempfile::TempDir,
    pub home: PathBuf,
    pub root: PathBuf,
}

impl Fixture {
    pub fn new(setup: &str) -> Self {
        Self::bare(&format!("{REPOSITORY}\n{setup}"))
    }

    pub fn bare(setup: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        let fixture = Self { _directory: directory, root: home.join("project"), home };
        fs::create_dir(&fixture.root).unwrap();
        fs::write(fixture.home.join(".gitconfig"), "[user]\nname=T\nemail=t@example.test\n[protocol]\nallow=always\n")
            .unwrap();
        fixture.sh(setup);
        fixture
    }

    pub fn sh(&self, script: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.root).env_clear().env("HOME", &self.home);
        let output = shell.env("PATH", "/usr/local/bin:/usr/bin:/bin").output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn workspace(&self, at: &str) -> Workspace {
        Workspace::discover(&self.root.join(at)).unwrap()
    }
}

fn has_copy(workspace: &mut Workspace, name: &str) -> bool {
    let file = Object::at(&workspace.root().join(name), false).unwrap();
    let blob = workspace.blob(&file);
    workspace.has_copy(&file.path, &blob)
}

fn status(workspace: &mut Workspace, name: &str) -> Facts {
    workspace.status(&workspace.root().join(name), false)
}

#[test]
fn every_way_that_git_stores_a_repository_is_read() {
    let variants = [
        ("", "true"),
        ("", "git gc -q"),
        ("", "git update-index --index-version 4"),
        ("", "git add -N notes.md"),
        ("", "git update-index --split-index"),
        ("--object-format=sha256", "true"),
        ("--object-format=sha256", "git gc -q"),
        ("", "mv .git ../origin.git; git clone -qs ../origin.git ../copy; mv ../copy/.git .git"),
    ];
    for (init, then) in variants {
        let fixture = Fixture::bare(&format!("INIT={init}\n{REPOSITORY}\n{then}"));
        let workspace = &mut fixture.workspace("");
        assert!(has_copy(workspace, "src/main.c") && !has_copy(workspace, "notes.md"), "{init} {then}");
        assert_eq!(status(workspace, "src/main.c"), Facts::TRACKED, "{init} {then}");
        assert!(workspace.take_notes().is_empty());
    }
}

#[test]
fn a_copy_is_a_matter_of_content() {
    let fixture = Fixture::new("ln -s README.md link; git add link; printf '# Demo\\r\\n' > dos.md");
    let workspace = &mut fixture.workspace("");
    assert!(has_copy(workspace, "link") && has_copy(workspace, "dos.md"));
    fixture.sh("cp -p src/main.c ../was; echo edit > src/main.c; touch -r ../was src/main.c");
    assert!(!has_copy(workspace, "src/main.c"));
    fixture.sh("git stash create");
    assert!(has_copy(workspace, "src/main.c"));
}

#[test]
fn an_index_that_claims_content_proves_nothing() {
    let fixture = Fixture::new("git update-index --add --info-only notes.md");
    assert!(!has_copy(&mut fixture.workspace(""), "notes.md"));
}

#[test]
fn a_hostile_index_leaves_no_copy_and_nothing_disposable() {
    for damage in [
        "echo junk > .git/index",
        ": > .git/index",
        "printf X | dd of=.git/index bs=1 seek=80 conv=notrunc",
        "rm .git/index; mkfifo .git/index",
        "ln -sf /dev/zero .git/index",
        "truncate -s 1T .git/index",
    ] {
        let fixture = Fixture::new(damage);
        let workspace = &mut fixture.workspace("");
        assert!(!has_copy(workspace, "README.md"), "{damage}");
        assert!(workspace.may_track_within(&fixture.root.join("target")), "{damage}");
        assert_eq!(workspace.take_notes().len(), 1, "{damage}");
    }
}

#[test]
fn worktrees_submodules_and_subdirectories_find_their_git_directory() {
    let fixture = Fixture::new("git worktree add -q ../linked; git clone -q . ../lib; git submodule -q add ../lib lib");
    for (at, git_dir, file) in
        [("../linked", ".git", "README.md"), ("src", ".git", "main.c"), ("lib", ".git/modules/lib", "README.md")]
    {
        let workspace = &mut fixture.workspace(at);
        assert_eq!(workspace.git_dirs(), [fixture.root.join(git_dir)]);
        assert!(has_copy(workspace, file) && status(workspace, file) == Facts::TRACKED, "{at}");
    }
    assert_eq!(status(&mut fixture.workspace(""), "lib/README.md"), Facts::TRACKED);
}

#[test]
fn a_pointer_opens_nothing_that_does_not_point_back() {
    let fixture = Fixture::new("git worktree add -q ../linked; mkdir ../trap");
    for trap in [
        "echo \"gitdir: $HOME\" > .git",
        "echo 'gitdir: ../project/.git' > .git",
        "cp ../linked/.git .git",
        "ln -s ../project/.git .git",
        "ln -s ../linked/.git .git",
        "mkfifo .git",
        "git init -q .; echo ../../project/.git > .git/commondir",
    ] {
        fixture.sh(&format!("cd ../trap; rm -rf .git; {trap}"));
        let git_dirs = fixture.workspace("../trap").git_dirs();
        assert!(git_dirs.iter().all(|path| path.starts_with(fixture.home.join("trap"))), "{trap}: {git_dirs:?}");
    }
}

#[test]
fn a_repository_made_during_the_run_counts() {
    let fixture = Fixture::bare("mkdir target; echo text > target/a");
    let workspace = &mut fixture.workspace("");
    assert!(!has_copy(workspace, "target/a") && !workspace.may_track_within(&fixture.root.join("target")));
    fixture.sh("git init -q .; git add .");
    assert!(has_copy(workspace, "target/a") && workspace.may_track_within(&fixture.root.join("target")));
}

#[test]
fn ignore_rules_agree_with_git() {
    let fixture = Fixture::new(
        "printf '\\357\\273\\277!keep.o\\r\\n/gen\\r\\n' > src/.gitignore; echo '*.log' > .git/info/exclude
         mkdir node_modules fifo; echo '!x' > node_modules/.gitignore; mkfifo fifo/.gitignore",
    );
    let workspace = &mut fixture.workspace("");
    for name in ["a.o", "src/a.o", "src/keep.o", "src/gen/x", "gen/x", "a.log", "node_modules/x", "notes.md"] {
        let git = Command::new("git").args(["check-ignore", "-q", name]).current_dir(&fixture.root).status().unwrap();
        assert_eq!(status(workspace, name) == Facts::IGNORED, git.success(), "{name}");
    }
    assert_eq!(status(workspace, "fifo/a.o"), Facts::IGNORED);
}

#[test]
fn hooks_are_found_through_includes() {
    let fixture = Fixture::new("git config include.path ../shared; git config -f shared core.hooksPath .husky");
    let triggers = fixture.workspace("").triggers(&fixture.home);
    assert!(triggers.hook_dirs.contains(&fixture.root.join(".husky")));
    assert!(triggers.configs.iter().any(|path| path.ends_with(Path::new("../shared"))));
}

#[test]
fn what_was_tracked_stays_so_when_the_repository_goes() {
    let fixture = Fixture::new(
        "mkdir target; echo a > target/a; git add target; git init -q lib; cd lib; mkdir venv; echo b > venv/b; git add .",
    );
    let workspace = &mut fixture.workspace("");
    workspace.will_change(&fixture.root.join("lib/.git/HEAD"));
    fixture.sh("rm -rf .git lib/.git");
    let tracked = ["target", "lib/venv", "lib/target"].map(|name| workspace.may_track_within(&fixture.root.join(name)));
    assert_eq!(tracked, [true, true, false]);
}

#[test]
fn the_store_of_large_files_is_a_copy() {
    let fixture = Fixture::new(
        r"place=.git/lfs/objects/$(sha256sum notes.md | sed -E 's|(..)(..)(.{60}).*|\1/\2/\1\2\3|')
          install -D notes.md $place",
    );
    let workspace = &mut fixture.workspace("");
    assert!(has_copy(workspace, "notes.md") && !has_copy(workspace, ".env.local"));
}
