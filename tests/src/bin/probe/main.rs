//! Makes the system calls that no everyday tool does. It starts quickly under emulation, which Python does not.
//!
//! The harness puts every program named `probe*` in `src/bin` on a test's `PATH`.

#![allow(unsafe_code, reason = "raw system calls are the point")]

mod calls;
mod descriptors;
mod opens;
mod races;

use std::{env, process::ExitCode};

use anyhow::{Result, bail};

const USAGE: &str = "usage: probe CALL ARG... [, CALL ARG...]...  raw system calls; see calls.rs
       probe flip-path COUNT      unlinks open/N while a thread flips the path to shut/N
       probe swap-link COUNT      unlinks link/N while a thread swaps the link between open and shut
       probe flip-open WAY COUNT  prints the file `open`, while that is turned into `shut` in one of the ways of opens.rs
       probe flip-address COUNT   sends to the spare host while a thread flips the address to the public one
       probe swap-socket COUNT    sends to the public host on a descriptor that a thread swaps between a stream and UDP
       probe flip-argument FILE   runs `FILE open` while a thread flips the argument to shut
       probe threads COUNT        unlinks many/N from as many threads at once
       probe interrupted A B      unlinks A under a timer whose handler unlinks B
       probe restless             unlinks many/N, with another N at each SIGCONT
       probe give SOCKET FILE     opens FILE for writing and passes it over SOCKET
       probe take SOCKET          listens on SOCKET and writes to the descriptor that it is passed";

fn main() -> ExitCode {
    let words: Vec<String> = env::args().skip(1).collect();
    match run(&words.iter().map(String::as_str).collect::<Vec<&str>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("probe: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(words: &[&str]) -> Result<()> {
    match *words {
        [] => bail!(USAGE),
        ["flip-path", count] => races::flip_path(count.parse()?),
        ["swap-link", count] => races::swap_link(count.parse()?),
        ["flip-open", way, count] => opens::race(way, count.parse()?),
        ["flip-address", count] => races::flip_address(count.parse()?),
        ["swap-socket", count] => races::swap_socket(count.parse()?),
        ["flip-argument", program] => races::flip_argument(program),
        ["threads", count] => races::threads(count.parse()?),
        ["interrupted", first, second] => races::interrupted(first, second),
        ["restless"] => races::restless(),
        ["give", socket, file] => descriptors::give(socket, file),
        ["take", socket] => descriptors::take(socket),
        _ => calls::run(words),
    }
}
