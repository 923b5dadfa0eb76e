//! The home that every world starts with. Git makes it once, since starting a program is slow under emulation.

use std::{
    fs, io,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use crate::{World, install::Install, world::FORKING};

const SCRIPT: &str = r"
printf '[user]\nname = Tester\nemail = tester@example.test\n[init]\ndefaultBranch = main\n' > .gitconfig
mkdir -p project/src && cd project
echo '# Demo' > README.md
echo 'int main(void) { return 0; }' > src/main.c
printf '%s\n' '*.o' node_modules/ .env.local > .gitignore
git init -q && git add . && git -c maintenance.auto=false commit -qm first
echo 'the only copy' > notes.md
echo TOKEN=fake > .env.local
";

/// Fills a world's empty home.
pub(crate) fn furnish(world: &World) {
    static TEMPLATE: OnceLock<PathBuf> = OnceLock::new();
    let mut is_first = false;
    let template = TEMPLATE.get_or_init(|| {
        is_first = true;
        world.sh(SCRIPT).ok();
        let template = Install::shared().directory.join("fixture");
        fs::create_dir(&template).and_then(|()| copy(&world.home(), &template, 0)).expect("keep the fixture");
        template
    });
    if !is_first {
        copy(template, &world.home(), world.uid()).expect("copy the fixture");
        // The index records each file's inode and times.
        let mut git = world.command("git");
        git.args(["update-index", "--refresh"]);
        world.start(git).wait().ok();
    }
}

fn copy(from: &Path, to: &Path, owner: u32) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            fs::create_dir(&target)?;
            copy(&entry.path(), &target, owner)?;
        } else {
            let _no_forks = FORKING.write();
            fs::copy(entry.path(), &target)?;
        }
        chown(&target, Some(owner), Some(owner))?;
    }
    Ok(())
}

impl World {
    /// Adds Debian's dotfiles and what they source, credentials, documents and another project, as `lived_in.sh` lists.
    pub fn lived_in(self) -> Self {
        self.sh(&format!("cd\n{}", include_str!("lived_in.sh"))).ok();
        self
    }
}
