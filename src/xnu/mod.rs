//! What the macOS kernel returns, decoded without a system call.
//!
//! The layouts are those of a 64-bit process. Both processors that run macOS are little-endian.

pub mod kinfo;
pub mod procargs;
