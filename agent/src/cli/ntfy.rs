//! The command that brings holds to a phone.

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use qrcode::{QrCode, render::unicode::Dense1x2};

use crate::{
    floor,
    person::ntfy,
    policy::{Draft, Ntfy, Policy, Sources},
    state::Dirs,
    text::Escaped,
    web,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have holds sent to your phone: adds a random ntfy topic to your policy, shows it, and sends a test message
    Ntfy {
        /// Where your policy has none yet
        #[arg(long, value_name = "URL", default_value = Ntfy::PUBLIC_SERVER)]
        server: String,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        floor::become_invoking_user()?;
        let Self::Ntfy { server } = self;
        set_up(&Dirs::from_env()?, &server).map(|()| ExitCode::SUCCESS)
    }
}

fn set_up(dirs: &Dirs, server: &str) -> Result<()> {
    let known = Policy::load(&Sources::default(), dirs, &env::current_dir()?)?.ntfy().cloned();
    let settings = known.clone().map_or_else(|| Ntfy::new(server, &format!("syshold-{}", web::secret()?)), Ok)?;
    ntfy::send_test(&settings).context("nothing was set up, since the test message could not be sent")?;
    let mut out = io::stdout().lock();
    if known.is_none() {
        let draft = Draft::of_ntfy(&settings, dirs);
        draft.append()?;
        writeln!(out, "Added [ntfy] to {}.", Escaped::new(&draft.file))?;
    }
    // Black on white, whatever the terminal's own colours.
    let code = QrCode::new(settings.app_link())?.render::<Dense1x2>().build();
    code.lines().try_for_each(|line| writeln!(out, "\x1b[30;107m{line}\x1b[0m"))?;
    writeln!(
        out,
        "Scan this with the ntfy app installed, or subscribe there to {}/{}",
        settings.server, settings.topic
    )?;
    Ok(writeln!(out, "A test message is waiting. Whoever knows the topic can answer your holds, so keep it secret.")?)
}
