//! Raw calls on files.
