//! What the tests need from outside. It is fetched while the build runs, and before any guest boots: they have no network.

use anyhow::Result;
use syshold_tests::supplies;

use super::{Stage, arm64, select::Scope};
use crate::{cargo::Profile, host, package, vm};

/// The programs that tests run.
const PROGRAMS: &str = "\
    acl attr btrfs-progs bubblewrap build-essential busybox-static ccache cmake curl default-jdk-headless e2fsprogs \
    gh git gnupg golang-go iproute2 jq libpython3.11-testsuite maven musl-tools netcat-openbsd openssh-client openssl perl \
    postgresql-client procps python3 python3-jsonschema python3-pip python3-venv rsync ruby socat sqlite3 strace \
    sudo tmux unzip vim wget xfsprogs zip zsh zstd";

pub fn fetch(scope: &Scope, stages: &[Stage]) -> Result<()> {
    let machines = if stages.contains(&Stage::Guests) { &scope.machines[..] } else { &[] };
    let boots_arm64 = scope.whole && stages.contains(&Stage::Arm64);
    let packs = boots_arm64 || stages.contains(&Stage::Package);
    let mut packages = Vec::from_iter(PROGRAMS.split_whitespace());
    packages.extend(vm::PACKAGES.into_iter().filter(|_| packs || !machines.is_empty()));
    packages.extend(package::PACKAGES.into_iter().filter(|_| packs));
    host::install(&packages)?;
    host::install_node()?;
    machines.iter().try_for_each(|machine| machine.guest().prepare())?;
    if boots_arm64 {
        arm64::jobs().iter().try_for_each(|(_, guest)| guest.prepare())?;
    }
    let runs_suites = [Stage::Host, Stage::Contained, Stage::Guests].iter().any(|stage| stages.contains(stage));
    if runs_suites { for_suites(scope, !machines.is_empty()) } else { Ok(()) }
}

fn for_suites(scope: &Scope, boots: bool) -> Result<()> {
    let build = Profile::Debug.directory();
    if scope.has("corpus") {
        supplies::corpus(&build)?;
    }
    if scope.has("tools") && !scope.is_shortened() {
        host::install(&["composer", "git-lfs", "chromium-headless-shell"])?;
        supplies::tools(&build)?;
    }
    if scope.has("requests") && !scope.is_shortened() {
        supplies::servers(&build)?;
    }
    if scope.has("guest") && !scope.is_shortened() && boots {
        host::install(&["podman", "crun"])?;
    }
    if scope.has("cluster") && !scope.is_shortened() {
        supplies::cluster(&build)?;
    }
    if scope.has("review") && !scope.is_shortened() {
        host::install(&["chromium-headless-shell", "fonts-dejavu-core"])?;
        supplies::review(&build)?;
    }
    if scope.has("agents") && !scope.is_shortened() {
        supplies::agents()?.iter().try_for_each(|name| supplies::agent(&build, name).map(drop))?;
    }
    Ok(())
}
