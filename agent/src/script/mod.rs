//! Script evidence and pins.
