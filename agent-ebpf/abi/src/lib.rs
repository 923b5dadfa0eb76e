//! The types that the hooks and user space share.
#![no_std]

mod marks;

pub use marks::{Marks, Place};
