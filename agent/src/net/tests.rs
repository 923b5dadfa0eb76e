//! Calls in, routes out, against real sockets on loopback.
