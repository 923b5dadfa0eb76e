//! The actions of an earlier run, read back from its log.

use std::{
    collections::{HashMap, HashSet},
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, Result};

use crate::{
    action::{Action, Facts, Kind, Lineage, Outcome, Program, Target},
    audit::{self, Claim, Decision, Entry, Exec, Record, Start},
    state::Dirs,
    text::Escaped,
};

pub struct History {
    pub start: Start,
    pub presets: Vec<String>,
    /// Where the log is, and perhaps the text of its scripts.
    pub directory: Option<PathBuf>,
    /// Each with its `seq`.
    pub decisions: Vec<(u64, Decision)>,
    pub claims: Vec<(u64, Claim)>,
    /// The programs that started with no decision, since no rule held them.
    pub routine: Vec<(u64, Action, Lineage)>,
    /// Some lines could not be read, and each has been reported.
    is_damaged: bool,
}

impl History {
    /// `log` is a file or names a sandbox. With none, it is the latest sandbox.
    pub fn read(log: Option<&Path>, dirs: &Dirs) -> Result<Self> {
        let path: PathBuf = match log {
            Some(file) if file.exists() || file.components().count() > 1 => file.to_owned(),
            name => audit::path(dirs, &audit::find(dirs, name.map(Path::to_string_lossy).as_deref())?),
        };
        let mut entries: audit::Reader = audit::read(&path)?;
        let no_log = || format!("{} does not begin as an audit log does", Escaped::new(&path));
        let Record::Start(start) = entries.next().with_context(no_log)?.with_context(no_log)?.record else {
            anyhow::bail!(no_log())
        };
        let mut history: Self = Self {
            start,
            presets: Vec::new(),
            directory: path.parent().map(Path::to_owned),
            decisions: Vec::new(),
            claims: Vec::new(),
            routine: Vec::new(),
            is_damaged: false,
        };
        let mut lineages: HashMap<u64, Lineage> = HashMap::new();
        // Processes whose exec was allowed by a decision, and has not happened yet.
        let mut released: HashSet<u32> = HashSet::new();
        for entry in entries {
            match entry {
                Ok(Entry { seq, record: Record::Decision(decision), .. }) => {
                    if (decision.action, decision.outcome) == (Kind::Exec, Outcome::Allowed) {
                        released.extend(decision.lineage.actor().map(|actor| actor.pid));
                    }
                    history.decisions.push((seq, decision));
                }
                Ok(Entry { seq, record: Record::Exec(exec), .. }) => {
                    let mut lineage: Lineage = lineages.get(&exec.parent).cloned().unwrap_or_default();
                    lineage.0.push(Arc::new(program(&exec)));
                    if !released.remove(&exec.pid) {
                        history.routine.push((seq, history.action(&exec), lineage.clone()));
                    }
                    lineages.insert(exec.image, lineage);
                }
                Ok(Entry { seq, record: Record::Claim(claim), .. }) => history.claims.push((seq, claim)),
                Ok(Entry { record: Record::With { presets }, .. }) => history.presets = presets,
                Ok(_) => {}
                Err(damage) => {
                    eprintln!("syshold: {damage}");
                    history.is_damaged = true;
                }
            }
        }
        Ok(history)
    }

    /// What a command that has read this log exits with.
    pub fn status(&self) -> ExitCode {
        if self.is_damaged { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    fn action(&self, exec: &Exec) -> Action {
        let facts: Facts = if exec.exe.starts_with(&self.start.workspace) { Facts::WORKSPACE } else { Facts::empty() };
        Action { kind: Kind::Exec, target: Target::Path(exec.exe.clone()), facts }
    }
}

/// An `exec` record does not have the name that the program was run by. Its first argument usually does.
fn program(exec: &Exec) -> Program {
    let paths = exec.argv.first().map(Path::new).into_iter().chain([exec.exe.as_path()]);
    let names: Vec<OsString> = paths.filter_map(Path::file_name).map(OsStr::to_owned).collect();
    let (exe, argv): (PathBuf, Vec<OsString>) = (exec.exe.clone(), exec.argv.clone());
    Program { pid: exec.pid, exe, names, argv, argv_cut: exec.argv_cut, ..Program::default() }
}
