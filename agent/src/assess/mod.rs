//! Turns a call into the actions that the policy decides.
