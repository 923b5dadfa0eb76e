//! How a person sees and answers holds.
