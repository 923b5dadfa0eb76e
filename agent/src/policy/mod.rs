//! Files in, validated rules out, and a pure decision.
