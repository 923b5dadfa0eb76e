//! `syshold grants`.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, bail};

use crate::{
    floor,
    state::Dirs,
    supervisor::grants::{Grant, Store, Terms},
    text::{self, Escaped},
};

const DAY: u64 = 24 * 60 * 60;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Grants {
    /// List those of every workspace
    #[arg(long)]
    everywhere: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Forget answers, in running sandboxes too
    Revoke {
        /// As `syshold grants` names them
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<String>,
        /// All those of this workspace
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

impl Grants {
    pub fn run(self) -> Result<ExitCode> {
        floor::become_invoking_user()?;
        let (store, here): (Store, PathBuf) = (Store::new(&Dirs::from_env()?), env::current_dir()?);
        let mut out: io::StdoutLock<'_> = io::stdout().lock();
        let mut grants: Vec<Grant> = store.list()?;
        if let Some(Change::Revoke { ids, all }) = self.change {
            if let Some(unknown) = ids.iter().find(|id| grants.iter().all(|grant| grant.id != **id)) {
                bail!("no grant is named `{}`; `syshold grants` lists them", Escaped::new(unknown));
            }
            let revoked: Vec<Grant> =
                store.revoke(|grant| ids.contains(&grant.id) || all && grant.workspace == here)?;
            revoked.iter().try_for_each(|grant| writeln!(out, "revoked {}", headline(grant)))?;
            return Ok(ExitCode::SUCCESS);
        }
        grants.retain(|grant| self.everywhere || grant.workspace == here);
        for grant in &grants {
            if self.json {
                writeln!(out, "{}", serde_json::to_string(grant)?)?;
            } else {
                let (rule, workspace) = (Escaped::new(&grant.terms.rule), Escaped::new(&grant.workspace));
                let days: u64 = grant.time_left().as_secs().div_ceil(DAY);
                writeln!(out, "{}\n          rule {rule}, in {workspace}, days left: {days}", headline(grant))?;
            }
        }
        if grants.is_empty() && !self.json {
            eprintln!("syshold: no answer is remembered{}", if self.everywhere { "" } else { " for this workspace" });
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn headline(Grant { id, terms: Terms { action, target, args, .. }, .. }: &Grant) -> String {
    let args: String = text::command_line(args);
    format!("{}  {action} {target} {args}", Escaped::new(id)).trim_end().to_owned()
}
