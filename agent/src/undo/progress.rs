//! A progress bar for work that turns out to be long.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Shorter work shows nothing.
const DELAY: Duration = Duration::from_millis(500);

pub(crate) struct Progress {
    bar: ProgressBar,
    /// None if it is never shown.
    since: Option<Instant>,
}

impl Progress {
    pub fn hidden() -> Self {
        Self { bar: ProgressBar::hidden(), since: None }
    }

    /// Drawn on standard error, if that is a terminal.
    pub fn on_terminal() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}");
        let bar = ProgressBar::hidden().with_style(style.expect("the template is valid"));
        Self { bar, since: Some(Instant::now()) }
    }

    /// Counts the items as they are taken, and clears the bar after the last.
    pub(super) fn over<I: ExactSizeIterator>(
        &self,
        label: &'static str,
        mut items: I,
    ) -> impl Iterator<Item = I::Item> {
        self.bar.reset();
        self.bar.set_message(label);
        self.bar.set_length(items.len() as u64);
        let mut is_shown = false;
        std::iter::from_fn(move || {
            if !is_shown && self.since.is_some_and(|since| since.elapsed() >= DELAY) {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
                is_shown = true;
            }
            let item = items.next();
            if item.is_some() {
                self.bar.inc(1)
            } else {
                self.bar.finish_and_clear()
            }
            item
        })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
