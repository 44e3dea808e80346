//! The errors of the calls that can fail. (`check` cannot: it gives a verdict instead.)

use std::io;

use crate::model::pid::Pid;
use crate::model::verdict::{Reason, State, Verdict};
use crate::sys::Doubt;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Gone(Verdict),
    /// The verdict is neither gone nor `match`, so the process must not be acted on.
    #[error("{}", refusal(.0))]
    Unverified(Verdict),
    #[error("Process {pid}: {source}")]
    System { pid: Pid, source: io::Error },
}

/// Why a process with this verdict is not acted on, and what to do about it.
fn refusal(verdict: &Verdict) -> String {
    let store = "Store a marker (`process_marker`, or `hermes-procid marker`) instead";
    match (verdict.reason, verdict.pid) {
        (Reason::StartTimeMatch, Some(pid)) => format!(
            "Process {pid} is refused (start_time_match): its start time agrees, but a bare start \
             time can repeat after a reboot, so it may be another process. {store}. To trust the \
             number, pin with `Process(pid)` and then ask `is_same_process(pid, start_time)`."
        ),
        (Reason::NoMarker | Reason::ClockDrift, _) => format!("{verdict} {store}."),
        _ => verdict.to_string(),
    }
}

impl Error {
    pub fn exited(pid: Pid) -> Self {
        Verdict::new(pid, Ok(Reason::Exited)).into()
    }

    /// For `map_err`: a call about `pid` has failed.
    pub fn system(pid: Pid) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::carried_by(&source).unwrap_or(Self::System { pid, source })
    }

    /// For `map_err`: the system will not say whether `pid` is still that process.
    pub fn doubt(pid: Pid) -> impl FnOnce(io::Error) -> Self {
        move |source| {
            Self::carried_by(&source).unwrap_or_else(|| Verdict::new(pid, Err(source)).into())
        }
    }

    /// A `Process` that cannot be verified reports its verdict inside an `io::Error`.
    fn carried_by(source: &io::Error) -> Option<Self> {
        let Verdict { pid, reason, .. } = *Doubt::cause(source)?;
        Some(Verdict { pid, reason, cause: None }.into())
    }
}

/// Keeps the kind of [`Doubt`].
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::System { source, .. }
            | Error::Unverified(Verdict { cause: Some(source), .. }) => source,
            Error::Gone(verdict) | Error::Unverified(verdict) => Doubt::Refusal.because(verdict),
        }
    }
}

impl From<Verdict> for Error {
    fn from(verdict: Verdict) -> Self {
        if verdict.state() == State::Gone { Self::Gone(verdict) } else { Self::Unverified(verdict) }
    }
}
