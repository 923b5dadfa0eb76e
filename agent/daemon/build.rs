//! Refuses to embed an eBPF object that was not built from the sources beside it, and names the ABI for the handshake.

#[path = "../../xtask/src/stamp.rs"]
mod stamp;

use std::{fs, io, path::Path};

use sha2::{Digest, Sha256};

const WIRE: &str = "src/wire.rs";

fn main() -> io::Result<()> {
    let directory = Path::new("../../agent-ebpf");
    for input in stamp::SOURCES.into_iter().chain([stamp::OBJECT, stamp::STAMP]) {
        println!("cargo::rerun-if-changed={}", directory.join(input).display());
    }
    println!("cargo::rerun-if-changed={WIRE}");
    if let Err(mend) = stamp::check(directory) {
        println!("cargo::error={mend}");
        return Ok(());
    }
    let digest = Sha256::digest(stamp::digests(directory)? + &fs::read_to_string(WIRE)?);
    println!("cargo::rustc-env=SYSHOLD_ABI_DIGEST={}", hex::encode(&digest[..6]));
    Ok(())
}
