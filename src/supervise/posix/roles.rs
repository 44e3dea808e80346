//! The supervisor's entry on POSIX: which process becomes the front, and which the keeper.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::setup::{Partner, Setup};
use super::{front, keeper};
use crate::model::facts::Parent;
use crate::model::outcome::Ending;
use crate::model::pid::Pid;
use crate::model::supervisor::{Mode, OWN_FAILURE};
use crate::process::channel::Channel;
use crate::process::owner::{OwnerSpec, Subject};
use crate::process::pid_file::HeldPidFile;
use crate::supervise::plan::{Link, Plan};
use crate::supervise::start::{self, Failure};
use crate::supervise::warnings::fail;
use crate::sys::posix::{children, descriptors, signals};
use crate::sys::{self, Stream};

const OTHER_NAMESPACE: &str = "the command would be in another PID namespace than its caller, \
    which could not tell its PID. After unshare or setns, fork first, or use subprocess";

/// Returns the exit status, unless it ends this process by the command's signal.
pub fn run(plan: &Plan) -> i32 {
    descriptors::fill_closed_streams(plan.rules.mode == Mode::Supervise);
    if let Some(unwanted) = plan.close {
        drop(descriptors::take(unwanted));
    }
    let mut caller = match plan.channel.map(channel_at).transpose() {
        Ok(caller) => caller,
        Err(error) => return fail(OWN_FAILURE, format_args!("cannot use --channel: {error}")),
    };
    if caller.is_some() && matches!(sys::parent(), Ok(Parent::Outside)) {
        return Failure::from(io::Error::other(OTHER_NAMESPACE)).report(plan, caller.as_mut());
    }
    // A keeper that Python has forked leaves it to the front to follow the front's parent.
    let is_fronts = plan.front.is_some() && !matches!(plan.owner, OwnerSpec::Owner(_));
    let owner = if is_fronts { OwnerSpec::Nobody } else { plan.owner };
    let (owner, mut pidfile) = match start::prepare(plan, owner, &mut caller) {
        Ok(prepared) => prepared,
        Err(status) => return status,
    };
    if let Some(pidfile) = &mut pidfile {
        pidfile.share();
    }
    let ending = take_roles(plan, owner, &mut pidfile, &mut caller);
    if let Some(pidfile) = pidfile {
        pidfile.release();
    }
    let ending = match ending {
        Ok(ending) => ending,
        Err(error) => return Failure::from(error).report(plan, caller.as_mut()),
    };
    if let (Ending::Signalled(signal), Mode::Run) = (ending, plan.rules.mode) {
        signals::die_by(signal);
    }
    ending.exit_code()
}

fn channel_at(fd: i32) -> io::Result<Channel> {
    Ok(Channel::new(Stream::new(descriptors::take(fd)?)?))
}

fn partner_at(link: Option<Link>) -> io::Result<Option<Partner>> {
    let Some((pid, fd)) = link else { return Ok(None) };
    Ok(Some((pid, channel_at(fd)?)))
}

/// Becomes the keeper, or forks it and becomes the front. Only the front returns.
fn take_roles(
    plan: &Plan,
    mut owner: Option<Subject>,
    pidfile: &mut Option<HeldPidFile>,
    caller: &mut Option<Channel>,
) -> io::Result<Ending> {
    let setup = &Setup::new(plan)?;
    if plan.is_alone || plan.front.is_some() {
        let front = partner_at(plan.front)?;
        become_keeper(setup, front, caller.take(), owner, None);
    }
    // A subreaper could not tell the orphans of strangers from the command's.
    let adopts = if setup.front_has_strangers { false } else { sys::adopt_orphans() };
    let keeper = match partner_at(plan.keeper)? {
        Some(keeper) => keeper,
        None => {
            let front = Pid::current();
            let (front_end, keeper_end) = Stream::pair()?;
            // Only the front can tell whether its own parent has changed.
            let is_pinned = matches!(owner, Some(Subject::Pinned(_)));
            let keepers_owner = if is_pinned { owner.take() } else { None };
            let Some(keeper) = children::fork()? else {
                drop(front_end);
                let front = Some((front, Channel::new(keeper_end)));
                become_keeper(setup, front, caller.take(), keepers_owner, pidfile.take());
            };
            (keeper, Channel::new(front_end))
        }
    };
    if let Some(strays) = &setup.strays {
        strays.descend_from(keeper.0);
    }
    if let Some(pidfile) = pidfile {
        // On failure `holder` cannot name the keeper after the front's death. The file stays held.
        let _ = pidfile.add_holder(keeper.0);
    }
    drop(caller.take());
    front::run(setup, keeper, owner, adopts)
}

fn become_keeper(
    setup: &Setup<'_>,
    front: Option<Partner>,
    caller: Option<Channel>,
    owner: Option<Subject>,
    pidfile: Option<HeldPidFile>,
) -> ! {
    if let Some(strays) = &setup.strays {
        strays.descend_from(Pid::current());
    }
    // To a client, an exit means that all is done, and a signal that it must take over.
    let keep = AssertUnwindSafe(|| keeper::run(setup, front, caller, owner, pidfile));
    match catch_unwind(keep) {
        Ok(status) => sys::posix::exit_now(status),
        Err(_) => std::process::abort(),
    }
}
