//! Makes room in a full store: first at the cost of old runs, then of this run's old steps.

use anyhow::Result;

use super::{Recorder, lock};
use crate::undo::{
    Limits, Timeline,
    collect::{self, DAY},
    journal::Line,
    store::{self, Full},
};

impl Recorder {
    /// Says whether saving is worth another try.
    pub(super) fn make_room(&self, error: &anyhow::Error, is_first_time: bool) -> bool {
        let size = match error.downcast_ref() {
            // A tenth more than is needed, or every file from now on would start a collection.
            Some(Full { needed, .. }) => self.limits.size.saturating_sub(*needed).saturating_sub(self.limits.size / 10),
            None if store::is_disk_full(error) => self.limits.size,
            None => return false,
        };
        let collect = || collect::collect(&self.dirs, Limits { size, ..self.limits }, DAY);
        // Each failed attempt leaves chunks behind, and sweeping those is no gain.
        collect().is_ok_and(|collected| !collected.forgotten.is_empty() || (is_first_time && collected.freed > 0))
            || (self.thin().unwrap_or(false) && collect().is_ok())
    }

    /// Gives up the older half of the steps that are left, or as many more as it takes to free anything.
    fn thin(&self) -> Result<bool> {
        let mut timeline = Timeline::read(&self.dirs, &self.id)?;
        let size = |timeline: &Timeline| collect::size_of_parts(&collect::parts(timeline, &self.store));
        let (at_first, last) = (size(&timeline), lock(&self.book).step.saturating_sub(1));
        while timeline.thinned.max(1) < last {
            let through = timeline.thinned.max(1).midpoint(last + 1);
            timeline.thin(through);
            if size(&timeline) < at_first {
                lock(&self.book).journal.append(&[Line::Thinned { through }])?;
                return Ok(true);
            }
        }
        Ok(false)
    }
}
