//! How much memory a process uses.
