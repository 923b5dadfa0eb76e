//! What git knows of the workspace, read without running git.
