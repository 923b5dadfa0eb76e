//! Checks that every crate in the lock files can be shipped in a permissively licensed binary.

use std::iter::Peekable;

use anyhow::{Result, ensure};

use crate::cargo::{self, Package};

const ALLOWED: [&str; 11] = [
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "NCSA",
    "Unicode-3.0",
    "Zlib",
];

pub fn check() -> Result<()> {
    let mut refused: Vec<String> = Vec::new();
    for manifest in ["Cargo.toml", "agent-ebpf/hooks/Cargo.toml"] {
        for Package { name, version, license, .. } in cargo::packages(manifest.as_ref(), &["--locked"])? {
            let licence: String = license.unwrap_or("no licence".into());
            if !is_allowed(&licence) {
                refused.push(format!("{name} {version} ({licence})"));
            }
        }
    }
    ensure!(refused.is_empty(), "these crates have no licence that {} allows: {}", file!(), refused.join(", "));
    Ok(())
}

/// Evaluates an SPDX expression, or cargo's older `A/B`. A malformed one is refused.
fn is_allowed(expression: &str) -> bool {
    let spaced: String = expression.replace('(', " ( ").replace(')', " ) ").replace('/', " OR ");
    let mut words = spaced.split_whitespace().peekable();
    any_of(&mut words) == Some(true) && words.next().is_none()
}

fn any_of<'a>(words: &mut Peekable<impl Iterator<Item = &'a str>>) -> Option<bool> {
    let first: bool = all_of(words)?;
    Some(if words.next_if_eq(&"OR").is_some() { any_of(words)? || first } else { first })
}

fn all_of<'a>(words: &mut Peekable<impl Iterator<Item = &'a str>>) -> Option<bool> {
    let first: bool = match words.next()? {
        "(" => any_of(words).filter(|_| words.next() == Some(")"))?,
        licence => ALLOWED.contains(&licence),
    };
    // An exception only adds permissions.
    if words.next_if_eq(&"WITH").is_some() {
        words.next()?;
    }
    Some(if words.next_if_eq(&"AND").is_some() { all_of(words)? && first } else { first })
}

#[cfg(test)]
mod tests {
    use super::is_allowed;

    #[test]
    fn one_permissive_choice_is_enough() {
        for licence in ["MIT", "Unlicense/MIT", "GPL-2.0 OR MIT AND ISC", "Apache-2.0 WITH LLVM-exception"] {
            assert!(is_allowed(licence), "{licence}");
        }
    }

    #[test]
    fn copyleft_and_nonsense_are_refused() {
        for licence in ["LGPL-2.1", "(MIT OR ISC) AND GPL-3.0", "MIT AND (GPL-2.0 OR MPL-2.0)", "", "MIT OR", "(MIT"] {
            assert!(!is_allowed(licence), "{licence}");
        }
    }
}
