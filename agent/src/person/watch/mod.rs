//! `syshold watch`: all of a user's sandboxes on one screen, and a line on which to answer their holds.

mod model;
mod processes;
mod steps;
mod view;

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};

use super::control;
use crate::state::Dirs;
use model::{Intent, Model, Snapshot};
use steps::Steps;

const REFRESH: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// Returns when the user quits.
pub fn run(dirs: &Dirs) -> Result<()> {
    let has_terminal: bool = io::stdin().is_terminal() && io::stdout().is_terminal();
    ensure!(has_terminal, "`watch` needs a terminal; `syshold holds --json` is for programs");
    let (refresh, snapshots): (Sender<()>, Receiver<Result<Snapshot>>) = spawn_surveys(dirs.clone());
    let mut terminal: DefaultTerminal = ratatui::try_init().context("cannot set up the terminal")?;
    let result: Result<()> = show(&mut terminal, dirs, &refresh, &snapshots);
    drop(terminal);
    ratatui::restore();
    result
}

fn show(
    terminal: &mut DefaultTerminal,
    dirs: &Dirs,
    refresh: &Sender<()>,
    snapshots: &Receiver<Result<Snapshot>>,
) -> Result<()> {
    let mut model: Model = Model::default();
    loop {
        for snapshot in snapshots.try_iter() {
            model.update(snapshot?);
        }
        terminal.draw(|frame| view::draw(frame, &mut model))?;
        if !event::poll(TICK)? {
            continue;
        }
        let Event::Key(key) = event::read()? else { continue };
        match model.press(key) {
            Some(Intent::Quit) => return Ok(()),
            Some(Intent::Answer(id, answer)) => {
                model.notice = match control::answer(dirs, id, answer.clone()) {
                    Ok(()) => format!("{id}: {answer}"),
                    Err(error) => format!("{error:#}"),
                };
                refresh.send(())?;
            }
            None => {}
        }
    }
}

/// Surveys on a thread of its own, since a suspended supervisor is slow to fail. A message asks for a survey now.
fn spawn_surveys(dirs: Dirs) -> (Sender<()>, Receiver<Result<Snapshot>>) {
    let (refresh, requests): (Sender<()>, Receiver<()>) = mpsc::channel();
    let (found, snapshots): (Sender<Result<Snapshot>>, Receiver<Result<Snapshot>>) = mpsc::channel();
    thread::spawn(move || {
        let mut steps = Steps::default();
        while found.send(control::survey(&dirs).map(|survey| steps.add_to(survey.into(), &dirs))).is_ok()
            && requests.recv_timeout(REFRESH) != Err(RecvTimeoutError::Disconnected)
        {}
    });
    (refresh, snapshots)
}
