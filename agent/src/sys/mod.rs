//! Every `unsafe` block in user space, behind safe functions.
#![allow(unsafe_code)]

pub mod bpf;
pub mod files;
pub mod notify;
pub mod process;
pub mod socket;
pub mod terminal;
