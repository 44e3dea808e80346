//! Why the system gave no answer. Callers treat the kinds differently, so they ask this type and
//! never an error's `ErrorKind`.

use std::error::Error;
use std::io::{self, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The system will not say or do this, now or later: permissions, a sandbox, a missing `/proc`.
    /// A weaker method may take its place.
    Refusal,
    /// Descriptors or memory have run out. It may pass, so it is never cached, and is no reason
    /// to fall back on a weaker method.
    Shortage,
    /// The reply could not be parsed.
    Malformed,
    /// Any other failure.
    Other,
}

/// The payload of an `io::Error` that is ours and has no `errno`.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
struct Classified {
    doubt: Doubt,
    cause: Box<dyn Error + Send + Sync>,
}

impl Doubt {
    pub fn of(error: &io::Error) -> Self {
        match (classified(error), error.kind()) {
            (Some(ours), _) => ours.doubt,
            (None, ErrorKind::PermissionDenied) => Self::Refusal,
            (None, ErrorKind::OutOfMemory) => Self::Shortage,
            (None, ErrorKind::InvalidData) => Self::Malformed,
            #[cfg(unix)]
            _ if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                Self::Shortage
            }
            // Some sandboxes refuse a system call by claiming that the kernel lacks it.
            #[cfg(unix)]
            _ if error.raw_os_error() == Some(libc::ENOSYS) => Self::Refusal,
            _ => Self::Other,
        }
    }

    /// An error of this kind, whose message is `cause`.
    pub fn because(self, cause: impl Into<Box<dyn Error + Send + Sync>>) -> io::Error {
        io::Error::other(Classified { doubt: self, cause: cause.into() })
    }

    /// What was given to [`Doubt::because`], if it is a `T`.
    pub fn cause<T: Error + 'static>(error: &io::Error) -> Option<&T> {
        classified(error)?.cause.downcast_ref()
    }
}

fn classified(error: &io::Error) -> Option<&Classified> {
    error.get_ref()?.downcast_ref()
}

/// Turns a refusal into `None`, and keeps every other error.
pub fn unless_refused<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if Doubt::of(&error) == Doubt::Refusal => Ok(None),
        result => result.map(Some),
    }
}

/// For `map_err`, after a system call that nothing can replace: names the call if it was refused.
#[cfg(unix)]
pub fn needed(call: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        if Doubt::of(&error) != Doubt::Refusal {
            return error;
        }
        let why = format!("the supervisor needs {call}, which this sandbox refuses: {error}");
        io::Error::new(ErrorKind::PermissionDenied, why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_be_a_refusal_is_one() {
        for (error, doubt) in [
            (ErrorKind::PermissionDenied.into(), Doubt::Refusal),
            (Doubt::Refusal.because("no /proc"), Doubt::Refusal),
            (Doubt::Malformed.because("cut short"), Doubt::Malformed),
            (ErrorKind::InvalidData.into(), Doubt::Malformed),
            (ErrorKind::OutOfMemory.into(), Doubt::Shortage),
            #[cfg(unix)]
            (io::Error::from_raw_os_error(libc::ENFILE), Doubt::Shortage),
            #[cfg(unix)]
            (io::Error::from_raw_os_error(libc::ENOSYS), Doubt::Refusal),
            (io::Error::other("anything"), Doubt::Other),
        ] {
            assert_eq!(Doubt::of(&error), doubt, "{error}");
            assert_eq!(unless_refused::<()>(Err(error)).is_ok(), doubt == Doubt::Refusal);
        }
    }
}
