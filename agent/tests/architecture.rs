//! Holds the code to `ARCHITECTURE.md`.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// What each module may import, besides [`VOCABULARY`]. Each imports only those above it, so there is no cycle.
const LAYERS: [(&str, &str); 17] = [
    ("acceptor", ""),
    ("web", ""),
    ("floor", ""),
    ("gate", "floor"),
    ("audit", ""),
    ("workspace", ""),
    ("undo", "audit workspace"),
    ("net", "policy web"),
    ("script", "floor policy"),
    ("judge", "audit policy web"),
    ("person", "acceptor floor policy undo web"),
    ("hook", "acceptor policy undo"),
    ("assess", "floor net policy undo workspace"),
    ("opened", "acceptor gate policy undo workspace"),
    ("supervisor", "assess audit floor gate hook judge net opened person policy script undo workspace"),
    ("review", "audit person policy undo"),
    ("cli", "assess audit floor hook judge net person policy review script supervisor undo web workspace"),
];
/// `released` is here so that a module can re-export its old names.
const VOCABULARY: [&str; 6] = ["action", "call", "released", "state", "sync", "text"];

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.is_file().then_some(path)),
    }
}

/// A module's source, without its tests.
fn source(module: &str) -> String {
    let top = checkout().join(module);
    let files = [files(top.with_extension("rs")), files(top)].concat();
    assert!(!files.is_empty(), "there is no {module}");
    let is_product = |file: &&PathBuf| {
        let mut names = file.strip_prefix(checkout()).unwrap().iter();
        file.extension() == Some("rs".as_ref()) && !names.any(|name| name == "tests" || name == "tests.rs")
    };
    let read = |file| fs::read_to_string(file).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
    files.iter().filter(is_product).map(read).collect()
}

/// The modules that follow `crate::`, alone or in braces.
fn imports(source: &str) -> BTreeSet<&str> {
    let word = |text| str::trim_start(text).split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
    let mut found = BTreeSet::new();
    for rest in source.split("crate::").skip(1) {
        found.insert(word(rest));
        let mut depth = 0;
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => _ = found.insert(word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    found.remove("");
    found
}

#[test]
fn imports_are_found_at_any_depth_of_braces() {
    let found = imports("use crate::{\n a::{b, c},\n d,\n};\nlet x = crate::e::f(g, h);");
    assert_eq!(found, ["a", "d", "e"].into());
}

#[test]
fn modules_import_in_one_direction() {
    for (index, (module, allowed)) in LAYERS.iter().enumerate() {
        let allowed = Vec::from_iter(allowed.split_whitespace());
        assert!(!LAYERS[index..].iter().any(|(later, _)| allowed.contains(later)), "{module} is out of order");
        for import in imports(&source(&format!("agent/src/{module}"))) {
            let is_allowed = import == *module || VOCABULARY.contains(&import) || allowed.contains(&import);
            assert!(is_allowed, "{module} imports {import}");
        }
    }
    assert_eq!(imports(&source("agent/core/src/action")), ["text"].into());
}

#[test]
fn every_module_has_a_layer() {
    for entry in fs::read_dir(checkout().join("agent/src")).unwrap() {
        let module = entry.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        let mut known = LAYERS.iter().map(|layer| layer.0).chain(VOCABULARY).chain(["lib", "main"]);
        assert!(known.any(|name| name == module), "add {module} to LAYERS");
    }
}

#[test]
fn the_supervisor_reaches_callers_only_through_a_gate() {
    assert!(!source("agent/src/supervisor").contains("syshold_sys"));
}

#[test]
fn the_daemon_opens_no_connection_and_listens_only_for_metrics() {
    let (all, metrics) = (source("agent/daemon/src"), source("agent/daemon/src/metrics"));
    for word in ["TcpStream::connect", "TcpSocket", "UdpSocket", "to_socket_addrs", "lookup_host"] {
        assert!(!all.contains(word), "{word}");
    }
    assert_eq!([all, metrics].map(|text| text.matches("TcpListener::bind").count()), [1, 1]);
}

#[test]
fn each_test_that_an_invariant_names_exists() {
    let map = fs::read_to_string(checkout().join("ARCHITECTURE.md")).unwrap();
    let invariants = map.split_once("## Invariants").unwrap().1.lines().filter(|line| line.starts_with("| ")).skip(1);
    let places = ["agent", "agent-ebpf/abi", "tests", "vm-tests", "xtask", "clippy.toml"];
    let all = places.into_iter().flat_map(|place| files(checkout().join(place)));
    let all: String = all.filter_map(|file| fs::read_to_string(file).ok()).collect();
    for row in invariants {
        let names = Vec::from_iter(row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2));
        assert!(!names.is_empty(), "{row}");
        for name in names {
            let forms =
                [format!("fn {name}("), format!("name = \"{name}\""), format!("#![{name}]"), format!("\n{name} = ")];
            assert!(forms.iter().any(|form| all.contains(form)), "{name} does not exist");
        }
    }
}
