//! The errors of the calls that can fail. (`check` cannot: it gives a verdict instead.)

use std::io;

use crate::model::pid::Pid;
use crate::model::verdict::{Reason, State, Verdict};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Gone(Verdict),
    /// The verdict is neither gone nor `match`, so the process must not be acted on.
    #[error("{0}")]
    Unverified(Verdict),
    #[error("Process {pid}: {source}")]
    System { pid: Pid, source: io::Error },
}

impl Error {
    pub fn exited(pid: Pid) -> Self {
        Verdict::new(pid, Ok(Reason::Exited)).into()
    }

    /// For `map_err`: the system refused something about `pid`.
    pub fn system(pid: Pid) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::System { pid, source }
    }

    /// For `map_err`: the system will not say whether `pid` is still that process.
    pub fn doubt(pid: Pid) -> impl FnOnce(io::Error) -> Self {
        move |source| Verdict::new(pid, Err(source)).into()
    }
}

impl From<Verdict> for Error {
    fn from(verdict: Verdict) -> Self {
        if verdict.state() == State::Gone { Self::Gone(verdict) } else { Self::Unverified(verdict) }
    }
}
