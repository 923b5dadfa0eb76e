//! Where git, run outside the sandbox, finds its hooks and its settings.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use syshold_core::git_config;

use super::{Config, Found, Workspace, has_dot_git, layout};

/// The most entries of one directory, and the most settings in the environment, that are looked at.
const LIST_LIMIT: usize = 256;
const HOOKS_PATH: &str = "core.hookspath";

/// The files through which git would come to run a program. They need not exist.
#[derive(Debug, Default)]
pub struct Triggers {
    pub hook_dirs: Vec<PathBuf>,
    pub configs: Vec<PathBuf>,
}

impl Workspace {
    /// Those of the workspace's repository and of the user's own configuration.
    pub fn triggers(&self, home: &Path) -> Triggers {
        self.triggers_at(&self.top, home)
    }

    /// The same for the working tree at `top`. If it has no repository yet, only the user's configuration counts.
    pub(crate) fn triggers_at(&self, top: &Path, home: &Path) -> Triggers {
        let (mut files, mut triggers) = (users_configs(home), Triggers::default());
        if let Found::In(layout) = self.layout_of(if top == self.top { &self.root } else { top }) {
            files.extend([layout.common_dir.join("config"), layout.git_dir.join("config.worktree")]);
            triggers.hook_dirs.push(layout.common_dir.join("hooks"));
        }
        let mut values = hooks_paths_in_environment();
        for (path, config) in files.into_iter().flat_map(|file| Config::with_includes(vec![file], home)) {
            values.extend(config.values(HOOKS_PATH).map(OsStr::to_owned));
            triggers.configs.push(path);
        }
        let values = values.iter().filter(|value| !value.is_empty());
        triggers.hook_dirs.extend(values.map(|value| git_config::expand(value, top, home)));
        triggers
    }

    /// The working trees that take no walk to find: the workspace's, its worktrees, its submodules, and those right in it.
    pub(crate) fn known_tops(&self) -> Vec<PathBuf> {
        let list = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten().take(LIST_LIMIT);
        let worktrees = self.layout.iter().flat_map(|layout| list(&layout.common_dir.join("worktrees")));
        let worktrees = worktrees.filter_map(|entry| layout::worktree_top(&entry.path()));
        let modules = Config::read(&self.top.join(".gitmodules")).unwrap_or_default();
        let modules = modules.values_within("submodule", "path").take(LIST_LIMIT).map(|path| self.top.join(path));
        let children = list(&self.root).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let tops = worktrees.chain(modules).chain(children.map(|entry| entry.path())).chain([self.top.clone()]);
        tops.filter(|top| has_dot_git(top)).collect()
    }

    /// The working trees that a path is in.
    pub(crate) fn tops_above<'a>(&self, path: &'a Path) -> Vec<&'a Path> {
        path.ancestors().take_while(|top| self.contains(top)).filter(|top| has_dot_git(top)).collect()
    }
}

/// Both those that the variables name and those that they displace: the user's next git may have other variables.
fn users_configs(home: &Path) -> Vec<PathBuf> {
    let variable = |name: &str| std::path::absolute(env::var_os(name)?).ok();
    let chosen = ["GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"].map(variable).into_iter().flatten();
    let usual = ["/etc/gitconfig".into(), home.join(".gitconfig"), home.join(".config/git/config")];
    chosen.chain(variable("XDG_CONFIG_HOME").map(|base| base.join("git/config"))).chain(usual).collect()
}

fn hooks_paths_in_environment() -> Vec<OsString> {
    let keys = (0..LIST_LIMIT).map_while(|index| Some((index, env::var_os(format!("GIT_CONFIG_KEY_{index}"))?)));
    let keys = keys.filter(|(_, key)| key.eq_ignore_ascii_case(HOOKS_PATH));
    keys.filter_map(|(index, _)| env::var_os(format!("GIT_CONFIG_VALUE_{index}"))).collect()
}
