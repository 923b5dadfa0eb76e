//! The words that all of syshold shares, and the policy that decides in them.
//!
//! A policy reads the disk while it loads, and never while it decides. Nothing here knows how a call is stopped.
#![forbid(unsafe_code)]

pub mod action;
pub mod call;
pub mod copies;
pub mod descriptors;
pub mod git_config;
pub mod paths;
pub mod policy;
pub mod repository;
pub mod state;
pub mod text;
pub mod untrusted;
