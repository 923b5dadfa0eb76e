//! The tree of programs that have started in a sandbox. A lineage is the path from its root to one of them.

use std::{collections::HashSet, ffi::OsString, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::archive::Archive;

use crate::{
    action::{Digest, Lineage, Program, Script},
    call::{Exec, ImageId},
};

/// An image stays after its process has gone, since a fork or an orphan may still act under it.
pub struct Images {
    all: Archive<Image>,
    count: usize,
    /// How many times events have been lost.
    gaps: u64,
}

#[derive(Serialize, Deserialize)]
struct Image {
    parent: u64,
    /// As many as there had been when it started.
    gaps: u64,
    program: Arc<Program>,
    /// Those of the program's scripts, of which there may be thousands.
    digests: HashSet<Digest>,
}

impl Images {
    /// What has not been used lately is kept in this directory.
    pub fn new(directory: PathBuf) -> Self {
        Self { all: Archive::new(directory), count: 0, gaps: 0 }
    }

    fn get(&mut self, image: ImageId) -> Option<&mut Image> {
        let image = self.all.get(image.0)?;
        if image.gaps != self.gaps {
            image.obscure();
        }
        Some(image)
    }

    pub fn start(&mut self, image: ImageId, parent: ImageId, mut program: Program) {
        // With `#!/usr/bin/env node`, npm takes two execs to start, and it is npm after the second as well.
        let before: Option<&Program> = self.get(parent).map(|parent| &*parent.program);
        if let Some(script) = before.filter(|before| before.pid == program.pid && !before.exe.ends_with("env"))
            && let [names @ .., interpreter] = script.names.as_slice()
            && interpreter == "env"
        {
            let inherited: Vec<OsString> = names.iter().filter(|name| !program.names.contains(name)).cloned().collect();
            program.names.splice(..0, inherited);
        }
        self.count += 1;
        let (parent, gaps) = (parent.0, self.gaps);
        self.all.insert(image.0, Image { parent, gaps, program: Arc::new(program), digests: HashSet::new() });
    }

    pub fn program(&mut self, image: ImageId) -> Option<&Program> {
        self.get(image).map(|image| image.program.as_ref())
    }

    /// Adds a script to an image's evidence, and says whether it is new there.
    pub fn load(&mut self, image: ImageId, script: &Script) -> bool {
        let Some(Image { program, digests, .. }) = self.get(image) else { return false };
        let is_same = |known: &Script| known.sha256 == script.sha256 && known.path == script.path;
        let is_new: bool = digests.insert(script.sha256) || !program.scripts.iter().any(is_same);
        if is_new {
            Arc::make_mut(program).scripts.push(script.clone());
        }
        is_new
    }

    /// Notes that an image runs code which nobody has seen.
    pub fn obscure(&mut self, image: ImageId) {
        self.get(image).into_iter().for_each(Image::obscure);
    }

    /// After a lost event, any of them may have loaded anything.
    pub fn obscure_all(&mut self) {
        self.gaps += 1;
    }

    pub fn lineage(&mut self, mut image: ImageId) -> Lineage {
        let mut programs: Vec<Arc<Program>> = Vec::new();
        while image != ImageId::LAUNCHER {
            let is_cycle = programs.len() >= self.count;
            let Some(known) = self.get(image).filter(|_| !is_cycle) else {
                // The report of its start was lost.
                programs.push(Arc::new(Program { argv_cut: true, opaque: true, ..Program::default() }));
                break;
            };
            programs.push(Arc::clone(&known.program));
            image = ImageId(known.parent);
        }
        programs.reverse();
        Lineage(programs)
    }
}

impl Image {
    fn obscure(&mut self) {
        if !self.program.opaque {
            Arc::make_mut(&mut self.program).opaque = true;
        }
    }
}

/// What an exec starts, before it has loaded anything.
pub fn program(pid: u32, exec: &Exec) -> Program {
    let mut names: Vec<OsString> = Vec::new();
    let paths = [&exec.invoked, exec.called(), &exec.path].into_iter().chain(exec.interpreter.as_deref());
    for name in paths.filter_map(|path| path.file_name()) {
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    let (exe, argv) = (exec.path.clone(), exec.argv.clone());
    Program { pid, exe, names, argv, argv_cut: exec.argv_cut, scripts: Vec::new(), opaque: false }
}

/// Whether the sandbox's first process, whatever it has become by exec, starts the last program of this lineage.
pub fn is_step(lineage: &Lineage) -> bool {
    let [first, between @ .., new] = lineage.0.as_slice() else { return false };
    new.pid != first.pid && between.iter().all(|program| program.pid == first.pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chain(pids: &[u32]) -> Images {
        let mut images = Images::new(std::env::temp_dir());
        for (parent, &pid) in (0..).zip(pids) {
            images.start(ImageId(parent + 1), ImageId(parent), Program { pid, ..Program::default() });
        }
        images
    }

    #[test]
    fn a_lineage_is_a_snapshot_from_the_first_program() {
        let mut images = chain(&[10, 11]);
        let before = images.lineage(ImageId(2));
        let script = Script { path: "/a.sh".into(), sha256: Digest::of(b"a") };
        assert!(images.load(ImageId(1), &script) && !images.load(ImageId(1), &script));
        assert_eq!(before.programs().map(|program| program.pid).collect::<Vec<_>>(), [10, 11]);
        assert!(before.0[0].scripts.is_empty());
        assert_eq!(images.lineage(ImageId(2)).0[0].scripts, [script]);
    }

    #[test]
    fn a_script_keeps_its_name_through_env() {
        let mut images = Images::new(std::env::temp_dir());
        let starts =
            [(10, "npm-cli.js", "npm npm-cli.js env"), (10, "node", "node"), (10, "env", "env"), (10, "sh", "sh")];
        for (parent, (pid, exe, names)) in (0..).zip(starts) {
            let names = names.split(' ').map(Into::into).collect();
            images.start(
                ImageId(parent + 1),
                ImageId(parent),
                Program { pid, exe: exe.into(), names, ..Program::default() },
            );
        }
        let Lineage(programs) = images.lineage(ImageId(4));
        assert_eq!(programs[1].names, ["npm", "npm-cli.js", "node"]);
        assert_eq!(programs[3].names, ["sh"]);
    }

    #[test]
    fn an_image_that_was_put_away_comes_back_whole_and_knows_of_a_gap() {
        let mut images = chain(&[10, 11]);
        let script = Script { path: "/a.sh".into(), sha256: Digest::of(b"a") };
        images.load(ImageId(2), &script);
        let before = images.lineage(ImageId(2));
        (3..2000).for_each(|image| images.start(ImageId(image), ImageId(1), Program::default()));
        assert!(images.lineage(ImageId(2)) == before && !images.load(ImageId(2), &script));
        images.obscure_all();
        assert!(images.lineage(ImageId(3)).0[1].opaque);
    }

    #[test]
    fn a_missing_ancestor_makes_a_lineage_opaque() {
        let mut images = chain(&[10]);
        images.start(ImageId(9), ImageId(8), Program::default());
        assert!(images.lineage(ImageId(9)).is_opaque() && !images.lineage(ImageId(1)).is_opaque());
    }

    #[test]
    fn only_children_of_the_first_process_are_steps() {
        let is_step = |pids: &[u32]| is_step(&chain(pids).lineage(ImageId(pids.len() as u64)));
        assert!(is_step(&[10, 11]) && is_step(&[10, 10, 11]));
        assert!(!is_step(&[10]) && !is_step(&[10, 10]) && !is_step(&[10, 11, 12]) && !is_step(&[10, 11, 11]));
    }
}
