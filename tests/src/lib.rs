//! The harness for black-box tests. It knows syshold only as a binary, and judges by what happens on disk and wire.
//!
//! ```no_run
//! let world = syshold_tests::World::new();
//! let job = world.start(world.sandbox(&["--on-hold", "wait"], "rm notes.md"));
//! world.deny(&world.hold("notes.md"), &[]);
//! assert_eq!(job.wait().status, 1);
//! assert!(world.exists("notes.md"));
//! ```
//!
//! Tests run as root, since each makes its own namespaces; their commands run as an ordinary user. The harness panics
//! when it cannot do its part, so a missing feature fails a test and never skips it.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `SYSHOLD` | the build beside the test | the binary under test |
//! | `SYSHOLD_TEST_BACKEND` | `seccomp` | with `ebpf`, the harness starts a daemon |
//! | `SYSHOLD_TEST_CONTAINED` | | if set, syshold runs under a filter like Docker's default profile |
//! | `SYSHOLD_TEST_DAEMON` | | a directory with the `daemon.sock` and `daemon.log` of a daemon to use instead |
//! | `SYSHOLD_TEST_DIR` | `/scratch`, else `/srv` | where the throwaway homes go |
//! | `SYSHOLD_TEST_TAG` | | runs only the cases with this tag |

pub mod calls;
pub mod case;
mod client;
mod fixture;
mod install;
mod job;
pub mod mocks;
mod namespaces;
pub mod supplies;
pub mod terminal;
mod world;

pub use client::{WAIT, is_question, matches};
pub use install::{Backend, backend, build_directory, is_contained};
pub use job::{INSISTENT, Job, PAUSE, Ran, attempts, patience, wait_for, wait_until};
pub use world::{OTHER_USER, USER, World};
