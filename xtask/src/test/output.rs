//! Output of stages that run side by side.

use std::{
    io::{self, BufRead, BufReader, PipeWriter},
    thread,
};

use anyhow::Result;

use crate::host::step;

/// Gives `work` a stdout and a stderr, and prints each line of them with the time and a label.
pub fn labelled<T>(label: &str, work: impl FnOnce(PipeWriter, PipeWriter) -> Result<T>) -> Result<T> {
    let (output, stdout) = io::pipe()?;
    let stderr = stdout.try_clone()?;
    thread::scope(|threads| {
        threads.spawn(|| {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok).filter(|line| !line.is_empty()) {
                step(&format!("{label:>8} | {}", String::from_utf8_lossy(&line)));
            }
        });
        work(stdout, stderr)
    })
}
