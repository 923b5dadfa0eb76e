//! Refuses to embed an eBPF object that was not built from the sources beside it.

#[path = "../xtask/src/stamp.rs"]
mod stamp;

use std::path::Path;

fn main() {
    let directory: &Path = Path::new("../agent-ebpf");
    for input in stamp::SOURCES.into_iter().chain([stamp::OBJECT, stamp::STAMP]) {
        println!("cargo::rerun-if-changed={}", directory.join(input).display());
    }
    if let Err(mend) = stamp::check(directory) {
        println!("cargo::error={mend}");
    }
}
