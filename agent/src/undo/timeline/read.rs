//! Reads a journal of either version, with those of its undos where they belong.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{AFTERWARDS, History, Moment, Move, Span, Timeline};
use crate::{
    audit,
    state::{Dirs, SandboxId},
    text::Escaped,
    undo::{
        journal::{self, Line, Manner, Rename, VERSION},
        state::{Backing, State},
        tree::{Node, Tree},
        undos::{self, Undo},
    },
};

/// Holds nodes that must not go where a rename would put them. Nothing on the disk is called so.
const NOWHERE: &str = "/.syshold-nowhere";

struct Reader {
    timeline: Timeline,
    now: Moment,
    carries: usize,
}

/// What is known of one journal while it is read.
#[derive(Default)]
struct Source {
    version: u32,
    renames: BTreeMap<u64, Rename>,
}

impl Timeline {
    /// Whether the run goes on.
    pub fn is_live(dirs: &Dirs, id: &SandboxId) -> Result<bool> {
        let path = journal::path(dirs, id);
        match audit::is_being_written(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!("nothing is saved for sandbox {id}: it never started, or its content has been collected")
            }
            is_running => is_running.with_context(|| cannot_read(&path)),
        }
    }

    pub fn read(dirs: &Dirs, id: &SandboxId) -> Result<Self> {
        let (path, is_running) = (journal::path(dirs, id), Self::is_live(dirs, id)?);
        let timeline = Self {
            id: id.clone(),
            steps: Vec::new(),
            thinned: 0,
            is_running,
            has_ended: false,
            damaged: Vec::new(),
            undoes: Vec::new(),
            running_undo: None,
            dirs: dirs.clone(),
            agent_state: Vec::new(),
            tree: Tree::default(),
            histories: BTreeMap::new(),
            repositories: BTreeMap::new(),
            last_written: path.metadata().and_then(|file| file.modified()).with_context(|| cannot_read(&path))?,
            findings: Vec::new(),
        };
        let mut reader = Reader { timeline, now: Moment { order: 0, step: 0, by_undo: false }, carries: 0 };
        reader.read(id, is_running, undos::read(dirs, id).context("cannot read the list of undos")?)?;
        let mut timeline = reader.timeline;
        if timeline.thinned > 0 {
            timeline.thin(timeline.thinned);
        }
        Ok(timeline)
    }
}

impl Reader {
    fn read(&mut self, id: &SandboxId, is_running: bool, undos: Vec<Undo>) -> Result<()> {
        let path = journal::path(&self.timeline.dirs, id);
        let mut file = BufReader::new(File::open(&path).with_context(|| cannot_read(&path))?);
        let (mut source, mut undos) = (Source::default(), undos.into_iter().peekable());
        let (mut bytes, mut offset) = (Vec::new(), 0);
        for number in 1.. {
            bytes.clear();
            file.read_until(b'\n', &mut bytes).with_context(|| cannot_read(&path))?;
            if bytes.is_empty() || (is_running && !bytes.ends_with(b"\n")) {
                break;
            }
            while let Some(undo) = undos.next_if(|undo| undo.live && undo.offset <= offset) {
                self.splice(&undo)?;
            }
            offset += bytes.len() as u64;
            let line = Line::parse(&bytes);
            if let Some(Line::Start { v, .. }) = line {
                ensure!(
                    (1..=VERSION).contains(&v),
                    "the undo journal of {id} has format version {v}, and this syshold reads versions 1 to {VERSION}"
                );
            }
            // What a killed undo did not finish writing, it did not do.
            if line.and_then(|line| self.take(line, &mut source)).is_none() && !self.now.by_undo {
                self.timeline.damaged.push(number);
            }
        }
        while let Some(undo) = undos.next_if(|undo| undo.live) {
            self.splice(&undo)?;
        }
        if !is_running {
            self.cut_off(id, source);
        }
        undos.try_for_each(|undo| self.splice(&undo))
    }

    fn splice(&mut self, undo: &Undo) -> Result<()> {
        // A checkpoint came just before, so a span with no word on it had changed nothing.
        for span in self.open_spans().filter(|_| undo.live) {
            span.after.get_or_insert_with(|| span.before.clone());
            span.is_open = false;
        }
        let is_running = match audit::is_being_written(&journal::path(&self.timeline.dirs, &undo.id)) {
            // It has been collected, and what it did will pass for somebody else's work.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            is_running => is_running?,
        };
        if is_running {
            self.timeline.running_undo = Some(undo.id.clone());
        }
        let step = self.now.step;
        (self.now.step, self.now.by_undo) = (if undo.live { step } else { AFTERWARDS }, true);
        self.read(&undo.id, is_running, Vec::new())?;
        (self.now.step, self.now.by_undo) = (step, false);
        Ok(())
    }

    /// Draws the conclusions that a killed process could not.
    fn cut_off(&mut self, id: &SandboxId, source: Source) {
        for (number, rename) in source.renames {
            let happened = rename.has_happened() && self.rename(&rename).is_some();
            self.timeline.findings.push((id.clone(), Line::Renamed { number, happened }));
        }
        for span in self.open_spans() {
            // The sandbox may have written more after a provisional version.
            (span.after, span.is_open) = (span.after.take().filter(|_| span.foreign), false);
        }
    }

    fn open_spans(&mut self) -> impl Iterator<Item = &mut Span> {
        self.timeline.histories.values_mut().filter_map(|history| history.spans.last_mut()).filter(|span| span.is_open)
    }

    /// None if the line makes no sense.
    fn take(&mut self, line: Line, source: &mut Source) -> Option<()> {
        self.now.order += 1;
        match line {
            Line::Start { .. } | Line::End if self.now.by_undo => {}
            Line::Start { v, agent_state, undoes } => {
                (source.version, self.timeline.agent_state, self.timeline.undoes) = (v, agent_state, undoes);
            }
            Line::Step(boundary) => {
                self.now.step = Some(boundary.step).filter(|step| *step > self.now.step && *step < AFTERWARDS)?;
                self.timeline.steps.push(boundary);
            }
            Line::Before { path, state } => self.open(&path, state, source.version == 1),
            Line::After { path, state, foreign, step, provisional } => {
                let span = self.history(&path).spans.last_mut().filter(|span| span.is_open)?;
                span.foreign = foreign && !span.before.has_content_of(&state);
                span.moment.step = step.unwrap_or(span.moment.step);
                (span.after, span.is_open) = (Some(state), provisional);
            }
            Line::Rename(rename) => drop(source.renames.insert(rename.number, rename)),
            Line::Renamed { number, happened } => {
                let rename = source.renames.remove(&number)?;
                if happened {
                    self.rename(&rename)?;
                }
            }
            Line::Thinned { through } => self.timeline.thinned = through,
            Line::Interim { path, sha256, size } => self.history(&path).interim.push((sha256, size)),
            Line::Repository { path, references } => drop(self.timeline.repositories.insert(path, references)),
            Line::End => self.timeline.has_ended = true,
        }
        Some(())
    }

    fn open(&mut self, path: &Path, mut before: State, is_version_1: bool) {
        let moment = self.now;
        let spans = &mut self.history(path).spans;
        if is_version_1 {
            spans.clear();
            if let State::File(file) = &mut before {
                file.backing = file.sha256.map(|_| Backing::Copy);
            }
        }
        spans.push(Span { moment, before, after: None, foreign: false, is_vacancy: false, is_open: true });
    }

    fn rename(&mut self, Rename { from, to, source, victim, manner, .. }: &Rename) -> Option<()> {
        let [mover, mut other] = [from, to].map(|path| self.timeline.tree.node_at(path));
        if *manner != Manner::Exchange
            && let Some(span) = self.timeline.histories.get_mut(&other).and_then(|history| history.spans.last_mut())
            && span.is_open
        {
            (span.after, span.is_open) = (Some(State::Absent), false);
        }
        if *manner == Manner::Carry {
            // Unreported files may turn up at the old name, and must not count against the node that was replaced.
            self.carries += 1;
            let spare = self.timeline.tree.node_at(&PathBuf::from(format!("{NOWHERE}/{}", self.carries)));
            self.swap(other, spare)?;
            other = spare;
        }
        self.swap(mover, other)?;
        let moved = self.timeline.histories.get_mut(&mover)?.moves.last_mut()?;
        (moved.inode, moved.is_carry) = (*source, *manner == Manner::Carry);
        let history = self.timeline.histories.get_mut(&other)?;
        match manner {
            Manner::Exchange => history.moves.last_mut()?.inode = *victim,
            Manner::Plain | Manner::Carry => history.spans.push(Span {
                moment: self.now,
                before: State::Absent,
                after: Some(State::Absent),
                foreign: false,
                is_vacancy: true,
                is_open: false,
            }),
        }
        Some(())
    }

    fn swap(&mut self, one: Node, other: Node) -> Option<()> {
        let Timeline { tree, histories, .. } = &mut self.timeline;
        tree.swap(one, other).then_some(())?;
        for (node, from) in [(one, tree.slot(other)), (other, tree.slot(one))] {
            let moved = Move { moment: self.now, from: from.clone(), inode: None, is_carry: false };
            histories.entry(node).or_default().moves.push(moved);
        }
        Some(())
    }

    fn history(&mut self, path: &Path) -> &mut History {
        self.timeline.histories.entry(self.timeline.tree.node_at(path)).or_default()
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read the undo journal {}", Escaped::new(path))
}
