//! What a policy says of places on disk: the floor's roots, and what is disposable, secret or read at login.

use std::{
    collections::HashSet,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::{
    Policy,
    document::{CopyEntry, Document},
    pattern::{Glob, List, PathGlob, Places, Root, resolve_existing, resolve_parent},
    value::Line,
};
use crate::{
    copies::{Pointer, SettingsFile},
    git_config::Config,
    paths::{is_within, tidy},
    state,
};

/// Those that name a configuration file.
const GIT_VARIABLES: [&str; 2] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"];

#[derive(Debug, Default)]
pub struct Files {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Package managers' settings that name a mirror.
    mirror_files: Vec<PathBuf>,
    pub copies: Vec<SettingsFile>,
    /// As they are named, and as they resolve.
    pub closed: Vec<PathBuf>,
    /// Each file's directories to make, with the commands of which one must be installed, if any.
    needed: Vec<(Vec<PathBuf>, Vec<Line>)>,
    temporary: Vec<PathBuf>,
    caches: Vec<PathBuf>,
    /// An agent's own directories.
    pub state: Vec<PathBuf>,
    disposable: List<PathGlob>,
    /// Those of them that are the user's own word, and no built-in policy's.
    listed: List<PathGlob>,
    build_products: List<Glob>,
    pub secrets: List<Glob>,
    pub databases: List<Glob>,
    /// As they are named, and as they resolve.
    pub login: Vec<PathBuf>,
    bulk_threshold: Option<u64>,
}

impl Files {
    /// Adds what a later file lists, taking it from there.
    pub fn apply(&mut self, file: &mut Document, is_built_in: bool, places: &Places) {
        let expand = |roots: &[Root]| roots.iter().flat_map(|root| root.expand(places)).collect::<Vec<PathBuf>>();
        let resolve =
            |paths: &[PathBuf]| paths.iter().filter_map(|path| resolve_existing(path)).collect::<Vec<PathBuf>>();
        let mut files: super::document::Files = std::mem::take(&mut file.files);
        let (temporary, caches): (Vec<PathBuf>, Vec<PathBuf>) =
            (resolve(&expand(&files.temporary)), resolve(&expand(&files.caches)));
        let mut login: Vec<PathBuf> = expand(&file.scripts.login);
        let linked: Vec<PathBuf> = resolve(&login);
        add(&mut login, linked);

        add(&mut self.read, [expand(&files.read), login.clone()].concat());
        add(&mut self.write, [expand(&files.write), temporary.clone(), caches.clone()].concat());
        add(&mut self.temporary, temporary);
        let needed = caches.iter().cloned().chain(expand(&file.tool.directories));
        self.needed.push((needed.collect(), file.tool.commands.clone()));
        self.close(&files.closed, places);
        files.copies.iter().for_each(|entry| self.add_copy(entry, places));
        add(&mut self.caches, caches);
        add(&mut self.login, login);
        for glob in files.disposable.patterns_mut() {
            glob.float();
            glob.bind(places, false);
        }
        if !is_built_in {
            self.listed.append(files.disposable.clone());
        }
        self.disposable.append(files.disposable);
        self.build_products.append(files.build_products);
        self.secrets.append(files.secrets);
        self.databases.append(files.databases);
        self.bulk_threshold = files.bulk_threshold.map(|count| count.0).or(self.bulk_threshold);
    }

    pub fn close(&mut self, roots: &[Root], places: &Places) {
        for named in roots.iter().flat_map(|root| root.expand(places)) {
            let resolved = resolve_existing(&named).filter(|resolved| *resolved != named);
            let link = resolved.as_ref().and_then(|_| resolve_parent(&named));
            add(&mut self.closed, resolved.into_iter().chain([link.unwrap_or(named)]).collect());
        }
    }

    fn add_copy(&mut self, entry: &CopyEntry, places: &Places) {
        let first = |root: &Option<Root>| root.as_ref()?.expand(places).into_iter().next();
        let pointer = entry.variable.as_ref().map(|variable| Pointer {
            variable: variable.0.clone().into(),
            template: entry.value.as_ref().map_or("{file}", |value| &value.0).to_owned(),
            place: first(&entry.place),
            git_include: first(&entry.git_include),
        });
        for named in entry.path.expand(places) {
            self.copies.retain(|known| known.named != named);
            let (stand_in, pointer) = (entry.stand_in.clone(), pointer.clone());
            let file = settings_file(named).map(|file| SettingsFile {
                hides_tokens: !entry.keeps_tokens,
                stand_in,
                pointer,
                ..file
            });
            self.copies.extend(file);
        }
        // What is in the workspace is the sandbox's to read anyway, and a link there is anyone's to plant.
        self.copies.retain(|copy| !copy.named.starts_with(&places.workspace));
    }

    pub fn add_mirror_files(&mut self, files: Vec<(PathBuf, bool)>) {
        for (named, names_mirror) in files {
            self.mirror_files.extend(names_mirror.then(|| named.clone()));
            if self.copies.iter().all(|known| known.named != named) {
                self.copies.extend(settings_file(named));
            }
        }
    }

    /// A settings file is readable as it is unless it holds a token. One that a policy grants by itself needs no copy.
    pub fn settle_copies(&mut self) {
        let roots: HashSet<&Path> = self.read.iter().chain(&self.write).map(PathBuf::as_path).collect();
        let mut plain = Vec::new();
        for copy in &mut self.copies {
            let has_token = copy.holds_token();
            plain.extend((!copy.hides_tokens || !has_token && copy.named.is_file()).then(|| copy.named.clone()));
            let is_granted =
                [&copy.named, &copy.path].iter().flat_map(|it| it.ancestors()).any(|up| roots.contains(up));
            copy.hides_tokens &= !is_granted;
            copy.is_withheld = copy.hides_tokens && has_token;
        }
        add(&mut self.read, plain);
    }

    /// Git stops if it cannot read a file that its configuration names.
    pub fn follow_git_config(&mut self, Places { home, workspace, variables, .. }: &Places) {
        let is_chosen =
            |path: &Path| GIT_VARIABLES.iter().any(|name| variables.get(OsStr::new(name)).is_some_and(|it| it == path));
        let is_config =
            |path: &&PathBuf| path.ends_with(".gitconfig") || path.ends_with("git/config") || is_chosen(path);
        let mut named: Vec<PathBuf> = Vec::new();
        for first in self.read.iter().filter(is_config) {
            // What is in the workspace is not the user's own word, and nor is what it includes.
            let is_users = |path: &Path| !path.canonicalize().is_ok_and(|path| path.starts_with(workspace));
            let files = Config::with_includes_where(vec![first.clone()], home, is_users);
            named.extend(files.iter().flat_map(|(path, config)| config.needed_paths(home).chain([path.clone()])));
        }
        named.retain(|path| path.canonicalize().is_ok_and(|path| !home.starts_with(path)));
        add(&mut self.read, named);
    }
}

fn settings_file(named: PathBuf) -> Option<SettingsFile> {
    Some(SettingsFile { path: resolve_existing(&named)?, hides_tokens: true, ..SettingsFile::whole(named) })
}

pub fn add(paths: &mut Vec<PathBuf>, more: Vec<PathBuf>) {
    for path in more {
        if !paths.iter().any(|known| known.as_os_str() == path.as_os_str()) {
            paths.push(path);
        }
    }
}

impl Policy {
    /// Where the sandbox may read, besides where it may write. Some may not exist.
    pub fn read_roots(&self) -> &[PathBuf] {
        &self.files.read
    }

    /// Where the sandbox may write, temporary directories and caches included. Some may not exist.
    pub fn write_roots(&self) -> &[PathBuf] {
        &self.files.write
    }

    /// The settings that name a mirror and hold a token, so that the sandbox can have only a copy.
    pub fn withheld_mirror_files(&self) -> impl Iterator<Item = &PathBuf> {
        let withheld = self.files.copies.iter().filter(|copy| copy.is_withheld).map(|copy| &copy.named);
        withheld.filter(|named| self.files.mirror_files.contains(named))
    }

    pub fn settings_files(&self) -> &[SettingsFile] {
        &self.files.copies
    }

    /// What neither a flag nor an answer opens.
    pub fn closed_places(&self) -> &[PathBuf] {
        &self.files.closed
    }

    /// With their symlinks resolved.
    pub fn temporary_roots(&self) -> &[PathBuf] {
        &self.files.temporary
    }

    /// Makes the caches and agent's directories that are missing: the floor can only grant what exists, and the sandbox
    /// cannot write beside them.
    pub fn create_caches(&self) {
        let is_missing = |cache: &&PathBuf| !cache.starts_with(&self.places.workspace) && !cache.exists();
        let search = self.places.variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        let is_installed = |command: &Line| crate::paths::programs(command.0.as_ref(), &search).next().is_some();
        let needed = self.files.needed.iter().flat_map(|(directories, commands)| {
            let mut missing = directories.iter().filter(is_missing).peekable();
            let is_wanted = missing.peek().is_some() && (commands.is_empty() || commands.iter().any(is_installed));
            missing.take(if is_wanted { usize::MAX } else { 0 })
        });
        for cache in needed.chain(self.files.state.iter().filter(is_missing)) {
            // In a home that cannot be written, the tool would have no cache outside a sandbox either.
            let _ = state::create_private(cache);
        }
    }

    /// The outermost of [`Policy::disposable_ancestors`].
    pub fn is_disposable<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        self.disposable_ancestors(path).next()
    }

    /// The caches and disposable directories that `path` is or lies in, outermost first. Git may yet track their files.
    pub fn disposable_ancestors<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        let ancestors: Vec<&Path> = path.ancestors().collect();
        // A branch may be called `target`, and a workspace may lie in a cache. Neither is there to be thrown away.
        let candidates = (ancestors.into_iter().rev())
            .filter(|ancestor| !is_within(&self.places.workspace, ancestor))
            .take_while(|ancestor| !ancestor.ends_with(".git"));
        let is_listed = |ancestor: &Path| self.files.disposable.lists(|glob| glob.matches(ancestor));
        candidates.filter(move |ancestor| self.is_cache(ancestor) || is_listed(&tidy(ancestor)))
    }

    /// Whether one of [`Policy::disposable_ancestors`] needs no proof. The rest only have a built-in name.
    pub fn vouches_for(&self, directory: &Path) -> bool {
        self.is_cache(directory) || self.files.listed.lists(|glob| glob.matches(directory))
    }

    fn is_cache(&self, directory: &Path) -> bool {
        self.files.caches.iter().any(|cache| cache.as_os_str() == directory.as_os_str())
    }

    /// An agent's own directories, with its transcripts and logins.
    pub fn agent_state(&self) -> &[PathBuf] {
        &self.files.state
    }

    pub fn is_build_product(&self, name: &OsStr) -> bool {
        self.files.build_products.has(name)
    }

    pub fn is_secret(&self, name: &OsStr) -> bool {
        self.files.secrets.has(name)
    }

    pub fn is_database(&self, name: &OsStr) -> bool {
        self.files.databases.has(name)
    }

    /// How many deletions are not yet bulk.
    pub fn bulk_threshold(&self) -> u64 {
        self.files.bulk_threshold.unwrap_or(u64::MAX)
    }

    /// As they are named and, where that differs, as they resolved at the start.
    pub fn login_files(&self) -> &[PathBuf] {
        &self.files.login
    }

    pub fn is_login_file(&self, path: &Path) -> bool {
        self.files.login.iter().any(|login| login == path)
    }
}
