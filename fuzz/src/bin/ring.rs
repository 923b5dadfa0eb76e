//! A report from the hooks' ring, whose paths and arguments a sandbox chooses.
#![allow(deprecated, reason = "it reaches into syshold")]
#![cfg_attr(fuzzing, no_main)]

use syshold::gate::ebpf::Sighting;
use syshold_daemon::wire;

fn check(mut texts: &[u8]) {
    let Ok(report) = wire::take(&mut texts) else { return };
    let sighting: Sighting<'_> = Sighting { report: &report, texts };
    let _ = sighting.path();
    assert!(!sighting.exec(None).argv.is_empty());
}

syshold_fuzz::target!(check);
