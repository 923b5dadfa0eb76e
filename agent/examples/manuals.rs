//! Writes the man pages and shell completions under a `share` directory, for packagers: `manuals DIRECTORY`.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use syshold::cli::Cli;

fn main() -> Result<()> {
    let share: PathBuf = env::args_os().nth(1).context("name the directory to write under")?.into();
    clap_mangen::generate_to(Cli::command(), directory(&share, "man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "syshold"),
        (Shell::Fish, "fish/vendor_completions.d", "syshold.fish"),
        (Shell::Zsh, "zsh/vendor-completions", "_syshold"),
    ] {
        let mut file: File = File::create(directory(&share, place)?.join(name))?;
        clap_complete::generate(shell, &mut Cli::command(), "syshold", &mut file);
    }
    Ok(())
}

fn directory(share: &Path, place: &str) -> Result<PathBuf> {
    fs::create_dir_all(share.join(place))?;
    Ok(share.join(place))
}
