//! Recognises the install script of a JavaScript dependency, by what its package manager tells it.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::is_named;
use crate::action::{Lineage, Program};

const MANAGERS: [&str; 9] = ["npm", "npm-cli.js", "npx", "pnpm", "pnpm.cjs", "yarn", "yarnpkg", "yarn.js", "bun"];
/// The subcommands that run the project's own scripts and install nothing. Any other might.
const OWN_SCRIPTS: [&str; 7] = ["run", "run-script", "test", "t", "start", "build", "dev"];
const INSTALL_EVENTS: [&str; 4] = ["preinstall", "install", "postinstall", "prepare"];

pub fn is_installer(program: &Program) -> bool {
    let is_manager =
        |word: &OsStr| Path::new(word).file_name().is_some_and(|name| MANAGERS.iter().any(|known| name == *known));
    // Behind `env` and `node`, the manager's own name comes later.
    let mut words = program.argv.iter().skip_while(|word| !is_manager(word)).skip(1);
    let subcommand = words.find(|word| !word.as_bytes().starts_with(b"-"));
    is_named(program, &MANAGERS) && !subcommand.is_some_and(|word| OWN_SCRIPTS.iter().any(|known| word == known))
}

/// The directory of the dependency whose install script is in this lineage.
///
/// The outermost process speaks first, since it is the one that the package manager started.
pub fn package(lineage: &Lineage) -> Option<PathBuf> {
    lineage.programs().skip_while(|program| !is_installer(program)).skip(1).find_map(|program| script_home(program.pid))
}

fn script_home(pid: u32) -> Option<PathBuf> {
    let environment: Vec<u8> = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let variable = |name: &str| {
        let mut entries = environment.split(|&byte| byte == 0);
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).map(OsStr::from_bytes)
    };
    variable("npm_lifecycle_event").filter(|event| INSTALL_EVENTS.iter().any(|known| event == known))?;
    let manifest_dir: Option<&Path> = variable("npm_package_json").and_then(|manifest| Path::new(manifest).parent());
    let named: Option<&Path> = variable("PNPM_SCRIPT_SRC_DIR").map(Path::new).or(manifest_dir);
    let home: PathBuf = fs::canonicalize(named.unwrap_or(Path::new(&format!("/proc/{pid}/cwd")))).ok()?;
    home.iter().any(|name| name == "node_modules").then_some(home)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_a_script_is_not_installing() {
        let installs = |name: &str, line: &str| {
            let argv = line.split(' ').map(Into::into).collect();
            is_installer(&Program { names: vec![name.into()], argv, ..Program::default() })
        };
        assert!(installs("npm", "npm ci") && installs("yarn", "yarn") && installs("npm", "node /bin/npm -s i run"));
        assert!(!installs("npm", "npm run install") && !installs("npm", "node /bin/npm -s test"));
        assert!(!installs("make", "make install"));
    }
}
