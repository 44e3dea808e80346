//! What comes before the command: its owner, its PID file, and the reasons not to start it.

use std::io;

use super::outcome_file;
use super::plan::Plan;
use super::warnings::{fail, quoted, status_for, warn};
use crate::model::message::{Reply, Step};
use crate::model::outcome::{Ending, Outcome, Reason};
use crate::model::pid::Pid;
use crate::model::supervisor::{Mode, OWN_FAILURE, OWNER_GONE};
use crate::process::channel::Channel;
use crate::process::identity::child_marker;
use crate::process::owner::{Lookup, OwnerSpec, Subject};
use crate::process::pid_file::HeldPidFile;

/// The owner to follow, if there is one, and the PID file. The error is the exit status.
pub fn prepare(
    plan: &Plan,
    owner: OwnerSpec,
    caller: &mut Option<Channel>,
) -> Result<(Option<Subject>, Option<HeldPidFile>), i32> {
    let is_init = plan.rules.mode == Mode::Run && Pid::current().get() == 1;
    let subject = match owner.look_up() {
        Lookup::Found(owner) => Some(owner),
        Lookup::Gone => return Err(without_owner(plan, caller)),
        Lookup::Unseen(_) if owner == OwnerSpec::Nobody => None,
        // The first process of a container has no parent to see.
        Lookup::Unseen(_) if is_init && owner == OwnerSpec::Parent(None) => None,
        Lookup::Unseen(why) => {
            warn(format_args!("warning: the command will outlive its owner. {why}"));
            None
        }
    };
    let pidfile = plan.pidfile.as_deref().map(HeldPidFile::acquire).transpose();
    Ok((subject, pidfile.map_err(|error| fail(OWN_FAILURE, error))?))
}

/// To `Popen`, this process stands in for a command that its owner's death has ended.
fn without_owner(plan: &Plan, caller: &mut Option<Channel>) -> i32 {
    let status = Ending::Exited(OWNER_GONE);
    let outcome = Outcome::new(Reason::OwnerGone, status, Vec::new());
    if let Some(path) = &plan.outcome_file {
        outcome_file::write(path, &outcome);
    }
    if let (Some(caller), Ok(marker)) = (caller, child_marker(Pid::current())) {
        caller.send(&Reply::Started { command: marker, keeper: marker });
        caller.send(&Reply::Outcome { outcome, status, timed_out: false, stays: false });
    }
    fail(OWNER_GONE, "the owner is already gone, so the command is not started")
}

/// Why the command was not started.
pub struct Failure(pub Step, pub io::Error);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(Step::Setup, error)
    }
}

impl From<outcome_file::Unusable> for Failure {
    fn from(unusable: outcome_file::Unusable) -> Self {
        Self(Step::OutcomeFile, unusable.0)
    }
}

impl Failure {
    /// Tells `Popen`, or else stderr. Returns the exit status.
    pub fn report(self, plan: &Plan, caller: Option<&mut Channel>) -> i32 {
        let Self(step, error) = self;
        match (caller, step, &plan.outcome_file) {
            (Some(caller), ..) => {
                let (errno, message) = (error.raw_os_error(), error.to_string());
                caller.send(&Reply::Failed { step, errno, message });
            }
            (None, Step::OutcomeFile, Some(path)) => {
                warn(format_args!("cannot use the outcome file {}: {error}", path.display()));
            }
            _ => warn(format_args!("cannot run {}: {error}", quoted(&plan.command[0]))),
        }
        let is_our_failure = step != Step::Exec && plan.rules.mode == Mode::Run;
        if is_our_failure { OWN_FAILURE } else { status_for(&error) }
    }
}
