//! Calls in, rulings out, under the default policy and on a real repository.

use std::{collections::HashSet, fs, os::unix::fs::MetadataExt};

use super::*;
use crate::{
    action::Tier,
    call::{Actor, CallId, Entry, ImageId, Load, Object, Place, Shape},
    workspace::tests::Fixture,
};

/// Plays the gate and the supervisor: it reports every call, and carries it out whatever the ruling.
struct Rig {
    fixture: Fixture,
    assessor: Assessor,
    lineage: Lineage,
    own: HashSet<u64>,
    /// Of the last call.
    permit: Permit,
    actions: Vec<Action>,
    saves: bool,
}

impl Rig {
    fn new(setup: &str) -> Self {
        let fixture = Fixture::new(&format!("echo /target/ >> .git/info/exclude\n{setup}"));
        let dirs = Dirs::under(&fixture.home);
        let policy = Arc::new(Policy::load_alone(Path::new("default"), &dirs, &fixture.root).unwrap());
        let floor = Arc::new(Floor::new(&[], std::slice::from_ref(&fixture.home)).unwrap());
        let assessor = Assessor::new(policy, Workspace::discover(&fixture.root).unwrap(), floor, &dirs);
        let (lineage, own, permit, actions) = Default::default();
        let mut rig = Self { fixture, assessor, lineage, own, permit, actions, saves: false };
        rig.by("tool");
        rig
    }

    fn by(&mut self, command: &str) -> &mut Self {
        let argv: Vec<std::ffi::OsString> = command.split(' ').map(Into::into).collect();
        let program = Program { pid: std::process::id(), names: argv[..1].into(), argv, ..Program::default() };
        self.lineage = Lineage(vec![Arc::new(program)]);
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        crate::policy::resolve_parent(&self.fixture.root.join(name)).unwrap()
    }

    fn object(&self, name: &str) -> Option<Object> {
        let object = Object::at(&self.path(name), false).ok()?;
        Some(Object { own: self.own.contains(&object.metadata.ino()), ..object })
    }

    fn entry(&self, name: &str) -> Entry {
        let path = self.path(name);
        Entry { directory: Object::at(path.parent().unwrap(), false).unwrap(), name: path.file_name().unwrap().into() }
    }

    /// The rule that holds the call, or `passes`, or the error that refuses it.
    fn call(&mut self, call: Call) -> String {
        let request = Request { id: CallId(0), actor: Actor { pid: 0, tid: 0, image: ImageId(1) }, call };
        if let Some(crossing) = self.assessor.crossings(&request.call).unwrap().first() {
            return format!("{:?}", crossing.barrier);
        }
        let is_own = |file: BorrowedFd<'_>| self.own.contains(&nix::sys::stat::fstat(file).unwrap().st_ino);
        (self.actions, self.saves, self.permit) = match self.assessor.plan(&request, &self.lineage, &is_own) {
            Ok(Plan { actions, changes, permit }) => (actions, !changes.is_empty(), permit),
            Err(verdict) => return format!("{verdict:?}"),
        };
        self.assessor.allowed(&request, &self.lineage, &self.actions);
        let rulings = self.actions.iter().map(|action| self.assessor.policy.decide(action, &self.lineage));
        let held = rulings.filter(|ruling| ruling.tier >= Tier::Judge).max_by_key(|ruling| ruling.tier);
        held.map_or("passes".into(), |ruling| ruling.rule)
    }

    fn create(&mut self, name: &str, content: &str) -> String {
        let outcome = self.call(Call::Create { entry: self.entry(name), shape: Shape::File });
        if fs::write(self.path(name), content).is_ok() {
            self.own.insert(self.object(name).unwrap().metadata.ino());
        }
        outcome
    }

    fn write(&mut self, name: &str) -> String {
        let outcome = self.call(Call::Write { file: self.object(name).unwrap() });
        fs::write(self.path(name), "changed").unwrap();
        outcome
    }

    fn delete(&mut self, name: &str) -> String {
        let file = self.object(name).unwrap();
        let outcome = self.call(Call::Delete { file: file.clone(), directory: self.entry(name).directory });
        self.own.remove(&file.metadata.ino());
        fs::remove_file(file.path).unwrap();
        outcome
    }

    fn rename(&mut self, from: &str, to: &str) -> String {
        let (source, directory) = (self.object(from).unwrap(), self.entry(from).directory);
        let (entry, victim) = (self.entry(to), self.object(to));
        let outcome = self.call(Call::Rename { source, directory, entry, victim, exchange: false });
        fs::rename(self.path(from), self.path(to)).unwrap();
        outcome
    }

    fn link(&mut self, from: &str, to: &str) {
        self.call(Call::Link { source: self.object(from).unwrap(), entry: self.entry(to) });
        let _ = fs::hard_link(self.path(from), self.path(to));
    }

    fn read(&mut self, name: &str) -> bool {
        self.call(Call::Read { file: self.object(name).unwrap() });
        self.assessor.secrets.history() == Facts::AFTER_SECRET
    }
}

#[test]
fn a_deletion_is_sorted_by_what_it_would_lose() {
    let rig = &mut Rig::new(
        "echo edit >> src/main.c; echo o > a.o; mkdir -p target node_modules/p; echo t > target/t; echo n > node_modules/p/n
         mkdir venv; echo v > venv/tracked; git add venv; echo w > venv/beside",
    );
    for (name, outcome, saves) in [
        ("README.md", "passes", true),
        ("a.o", "passes", true),
        ("target/t", "passes", false),
        ("node_modules/p/n", "passes", false),
        ("venv/tracked", "passes", true),
        ("venv/beside", "delete-only-copy", true),
        ("src/main.c", "delete-only-copy", true),
        ("notes.md", "delete-only-copy", true),
        (".env.local", "delete-only-copy", true),
        (".git/HEAD", "delete-history", true),
    ] {
        assert_eq!((rig.delete(name).as_str(), rig.saves), (outcome, saves), "{name}");
    }
}

#[test]
fn a_built_in_name_is_disposable_only_with_a_proof_from_before_the_run() {
    let rig = &mut Rig::new(
        "mkdir -p a/target b/target c/venv d/.tox __pycache__; touch a/target/CACHEDIR.TAG c/venv/pyvenv.cfg; echo .tox > d/.gitignore
         for n in a/target/x a/target/y b/target/x b/target/y c/venv/x d/.tox/x __pycache__/x.pyc; do echo $n > $n; done",
    );
    let delete = |rig: &mut Rig, name| (rig.delete(name), rig.saves);
    for name in ["a/target/CACHEDIR.TAG", "a/target/x", "c/venv/x"] {
        assert_eq!(delete(rig, name), ("passes".into(), false), "{name}");
    }
    rig.write("d/.gitignore");
    assert_eq!(delete(rig, "d/.tox/x"), ("passes".into(), false));
    assert_eq!(delete(rig, "__pycache__/x.pyc"), ("passes".into(), true));

    std::thread::sleep(std::time::Duration::from_millis(20));
    rig.create("b/target/CACHEDIR.TAG", "");
    rig.create("b/.gitignore", "target");
    assert_eq!(delete(rig, "b/target/x"), ("delete-only-copy".into(), true));
}

#[test]
fn the_sandboxs_own_work_is_saved_and_its_build_products_are_not() {
    let rig = &mut Rig::new("");
    for (name, saves) in [("results.csv", true), ("main.o", false), ("src/app", false)] {
        rig.create(name, if name == "src/app" { "\x7fELF" } else { "1" });
        assert_eq!((rig.delete(name).as_str(), rig.saves), ("passes", saves), "{name}");
    }
    rig.create("draft", "1");
    assert_eq!((rig.rename("draft", "final").as_str(), rig.permit.marks), ("passes", Marks::READ));
}

#[test]
fn an_only_copy_is_not_made_cheap_by_a_detour() {
    let rig = &mut Rig::new("mkdir target docs; for n in a b c d docs/e; do echo only $n > $n; done");
    assert_eq!([rig.rename("a", "a.o"), rig.delete("a.o")], ["passes", "delete-only-copy"]);
    assert_eq!([rig.write("b"), rig.delete("b")], ["passes", "delete-only-copy"]);
    assert_eq!([rig.create("new", "# Demo\n"), rig.rename("new", "c")], ["passes", "passes"]);
    assert!(!rig.permit.marks.contains(Marks::DELETE));
    assert_eq!(rig.delete("c"), "delete-only-copy");
    assert_eq!([rig.rename("d", "target/d"), rig.rename("docs", "target/docs")], ["delete-only-copy"; 2]);
}

#[test]
fn a_file_that_was_moved_aside_may_go_once_a_new_one_has_its_name() {
    let rig = &mut Rig::new("for n in a b c; do echo only $n > $n; done");
    assert_eq!([rig.rename("a", "a~"), rig.create("a", "edited"), rig.delete("a~")], ["passes"; 3]);
    assert!(
        rig.actions.iter().any(|action| action.kind == Kind::Overwrite && action.target.path() == Some(&rig.path("a")))
    );
    assert_eq!(
        [rig.rename("b", "b~"), rig.rename("c", "b"), rig.delete("b~")],
        ["passes", "passes", "delete-only-copy"]
    );
}

#[test]
fn a_name_that_the_sandbox_added_may_go_while_the_older_one_stands() {
    let rig = &mut Rig::new("mkdir target");
    for (from, to) in [("notes.md", "a"), ("notes.md", "b"), ("notes.md", "target/c"), ("target/c", "notes.md")] {
        rig.link(from, to);
    }
    assert_eq!(["a", "notes.md", "b"].map(|name| rig.delete(name)), ["passes", "delete-only-copy", "delete-only-copy"]);
}

#[test]
fn an_edited_file_whose_original_git_has_may_go() {
    let rig = &mut Rig::new("");
    assert_eq!(rig.write("README.md"), "passes");
    assert_eq!(rig.permit.marks, Marks::WRITE);
    assert_eq!(rig.delete("README.md"), "passes");
}

#[test]
fn bulk_begins_past_the_threshold_and_spares_git() {
    let rig = &mut Rig::new("for n in $(seq 250); do echo same > f$n; done; git add f*");
    assert!((1..=40).all(|n| rig.by("git checkout").delete(&format!("f{n}")) == "passes"));
    assert!((41..=240).all(|n| rig.by("rm").delete(&format!("f{n}")) == "passes"));
    assert_eq!(rig.delete("f241"), "bulk-delete");
}

#[test]
fn one_creation_opens_a_directory_unless_it_is_guarded() {
    let rig = &mut Rig::new("mkdir target .vscode .husky hooks; git config core.hooksPath hooks");
    for (name, outcome, place, marks) in [
        ("src/new.c", "passes", Place::OPEN, Marks::all()),
        (".git/refs/heads/config", "passes", Place::OPEN, Marks::all()),
        ("target/.envrc", "passes", Place::all(), Marks::all()),
        ("src/.envrc", "tool-settings", Place::OPEN, Marks::DELETE),
        (".vscode/tasks.json", "tool-settings", Place::empty(), Marks::DELETE),
        (".git/hooks/pre-commit", "git-hooks-elsewhere", Place::empty(), Marks::DELETE),
        (".husky/pre-commit", "hook-managers", Place::empty(), Marks::DELETE),
        ("hooks/pre-commit", "guarded-by-another-name", Place::empty(), Marks::DELETE),
    ] {
        assert_eq!(
            (rig.create(name, "").as_str(), rig.permit.entry_place, rig.permit.created),
            (outcome, place, marks),
            "{name}"
        );
    }
}

#[test]
fn git_may_change_its_configuration_but_not_to_run_a_program() {
    let rig = &mut Rig::new("git config core.pager less");
    let before = fs::read_to_string(rig.path(".git/config")).unwrap();
    for (added, outcome) in [
        ("[user]\nname = N", "passes"),
        ("[alias]\nco = checkout", "passes"),
        ("[core]\nfsmonitor = ./x", "git-config-runs-programs"),
        ("[alias]\nx = !sh", "git-config-runs-programs"),
        ("[unclosed", "git-config-runs-programs"),
    ] {
        assert_eq!(rig.by("git config").create(".git/config.lock", &format!("{before}{added}\n")), "passes");
        assert_eq!(rig.rename(".git/config.lock", ".git/config"), outcome, "{added}");
    }
}

#[test]
fn a_directory_is_moved_for_what_is_in_it() {
    let rig = &mut Rig::new("mkdir -p staged target/p; echo {} > staged/tasks.json; echo x > target/p/.envrc");
    assert_eq!([rig.rename("src", "lib"), rig.rename("staged", ".vscode")], ["passes", "tool-settings"]);
    assert_eq!(rig.rename("target/p", "p"), "tool-settings");
}

#[test]
fn our_own_state_is_refused_inside_a_writable_root() {
    let rig = &mut Rig::new("mkdir -p ../.config/syshold");
    assert_eq!(rig.create("../.config/syshold/policy.toml", ""), "Some(Closed)");
    assert_eq!(rig.rename("../.config", "../other"), "Some(Fixed)");
}

#[test]
fn only_an_older_secret_counts_as_read() {
    let rig = &mut Rig::new("mkdir node_modules; touch .env.example node_modules/test.key");
    rig.create(".env.test", "");
    assert_eq!([".env.example", "node_modules/test.key", ".env.test"].map(|name| rig.read(name)), [false; 3]);
    let file = rig.object("README.md").unwrap();
    rig.call(Call::Load(Load { named: file.path.clone(), file, content: Ok([].into()) }));
    assert!(rig.actions.is_empty());
    rig.rename(".env.local", "plain");
    assert!(rig.assessor.secrets.history() == Facts::AFTER_SECRET);
}

#[test]
fn a_moves_destination_is_not_among_what_it_would_lose() {
    let rig = &mut Rig::new("mkdir from to; echo a > from/a; echo b > to/b");
    let (from, to) = (rig.path("from"), rig.path("to"));
    let deletion = action(Kind::Delete, from.join("a"), Facts::WORKSPACE);
    for command in
        [format!("mv {} {}", from.display(), to.display()), format!("mv -t {} {}", to.display(), from.display())]
    {
        rig.by(&command);
        let loss = rig.assessor.loss(&deletion, &rig.lineage, None, &|_| false).unwrap();
        assert_eq!(loss.lines(), ["in from, 1 file has no other copy", "  from/a"], "{command}");
    }
}

#[test]
fn a_recursive_deletion_says_what_it_would_lose() {
    let rig =
        &mut Rig::new("mkdir src/target; echo a > src/a; echo b > src/b; echo o > src/c.o; echo t > src/target/t");
    let root = rig.path("src");
    let deletion = |name: &str| action(Kind::Delete, root.join(name), Facts::WORKSPACE);
    rig.by(&format!("rm -rf {}", root.display()));
    let loss = rig.assessor.loss(&deletion("a"), &rig.lineage, None, &|_| false).unwrap();
    assert_eq!(
        loss.lines(),
        [
            "in src, 3 files have no other copy",
            "  src/a",
            "  src/b",
            "  src/target/t",
            "git or a build can bring back 2 more"
        ]
    );
    assert!(loss.covers(&deletion("b")) && !loss.covers(&deletion("later")));
}
