//! What the macOS kernel returns, decoded without a system call.
