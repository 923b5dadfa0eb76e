//! Saves what a sandbox changes, and puts it back.
