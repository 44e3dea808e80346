//! What this process would do on TERM.
