//! Raw calls of the seccomp gate.
