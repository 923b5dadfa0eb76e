//! Writes each program of a lineage once, however many decisions it takes part in.
//!
//! Writer and reader keep the same small table of programs. A program that is in the table is written as its slot and
//! the scripts that it has loaded since, so a process with thousands of scripts does not repeat them in every record.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::action::{Lineage, Program, Script};

/// Bounds the memory of both sides. A program that has lost its slot is written in full again.
const SLOTS: u32 = 1024;

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Mention {
    New {
        slot: u32,
        program: Arc<Program>,
    },
    Known {
        slot: u32,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        more: Vec<Script>,
    },
    /// As `syshold log --json` prints it, so that its output can be read back.
    Plain(Arc<Program>),
}

#[derive(Default)]
pub struct Table {
    programs: HashMap<u32, Arc<Program>>,
}

impl Table {
    pub fn abridge(&mut self, lineage: Lineage) -> Vec<Mention> {
        (0..).zip(lineage.0).map(|(depth, program)| self.mention(depth, program)).collect()
    }

    fn mention(&mut self, depth: u32, program: Arc<Program>) -> Mention {
        // A process that replaces itself appears at several depths, which must not evict each other.
        let slot: u32 = program.pid.wrapping_mul(31).wrapping_add(depth) % SLOTS;
        let known: Option<Arc<Program>> = self.programs.insert(slot, Arc::clone(&program));
        match known.and_then(|known| scripts_since(&known, &program)) {
            Some(more) => Mention::Known { slot, more },
            None => Mention::New { slot, program },
        }
    }

    pub fn expand(&mut self, mentions: Vec<Mention>) -> Result<Lineage, String> {
        mentions.into_iter().map(|mention| self.program(mention)).collect::<Result<_, _>>().map(Lineage)
    }

    fn program(&mut self, mention: Mention) -> Result<Arc<Program>, String> {
        match mention {
            Mention::Plain(program) => Ok(program),
            Mention::New { slot, program } => {
                self.programs.insert(slot % SLOTS, Arc::clone(&program));
                Ok(program)
            }
            Mention::Known { slot, more } => {
                let program: &mut Arc<Program> =
                    self.programs.get_mut(&slot).ok_or("its lineage refers to a line that is missing or damaged")?;
                if !more.is_empty() {
                    Arc::make_mut(program).scripts.extend(more);
                }
                Ok(Arc::clone(program))
            }
        }
    }
}

/// The scripts that `now` has gained, if it differs from `known` in nothing else.
fn scripts_since(known: &Arc<Program>, now: &Arc<Program>) -> Option<Vec<Script>> {
    if Arc::ptr_eq(known, now) {
        return Some(Vec::new());
    }
    let Program { pid, exe, names, argv, argv_cut, scripts, opaque } = known.as_ref();
    let is_same: bool = (pid, exe, names, argv) == (&now.pid, &now.exe, &now.names, &now.argv)
        && (argv_cut, opaque) == (&now.argv_cut, &now.opaque);
    now.scripts.strip_prefix(scripts.as_slice()).filter(|_| is_same).map(<[Script]>::to_vec)
}
