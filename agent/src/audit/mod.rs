//! The hash-chained record of a run.
