//! Who runs what in the sandbox: the programs that have started, and the code that each has loaded.

use std::{path::Path, sync::Arc};

use anyhow::Result;

use super::{
    archive::Archive,
    case::Case,
    images::{self, Images},
    reporter::Reporter,
};
use crate::{
    action::{Lineage, Program, Script},
    audit::{self, Record},
    call::{Call, Event, Exec, ImageId, Passed, Request},
    script::{Inspection, Scripts},
};

pub struct Lineages {
    images: Images,
    scripts: Scripts,
    /// The loads that the gate may repeat without asking.
    loads: Archive<Loaded>,
}

/// What a load adds to a lineage: its script, if the bytes are known, and whether it runs code that nobody has seen.
type Loaded = (Option<Script>, bool);

impl Lineages {
    /// What has not been used lately is kept in `directory`.
    pub fn new(scripts: Scripts, directory: &Path) -> Self {
        Self { images: Images::new(directory.into()), scripts, loads: Archive::new(directory.into()) }
    }

    pub fn scripts(&self) -> &Scripts {
        &self.scripts
    }

    /// For an exec, it ends with the program that would start.
    pub fn of(&mut self, request: &Request) -> Lineage {
        let mut lineage: Lineage = self.images.lineage(request.actor.image);
        if let Call::Exec(exec) = &request.call {
            lineage.0.push(Arc::new(self.program(request.actor.pid, exec)));
        }
        lineage
    }

    /// The code that a call would load or start.
    pub fn inspect(&mut self, request: &Request, lineage: &Lineage) -> Inspection {
        self.scripts.inspect(request, lineage)
    }

    /// Follows an event that needs no answer.
    pub fn observe(&mut self, event: Event, reporter: &mut Reporter) -> Result<()> {
        match event {
            Event::Started { image, parent, pid, exec } => {
                self.images.start(image, parent, self.program(pid, &exec));
                let Exec { path: exe, argv, argv_cut, .. } = exec;
                reporter.log(Record::Exec(audit::Exec { image: image.0, parent: parent.0, pid, exe, argv, argv_cut }))
            }
            Event::Reloaded { image, load } => {
                let loaded = self.loads.get(load.0).cloned().unwrap_or((None, true));
                self.add_code(image, loaded, reporter)
            }
            Event::Loaded(passed) => self.on_passed_load(&passed, reporter),
            Event::Lost(lost) => {
                self.images.obscure_all();
                reporter.log(Record::Gap { lost })
            }
            Event::Unheard(count) => reporter.note(format!(
                "refused {count} call(s) with no verdict: the daemon was stopped or had no room, or a call kept changing"
            )),
            Event::Note(message) => reporter.note(message),
            Event::Call(_) | Event::Step(_) | Event::Forbidden(_) | Event::Failed(_) => Ok(()),
        }
    }

    /// Follows a call that has been released.
    pub fn allowed(
        &mut self,
        Case { request, code, permit, lineage, .. }: Case,
        reporter: &mut Reporter,
    ) -> Result<()> {
        // While a lineage is shared, adding a script to it would copy all the others.
        drop(lineage);
        let Some(code) = code else { return Ok(()) };
        self.scripts.allowed(&request, &code);
        let loaded = (code.script, code.opaque);
        if permit.repeat {
            self.loads.insert(request.id.0, loaded.clone());
        }
        if let Call::Load(_) = request.call { self.add_code(request.actor.image, loaded, reporter) } else { Ok(()) }
    }

    pub fn flush(&mut self) {
        self.scripts.flush();
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        self.scripts.take_notes()
    }

    fn program(&self, pid: u32, exec: &Exec) -> Program {
        Program { opaque: self.scripts.is_opaque(exec), ..images::program(pid, exec) }
    }

    fn on_passed_load(&mut self, Passed { actor, load, .. }: &Passed, reporter: &mut Reporter) -> Result<()> {
        match self.scripts.load(load, actor.pid, self.images.program(actor.image).unwrap_or(&Program::default())) {
            Inspection::Code(code) => self.add_code(actor.image, (code.script, code.opaque), reporter),
            Inspection::NotCode | Inspection::Refuse(_) => Ok(()),
        }
    }

    fn add_code(&mut self, image: ImageId, (script, is_opaque): Loaded, reporter: &mut Reporter) -> Result<()> {
        if is_opaque {
            self.images.obscure(image);
        }
        let Some(Script { path, sha256 }) = script.filter(|script| self.images.load(image, script)) else {
            return Ok(());
        };
        reporter.log(Record::Script(audit::Loaded { image: image.0, path, sha256 }))
    }
}
