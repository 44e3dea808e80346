//! What a standard stream leads to.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    PipeOrSocket,
    Terminal,
    /// A regular file, the null device, or nothing.
    Other,
}
