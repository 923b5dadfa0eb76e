//! When each stage began and ended.

use std::{sync::Mutex, time::Instant};

use crate::host::minutes;

pub struct Timings {
    start: Instant,
    lines: Mutex<Vec<String>>,
}

impl Timings {
    pub fn start() -> Self {
        Self { start: Instant::now(), lines: Mutex::default() }
    }

    pub fn record<T>(&self, stage: &str, work: impl FnOnce() -> T) -> T {
        let began = minutes(self.start.elapsed());
        let outcome = work();
        let line = format!("{stage:>11}  {began:>5} to {:>5}", minutes(self.start.elapsed()));
        self.lines.lock().expect("nothing panics under this lock").push(line);
        outcome
    }

    pub fn print(&self) {
        eprintln!("{}", self.lines.lock().expect("nothing panics under this lock").join("\n"));
    }
}
