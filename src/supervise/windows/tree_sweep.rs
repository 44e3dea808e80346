//! Carrying out a request of `terminate_tree`. It may spare members of the job, so they are ended
//! one by one.

use std::time::Duration;

use super::descendants::{Descendants, members};
use crate::model::lifecycle::{Opening, Selection};
use crate::model::message::TreeRequest;
use crate::process::Process;
use crate::process::tree::{Target, Termination};
use crate::process::wait::Deadline;
use crate::supervise::keeper_core::ProcessView;
use crate::sys::{self, Doubt};

/// A request to end is a console event, which reaches all of the keeper's processes. So none is sent
/// if one of them has to be left alone, and then there is no grace.
pub fn start(
    request: &TreeRequest,
    grace: Duration,
    descendants: &mut Descendants,
) -> Termination<'static> {
    let mut target = Target::trees(Vec::new(), &[], Some(grace));
    target.follow(request);
    let living = descendants.living(Selection::Anyone);
    let is_exception = |it: &Process| target.spared.contains(it) || target.skipped.contains(it);
    let has_exception = request.has_exceptions || living.iter().any(|(it, _)| is_exception(it));
    for (process, _) in living {
        if request.term_sent.contains(&process.pid()) {
            descendants.term_sent.push(process);
        }
    }
    if !has_exception && request.opening == Opening::Term {
        descendants.ask_to_end(request.stop_signal.unwrap_or(sys::TERM));
    }
    let job = descendants.job.clone();
    target.term_sent = descendants.living_with_term();
    target.strays = Some(Box::new(move || Ok(members(&job))));
    target.opening = request.opening;
    target.names = true;
    Termination::new(target)
}

/// Returns whether it has finished. After a lasting error, the caller ends what is left.
pub fn advance(termination: &mut Termination<'_>) -> bool {
    let waited = termination.wait(Deadline::after(Duration::ZERO), &mut || Ok(()));
    match waited.and_then(|()| termination.advance(&mut || Ok(()))) {
        Ok(is_done) => is_done,
        Err(error) => Doubt::of(&error) != Doubt::Shortage,
    }
}
