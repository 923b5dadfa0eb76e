//! Gives each target its seeds, among which is every input that once made it fail.

use std::{fs, path::Path, process::Command};

#[test]
fn every_target_passes_on_its_seeds() {
    let programs = Path::new(env!("CARGO_BIN_EXE_wire")).parent().unwrap();
    for source in fs::read_dir("src/bin").unwrap() {
        let name = source.unwrap().path().file_stem().unwrap().to_owned();
        let seeds = fs::read_dir(Path::new("seeds").join(&name)).unwrap().map(|seed| seed.unwrap().path());
        assert!(Command::new(programs.join(&name)).args(seeds).status().unwrap().success(), "{name:?}");
    }
}
