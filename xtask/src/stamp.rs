//! Ties the committed eBPF object to its sources. xtask writes the stamp, and the daemon's build script checks it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

// All are relative to `agent-ebpf`.
pub const OBJECT: &str = "hooks.o";
pub const STAMP: &str = "hooks.stamp";
pub const SOURCES: [&str; 5] = ["abi/Cargo.toml", "abi/src", "hooks/Cargo.lock", "hooks/Cargo.toml", "hooks/src"];

/// The first lines of a current stamp: digests of the sources and of the object.
pub fn digests(directory: &Path) -> io::Result<String> {
    let mut sources: Sha256 = Sha256::new();
    for source in SOURCES {
        absorb(&mut sources, directory, Path::new(source))?;
    }
    let object: String = hex::encode(Sha256::digest(fs::read(directory.join(OBJECT))?));
    Ok(format!("sources = \"{}\"\nobject = \"{object}\"\n", hex::encode(sources.finalize())))
}

pub fn check(directory: &Path) -> Result<(), String> {
    let compare = || Ok(text(&directory.join(STAMP))?.starts_with(&digests(directory)?));
    let fault: String = match compare() {
        Ok(true) => return Ok(()),
        Ok(false) => "was not built from these sources".to_owned(),
        io::Result::Err(error) => format!("cannot be compared with its sources ({error})"),
    };
    Err(format!("agent-ebpf/{OBJECT} {fault}; run `cargo xtask ebpf`"))
}

fn absorb(digest: &mut Sha256, directory: &Path, name: &Path) -> io::Result<()> {
    let path: PathBuf = directory.join(name);
    if path.is_file() {
        digest.update(name.as_os_str().as_encoded_bytes());
        digest.update([0]);
        digest.update(Sha256::digest(text(&path)?));
        return Ok(());
    }
    let mut children: Vec<PathBuf> =
        fs::read_dir(&path)?.map(|entry| Ok(name.join(entry?.file_name()))).collect::<io::Result<_>>()?;
    // An editor's swap and backup files are no sources.
    children.retain(|child| child.extension() == Some("rs".as_ref()) || directory.join(child).is_dir());
    children.sort();
    children.iter().try_for_each(|child| absorb(digest, directory, child))
}

/// A checkout with CRLF line ends has the same sources.
fn text(path: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(path)?.replace("\r\n", "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_after(file: &str, content: &str) -> Result<(), String> {
        let directory = tempfile::tempdir().unwrap();
        let write = |name: &str, content: &str| {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        };
        for name in SOURCES.into_iter().chain([OBJECT]) {
            write(&name.replace("src", "src/lib.rs"), "one\n");
        }
        write(STAMP, &digests(directory.path()).unwrap());
        write(file, content);
        check(directory.path())
    }

    #[test]
    fn a_changed_source_or_object_is_stale() {
        for file in ["abi/src/lib.rs", "hooks/src/new/module.rs", "hooks/Cargo.lock", OBJECT, STAMP] {
            assert!(check_after(file, "two\n").unwrap_err().contains("cargo xtask ebpf"), "{file}");
        }
    }

    #[test]
    fn line_ends_and_stray_files_change_nothing() {
        assert_eq!(check_after("hooks/src/lib.rs", "one\r\n"), Ok(()));
        assert_eq!(check_after("hooks/src/.lib.rs.swp", "two"), Ok(()));
    }
}
