//! Raw calls of the launch.
