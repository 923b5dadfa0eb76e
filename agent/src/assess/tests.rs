//! Calls in, rulings out.
