//! Guesses which lines of which scripts cause an action. It only saves a person the search: nothing is decided on it.

use std::{cmp::Reverse, collections::HashSet, path::Path, sync::Arc};

use super::diff::clip;
use crate::{
    action::{Action, Kind, Lineage, Program, Script, Target},
    text::Escaped,
};

const SHOWN: usize = 5;
const SCRIPTS_SEARCHED: usize = 32;
const BYTES_SEARCHED: usize = 512 << 10;

/// A word, and how much it says for a line that has it.
type Clue = (String, u32);

/// As `PATH:LINE: TEXT`, the likeliest first. Safe to print.
pub fn lines(
    action: &Action,
    lineage: &Lineage,
    workspace: &Path,
    text: impl Fn(&Script) -> Option<Arc<[u8]>>,
) -> Vec<String> {
    let programs: Vec<&Program> = lineage.programs().collect();
    let mut scripts: Vec<(usize, &Script)> = (programs.iter().enumerate().rev())
        .flat_map(|(depth, program)| program.scripts.iter().map(move |script| (depth, script)))
        .collect();
    let mut seen: HashSet<&Script> = HashSet::new();
    scripts.retain(|(_, script)| seen.insert(script));
    // The project's own code comes before the libraries that it loads.
    scripts.sort_by_key(|(_, script)| (!script.path.starts_with(workspace), is_library(&script.path)));

    let mut found: Vec<(u32, String)> = Vec::new();
    for (depth, script) in scripts.into_iter().take(SCRIPTS_SEARCHED) {
        let Some(bytes) = text(script).filter(|bytes| !bytes.contains(&0)) else { continue };
        let clues: Vec<Clue> = clues(action, &programs[depth + 1..]);
        // Any library has `unlink` somewhere.
        let least: u32 = if script.path.starts_with(workspace) && !is_library(&script.path) { 1 } else { 4 };
        let name: Escaped<'_> = Escaped::new(script.path.strip_prefix(workspace).unwrap_or(&script.path));
        let mut candidates: Vec<(u32, String)> = Vec::new();
        for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes[..bytes.len().min(BYTES_SEARCHED)]).lines()) {
            let line: &str = line.trim_start_matches('\u{feff}').trim();
            let hits: Vec<(usize, u32)> =
                clues.iter().filter_map(|(word, weight)| Some((find_word(line, word)?, *weight))).collect();
            let score: u32 = hits.iter().map(|(_, weight)| weight).sum();
            if score >= least && !line.starts_with('#') && !line.starts_with("//") {
                candidates.push((score, format!("{name}:{number}: {}", clip(line.as_bytes(), hits[0].0))));
            }
        }
        // A Makefile has `sh` on many lines besides the one that matters.
        let best: u32 = candidates.iter().map(|(score, _)| *score).max().unwrap_or(0);
        found.extend(candidates.into_iter().filter(|(score, _)| score * 2 > best));
    }
    found.sort_by_key(|(score, _)| Reverse(*score));
    let best: u32 = found.first().map_or(0, |(score, _)| *score);
    found.into_iter().take(SHOWN).filter(|(score, _)| score * 4 > best).map(|(_, line)| line).collect()
}

/// The target's name, the commands that were started on the way to it, and the usual words for the action.
fn clues(action: &Action, descendants: &[&Program]) -> Vec<Clue> {
    let file_name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    let target: Option<String> = match action.target.server() {
        Target::Path(path) => file_name(path),
        Target::Address(address) => Some(address.ip().to_string()),
        Target::Host { name, .. } => Some(name.clone()),
        Target::Abstract(name) => Some(name.to_string_lossy().into_owned()),
        Target::Http(_) => None,
    };
    let verbs: &[&str] = match action.kind {
        Kind::Delete => &["rm", "rmdir", "unlink", "unlinkSync", "rmSync", "remove", "rmtree", "rm_rf", "delete"],
        Kind::Rename => &["mv", "rename", "renameSync", "move"],
        Kind::Chmod => &["chmod", "chmodSync", "chown"],
        Kind::Create | Kind::Overwrite => &["tee", "writeFile", "writeFileSync", "write_text", "truncate"],
        Kind::Connect | Kind::Request => &["curl", "wget", "fetch", "connect", "urlopen"],
        Kind::Listen => &["listen", "bind"],
        Kind::Push => &["push"],
        Kind::Sign => &["ssh", "gpg", "git"],
        Kind::Exec | Kind::Script | Kind::Read => &[],
    };
    let commands = descendants.iter().take(2).flat_map(|program| program.argv.iter().take(4));
    let commands = commands.filter_map(|word| file_name(word.as_ref())).filter(|word| !word.starts_with('-'));
    let mut clues: Vec<Clue> = (target.map(|word| (word, 4)).into_iter())
        .chain(commands.map(|word| (word, 2)))
        .chain(verbs.iter().map(|verb| ((*verb).to_owned(), 1)))
        .collect();
    let mut seen: HashSet<String> = HashSet::new();
    clues.retain(|(word, _)| !word.is_empty() && seen.insert(word.clone()));
    clues
}

fn is_library(path: &Path) -> bool {
    path.iter().any(|part| part == "node_modules" || part == "site-packages")
}

fn find_word(line: &str, word: &str) -> Option<usize> {
    let is_letter = |character: char| character.is_alphanumeric() || character == '_';
    let mut starts = line.match_indices(word).map(|(at, _)| at);
    starts.find(|at| !line[..*at].ends_with(is_letter) && !line[at + word.len()..].starts_with(is_letter))
}
