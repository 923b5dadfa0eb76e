//! Raw calls on terminals.
