//! Any sequence of file operations in an unsupervised sandbox, then `undo`, gives back the tree that was there.
//!
//! `SYSHOLD_TEST_SEEDS=100..200` tries other sequences than the usual ones.

use std::{
    collections::BTreeMap,
    env, fs,
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use fastrand::Rng;
use syshold_tests::World;

const SEEDS: Range<u64> = 0..4;
/// Each seed fills this many directories with a tree and a sequence of their own, so one sandbox tries them all.
const PLOTS: usize = 12;
const DISPOSABLE: &str = "node_modules";

/// Reads `OPERATION PATH OTHER` lines. Most operations fail, as a path is often missing or of the wrong type.
const PERFORM: &str = r#"
import ctypes, os, shutil, sys
def write(path, mode, text):
    with open(path, mode) as file: file.write(text)
def exchange(a, b): ctypes.CDLL(None).renameat2(-100, a.encode(), -100, b.encode(), 2)
def replace(a, b): write(a + ".new", "w", b); os.rename(a + ".new", a)
operations = dict(
    write=lambda a, b: write(a, "w", b), append=lambda a, b: write(a, "a", b), replace=replace,
    truncate=lambda a, b: os.truncate(a, 2), touch=lambda a, b: os.utime(a), chmod=lambda a, b: os.chmod(a, int(b, 8)),
    mkdir=lambda a, b: os.makedirs(a), mkfifo=lambda a, b: os.mkfifo(a + ".pipe"), symlink=lambda a, b: os.symlink(b, a),
    unlink=lambda a, b: os.unlink(a), rmdir=lambda a, b: os.rmdir(a), rmtree=lambda a, b: shutil.rmtree(a),
    rename=os.rename, exchange=exchange, link=lambda a, b: os.link(a, b, follow_symlinks=False))
for line in open(sys.argv[1]):
    name, a, b = line.split()
    try: operations[name](a, b)
    except OSError: pass
"#;

const BUILDING: &[&str] = &["mkdir", "mkdir", "write", "write", "write", "write", "symlink", "mkfifo"];
const CHANGING: &[&str] = &[
    "write", "append", "replace", "truncate", "touch", "chmod", "mkdir", "mkfifo", "symlink", "unlink", "rmdir",
    "rmtree", "rename", "rename", "rename", "exchange", "link",
];

fn sequence(random: &mut Rng, operations: &[&str], length: usize) -> String {
    let mut lines = String::new();
    for plot in 0..PLOTS {
        lines += &format!("mkdir plot{plot}/{DISPOSABLE} -\n");
        for _ in 0..length {
            let mut path = || {
                let top = if random.u8(..10) == 0 { DISPOSABLE } else { "." };
                let names =
                    (0..random.choice([1, 1, 2, 2, 3]).unwrap()).map(|_| random.choice(["/a", "/b", "/c"]).unwrap());
                format!("plot{plot}/{top}{}", names.collect::<String>())
            };
            let (first, second) = (path(), path());
            let operation = *random.choice(operations).unwrap();
            let other = match operation {
                "chmod" => random.choice(["0", "400", "500", "644", "700", "755"]).unwrap().to_owned(),
                "symlink" => random.choice(["a", "b/c", "missing"]).unwrap().to_owned(),
                "write" | "append" | "replace" => random.u16(..).to_string(),
                _ => second,
            };
            lines += &format!("{operation} {first} {other}\n");
        }
    }
    lines
}

/// Type and mode, with the content or the link's target.
type Tree = BTreeMap<PathBuf, String>;

fn look(path: &Path, tree: &mut Tree) {
    let metadata = path.symlink_metadata().unwrap();
    let content = metadata.is_file().then(|| fs::read(path).unwrap().escape_ascii().to_string());
    tree.insert(path.to_owned(), format!("{:o} {content:?} {:?}", metadata.mode(), fs::read_link(path).ok()));
    if metadata.is_dir() {
        let children = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        children.filter(|child| !child.ends_with(DISPOSABLE)).for_each(|child| look(&child, tree));
    }
}

fn tree(world: &World) -> Tree {
    let mut tree = Tree::new();
    look(&world.workspace(), &mut tree);
    tree
}

fn differences(expected: &Tree, found: &Tree) -> Vec<String> {
    let paths = expected.keys().chain(found.keys().filter(|path| !expected.contains_key(*path)));
    let differing = paths.filter(|path| expected.get(*path) != found.get(*path));
    differing.map(|path| format!("{}: {:?} became {:?}", path.display(), expected.get(path), found.get(path))).collect()
}

#[test]
fn any_sequence_of_file_operations_is_undone_and_so_is_the_undo() {
    let seeds = env::var("SYSHOLD_TEST_SEEDS").map_or(SEEDS, |range| {
        let (from, to) = range.split_once("..").expect("a range such as 0..10");
        from.parse().unwrap()..to.parse().unwrap()
    });
    for seed in seeds {
        let (world, mut random) = (World::new(), Rng::with_seed(seed));
        world.write("perform.py", PERFORM);
        world.write("building", sequence(&mut random, BUILDING, 25));
        world.write("changing", sequence(&mut random, CHANGING, 60));
        world.sh("python3 perform.py building").ok();
        let before = tree(&world);
        world.run(&["--mode", "unsupervised"], "python3 perform.py changing").ok();
        let after = tree(&world);
        assert!(differences(&before, &after).len() > 2 * PLOTS, "seed {seed} changed too little to prove anything");

        let undone = world.syshold(&["undo", "--yes"]);
        let wrong = differences(&before, &tree(&world));
        assert!(wrong.is_empty() && undone.succeeded(), "seed {seed}: {wrong:#?}\n{undone}");

        let id = undone.stderr.rsplit_once("`syshold undo ").unwrap().1.split('`').next().unwrap();
        let redone = world.syshold(&["undo", "--yes", id]);
        let wrong = differences(&after, &tree(&world));
        assert!(wrong.is_empty() && redone.succeeded(), "seed {seed}, undoing the undo: {wrong:#?}\n{redone}");
    }
}
