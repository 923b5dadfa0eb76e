//! Patterns for the path of a URL and for a git ref: `*` within a segment, `**` for any number of segments.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, str::FromStr};

use anyhow::{Result, ensure};
use percent_encoding::percent_decode_str;

use super::{Doubt, Glob, glob::match_with_stars};
use crate::action::Http;

/// A glob for each segment. None is `**`.
#[derive(Clone, Debug)]
struct Segments(Vec<Option<Glob>>);

impl Segments {
    fn parse(text: &str) -> Result<Self> {
        let segment = |text: &str| (text != "**").then(|| text.parse()).transpose();
        text.split('/').map(segment).collect::<Result<_>>().map(Self)
    }

    fn matches<T>(&self, segments: &[T], accepts: impl Fn(&Glob, &T) -> bool) -> bool {
        match_with_stars(&self.0, segments, Option::is_none, |glob, segment| {
            glob.as_ref().is_some_and(|glob| accepts(glob, segment))
        })
    }
}

#[derive(Clone, Debug)]
pub struct UrlPath {
    exact: Segments,
    lower_case: Segments,
}

impl UrlPath {
    /// Servers differ on case, on `%2F` and on empty segments. A rule that holds matches under any reading. For one
    /// that allows, no wildcard within a segment stands for what some server would take as several or as none.
    pub fn matches(&self, path: &str, doubt: Doubt) -> bool {
        let written = Vec::from_iter(path.split('/').skip(1));
        let decode = |segment: &str| Vec::from_iter(percent_decode_str(segment));
        let is_exact = self.exact.matches(&written, |glob, segment| {
            let is_one = Http::loose_segments(segment).len() == 1;
            glob.spells_out(segment) || is_one && (glob.matches(segment) || matches_bytes(glob, &decode(segment)))
        });
        is_exact
            || doubt == Doubt::Matches && {
                let kept = Vec::from_iter(written.iter().filter(|it| !it.is_empty()).map(|it| it.to_ascii_lowercase()));
                let as_kept = |glob: &Glob, segment: &String| {
                    glob.matches(segment) || matches_bytes(glob, &Http::loose_segments(segment).join(&b'/'))
                };
                self.lower_case.matches(&kept, as_kept)
                    || self.lower_case.matches(&Http::loose_segments(path), |glob, it| matches_bytes(glob, it))
            }
    }
}

fn matches_bytes(glob: &Glob, segment: &[u8]) -> bool {
    glob.matches(OsStr::from_bytes(segment))
}

impl FromStr for UrlPath {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.contains("://"), "this is a URL; give its host in `host`, and only its path here");
        ensure!(text.starts_with('/'), "a URL's path starts with `/`; write `/**/{text}` for any depth");
        let lower = text[1..].to_ascii_lowercase();
        Ok(Self { exact: Segments::parse(&text[1..])?, lower_case: Segments::parse(lower.trim_end_matches('/'))? })
    }
}

#[derive(Clone, Debug)]
pub struct Reference(Segments);

impl Reference {
    pub fn matches(&self, name: &OsStr) -> bool {
        let segments = Vec::from_iter(name.as_bytes().split(|byte| *byte == b'/'));
        self.0.matches(&segments, |glob, segment| matches_bytes(glob, segment))
    }
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_whole = text.starts_with("refs/") || text.starts_with("**");
        ensure!(is_whole, "a ref is named in full; write `refs/heads/{text}` for a branch");
        Segments::parse(text).map(Self)
    }
}

/// An HTTP method, in any case.
#[derive(Clone, Debug)]
pub struct Method(Glob);

impl Method {
    pub fn matches(&self, method: &str) -> bool {
        self.0.matches(method)
    }
}

impl FromStr for Method {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.contains([' ', '/']), "this is no method; give several as a list");
        text.to_ascii_uppercase().parse().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubtful_path_is_held_and_not_allowed() {
        for (pattern, path, allows, holds) in [
            ("/v1/drafts/**", "/v1/drafts", true, true),
            ("/v1/drafts/**", "/v1/drafts/a%2Fb/", true, true),
            ("/v1/drafts/**", "/v1/drafts2", false, false),
            ("/v1/drafts/*", "/v1/drafts/7", true, true),
            ("/v1/drafts/*", "/v1/drafts/7/send", false, false),
            ("/v1/drafts/*", "/v1/drafts/7%2Fsend", false, true),
            ("/v1/drafts/*", "/v1/drafts/7%255Csend", false, true),
            ("/v1/drafts/*", "/v1/drafts/", false, false),
            ("/projects/acme%2Fshop/*", "/projects/acme%2Fshop/issues", true, true),
            ("/@acme/*", "/%40acme/shop", true, true),
            ("/", "/", true, true),
            ("/pulls/*/merge", "/pulls/7%2Fmerge", false, true),
            ("/pulls/*/merge", "//Pulls/7/MERGE;x/", false, true),
            ("/projects/*/merge", "/projects/acme%2Fshop/Merge", false, true),
        ] {
            let pattern: UrlPath = pattern.parse().unwrap();
            let found = [Doubt::Misses, Doubt::Matches].map(|doubt| pattern.matches(path, doubt));
            assert_eq!(found, [allows, holds], "{path}");
        }
    }

    #[test]
    fn a_star_stays_within_one_part_of_a_ref() {
        let matches = |pattern: &str, name: &str| pattern.parse::<Reference>().unwrap().matches(name.as_ref());
        assert!(matches("refs/heads/agent/**", "refs/heads/agent/a/b"));
        assert!(!matches("refs/heads/*", "refs/heads/agent/a") && !matches("refs/heads/agent/**", "refs/heads/agents"));
    }
}
