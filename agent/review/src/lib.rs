//! The review page, and the report that is the same view in one file.
//!
//! This crate reads no log and changes no file. A [`Source`] does that, and gives it the [`model`] to show.
#![forbid(unsafe_code)]

mod guard;
pub mod model;
mod pages;
mod server;

use anyhow::Result;
pub use pages::report;
pub use server::serve;

use model::{Choice, Diff, Found, Hold, Reverted, Run, Timeline, Tree, Undo};

/// The user's runs and holds. Each method may block.
pub trait Source: Send + Sync + 'static {
    /// The latest first.
    fn runs(&self, page: usize) -> Result<model::Page<Run>>;
    fn run(&self, run: &str) -> Result<Run>;
    /// All the steps if there is no page.
    fn timeline(&self, run: &str, page: Option<usize>) -> Result<Timeline>;
    /// Of the whole run if there is no step.
    fn diff(&self, run: &str, step: Option<u32>, page: usize) -> Result<Diff>;
    fn tree(&self, run: &str, step: Option<u32>) -> Result<Tree>;
    fn search(&self, run: &str, text: &str) -> Result<Found>;
    /// What the undo would do.
    fn plan(&self, run: &str, undo: &Undo) -> Result<String>;
    fn undo(&self, run: &str, undo: &Undo) -> Result<Reverted>;
    fn holds(&self) -> Result<Vec<Hold>>;
    fn answer(&self, hold: &str, choice: Choice) -> Result<()>;
}
