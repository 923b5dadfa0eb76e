//! The static limits of a sandbox, and its launch.
