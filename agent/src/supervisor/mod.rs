//! Decides one sandbox's calls.
