//! The seccomp gate: holds without root.
