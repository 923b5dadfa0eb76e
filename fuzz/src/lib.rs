//! What the fuzz targets share. `README.md` says how to run them.

use std::{fs, path::Path};

/// Under `cargo fuzz`, makes a fuzz target of a function. Otherwise makes a program that gives it each file named.
#[macro_export]
macro_rules! target {
    ($check:path) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $check(input));

        #[cfg(not(fuzzing))]
        fn main() {
            for file in std::env::args_os().skip(1) {
                $check(&std::fs::read(file).expect("read an input"));
            }
        }
    };
}

/// Writes a file and its missing parents.
pub fn plant(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().expect("a file has a parent")).expect("make a directory");
    fs::write(path, content).expect("write a file");
}

/// What is meant for a terminal must not be able to steer it.
#[track_caller]
pub fn assert_printable(text: &str) {
    assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'), "{text:?}");
}
