//! A first policy for a project, drawn from the files at its top.

use std::path::Path;

use super::document::VERSION;

/// A kind of project.
struct Kind {
    name: &'static str,
    /// Any of these files shows it.
    signs: &'static [&'static str],
    /// Where it may build, besides the directories that the default policy knows.
    outputs: &'static [&'static str],
}

const KINDS: [Kind; 8] = [
    Kind { name: "Rust", signs: &["Cargo.toml"], outputs: &[] },
    Kind { name: "Node.js", signs: &["package.json"], outputs: &["dist", "build", "out", "coverage"] },
    Kind { name: "Python", signs: &["pyproject.toml", "setup.py", "requirements.txt"], outputs: &["dist", "build"] },
    Kind { name: "Go", signs: &["go.mod"], outputs: &["bin"] },
    Kind { name: "Java", signs: &["pom.xml", "build.gradle", "build.gradle.kts"], outputs: &["build"] },
    Kind { name: "Ruby", signs: &["Gemfile"], outputs: &["coverage"] },
    Kind { name: "CMake or Meson", signs: &["CMakeLists.txt", "meson.build"], outputs: &["build"] },
    Kind { name: "make", signs: &["Makefile", "GNUmakefile"], outputs: &["build", "out"] },
];

/// What runs on other machines with more rights than the sandbox has: an id, the paths, and the reason.
const GUARDS: [(&str, &[&str], &str); 2] = [
    ("ci", &[".github/workflows/", ".gitlab-ci.yml", ".circleci/", "Jenkinsfile"], "CI runs this with its secrets"),
    ("migrations", &["migrations/", "db/migrate/", "prisma/migrations/"], "this is run against a real database"),
];

const EXAMPLES: &str = r#"
# [limits]
# memory = "8GiB"
# time = "2h"

# [[rule]]
# id = "test-database"
# action = "connect"
# host = ["localhost", "127.0.0.1"]
# port = 5432
# tier = "allow"
# reason = "the tests use it"
"#;

/// The text of a workspace's policy. `is_ignored` says whether git ignores a directory at the top.
pub fn starter(workspace: &Path, mut is_ignored: impl FnMut(&Path) -> bool) -> String {
    let has = |name: &&str| workspace.join(name).exists();
    let kinds: Vec<&Kind> = KINDS.iter().filter(|kind| kind.signs.iter().any(has)).collect();
    let names: Vec<&str> = kinds.iter().map(|kind| kind.name).collect();
    let found: String = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
    let mut text: String = format!(
        "# What syshold lets a sandbox do in this project{found}. `syshold policy show` prints all that applies.\n\
         # This file can only tighten the policy until you run `syshold policy trust`.\n\
         version = {VERSION}\nextends = [\"default\"]\n"
    );

    let mut outputs: Vec<&str> = kinds.iter().flat_map(|kind| kind.outputs).copied().collect();
    outputs.retain(|name| is_ignored(&workspace.join(name)));
    outputs.sort_unstable();
    outputs.dedup();
    if !outputs.is_empty() {
        let outputs: Vec<String> = outputs.iter().map(|name| format!("./{name}")).collect();
        text +=
            "\n[files]\n# Git ignores these. If only a build writes there, they need neither a question nor undo:\n";
        text += &format!("# disposable = {outputs:?}\n");
    }
    for (id, paths, reason) in GUARDS {
        let paths: Vec<&str> = paths.iter().copied().filter(has).collect();
        if !paths.is_empty() {
            text += &format!(
                "\n[[rule]]\nid = \"{id}\"\naction = [\"create\", \"overwrite\", \"delete\", \"rename\"]\n\
                 path = {paths:?}\nprogram = \"!git\"\ntier = \"ask\"\nreason = \"{reason}\"\n"
            );
        }
    }
    text + EXAMPLES
}
