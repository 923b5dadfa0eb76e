//! Runs the judge's evaluation. That lives in `agent/eval`, since xtask must build even when syshold does not.

use std::ffi::OsString;

use anyhow::Result;

use crate::{cargo::cargo, host::Run};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    cargo(&["run", "--package", "syshold", "--example", "eval", "--"]).args(&options.arguments).run()
}
