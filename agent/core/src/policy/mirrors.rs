//! The package mirrors, and an agent's endpoints, that the user's own configuration names.
//!
//! Package managers have half a dozen formats between them. All that is wanted here is the URLs, so each is read as lines.

use std::path::{Path, PathBuf};

use super::{
    environment,
    pattern::{Glob, List, Places, Root},
    source::Source,
};
use crate::action::Target;

#[derive(Debug, Default)]
pub struct Mirrors {
    pub hosts: Vec<Target>,
    /// Those that were read, and whether each names a mirror.
    pub files: Vec<(PathBuf, bool)>,
}

impl Mirrors {
    pub fn add(&mut self, files: &[Root], variables: &List<Glob>, places: &Places) {
        for (name, value) in &places.variables {
            if environment::is_listed(variables, name) {
                self.hosts.extend(hosts_in(&value.to_string_lossy()));
            }
        }
        for path in files.iter().flat_map(|root| root.expand(places)) {
            self.add_file(&path, &places.workspace);
        }
    }

    /// A file that cannot be read names no mirror and stays closed.
    fn add_file(&mut self, path: &Path, workspace: &Path) {
        let Ok(Some(source)) = Source::read(path) else { return };
        // What is in the workspace is not the user's own word.
        if source.path().is_some_and(|path| path.starts_with(workspace)) {
            return;
        }
        let lines = source.text.lines().map(str::trim_start);
        let settings =
            lines.filter(|line| !line.starts_with(['#', ';']) && !line.contains("xmlns") && !line.contains(".xsd"));
        let hosts: Vec<Target> = settings.flat_map(hosts_in).collect();
        self.files.push((path.to_owned(), !hosts.is_empty()));
        self.hosts.extend(hosts);
    }
}

/// The scheme and the authority of each URL in a text.
fn urls(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.match_indices("://").map(|(at, separator)| {
        let scheme: &str = text[..at].rsplit(|letter: char| !letter.is_ascii_alphabetic()).next().unwrap_or_default();
        let ends_authority = |letter: char| letter.is_whitespace() || "/\"'<,|".contains(letter);
        (scheme, text[at + separator.len()..].split(ends_authority).next().unwrap_or_default())
    })
}

/// Whether a text has a URL like `https://user:password@host`.
pub fn has_login_in_url(text: &str) -> bool {
    urls(text).any(|(scheme, authority)| {
        // Over HTTP, a name with no password is a token.
        authority.rsplit_once('@').is_some_and(|(login, _)| login.contains(':') || scheme.starts_with("http"))
    })
}

fn hosts_in(text: &str) -> impl Iterator<Item = Target> {
    urls(text).filter_map(|(scheme, authority)| {
        let usual_port: u16 = match scheme {
            "https" => 443,
            "http" => 80,
            _ => return None,
        };
        let place: &str = authority.rsplit('@').next()?;
        let (host, port): (&str, u16) = match place.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()?),
            _ => (place, usual_port),
        };
        Some(Target::at(host, port))
    })
}
