//! Checks that the code which runs as root links no TLS, terminal UI, TOML or git, and none of our other crates.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::{cargo::cargo, host::Run};

const DAEMON: &str = "syshold-daemon";
const OURS_ALLOWED: [&str; 3] = [DAEMON, "syshold-sys", "syshold-abi"];
/// Each stands for itself and for the crates named after it, as `toml_edit` and `gix-config`.
const FORBIDDEN: [&str; 6] = ["rustls", "ureq", "ratatui", "toml", "gix", "syshold"];

pub fn check_daemon_dependencies() -> Result<()> {
    let tree = cargo(&["tree", "--locked", "--package", DAEMON, "--edges=normal", "--prefix=none"]).read()?;
    ensure!(tree.starts_with(DAEMON), "cannot read the output of `cargo tree`:\n{tree}");
    let found = Vec::from_iter(forbidden(&tree)).join(", ");
    ensure!(found.is_empty(), "{DAEMON} runs as root, and must not depend on {found}; see `cargo tree -p {DAEMON}`");
    Ok(())
}

fn forbidden(tree: &str) -> BTreeSet<&str> {
    let refuse = |line| {
        let (name, rest) = str::split_once(line, ' ')?;
        let is_local = rest.contains(" (/");
        let is_listed = name.split(['-', '_']).any(|word| FORBIDDEN.contains(&word));
        ((is_local || is_listed) && !OURS_ALLOWED.contains(&name)).then_some(name)
    };
    tree.lines().filter_map(refuse).collect()
}

#[cfg(test)]
mod tests {
    use super::forbidden;

    #[test]
    fn whole_families_and_our_other_crates_are_refused() {
        let allowed = "syshold-daemon v0.1.0 (/s/daemon)\nsyshold-abi v0.1.0 (/s/abi) (*)\naya v0.14.0\natomly v1.0.0";
        assert!(forbidden(allowed).is_empty());
        for line in
            ["gix-config v1", "toml_edit v1", "tokio-rustls v1", "ureq v3", "syshold-core v1", "xtask v1 (/s/x)"]
        {
            assert_eq!(forbidden(&format!("{allowed}\n{line}")).len(), 1, "{line}");
        }
    }
}
