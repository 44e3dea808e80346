//! Parsers of what kernels return. They make no system call, so they are built, tested and fuzzed
//! on every system.

pub mod kinfo;
pub mod procargs;
pub mod stat;
