//! The supervisor on POSIX.
//!
//! ```text
//! Popen ──────────── keeper ── command
//! caller ── front ── keeper ── command
//! ```
//!
//! The keeper starts the command, follows the owner and ends what is left. Where the caller's child
//! must stand in for the command, that child is the front: it takes signals, stops, and exits with
//! the status. Front and keeper are in different process groups, since callers send KILL to the
//! group that they spawned. Both adopt orphans, so if one is killed, the other has every descendant
//! and finishes the work. On macOS, which has no subreaper, strays.rs searches for them.

mod cleanup;
mod descendants;
mod front;
mod keeper;
mod launch;
mod mirror;
mod placement;
mod relay;
mod strays;
mod sweep;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use super::start::{self, Failure};
use super::{OWN_FAILURE, Plan, fail};
use crate::model::outcome::Ending;
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::channel::Channel;
use crate::process::owner::{OwnerSpec, Subject};
use crate::process::pid_file::HeldPidFile;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::descriptors;
use crate::sys::posix::signals::{self, Inherited};
use crate::sys::{self, Stream};
use cleanup::CleanupOutput;
use placement::Placement;
use strays::Strays;

/// What the front and the keeper both begin with.
struct Setup<'a> {
    plan: &'a Plan,
    /// The lifecycle's times count from here.
    began: Instant,
    inherited: Inherited,
    placement: Placement,
    /// Finds the orphans on macOS, which has no subreaper.
    strays: Option<Strays>,
    cleanup_output: Option<CleanupOutput>,
}

impl Setup<'_> {
    /// Lets the other end of a pipe see EOF when the command closes it.
    fn release_descriptors(&self) {
        descriptors::release_inherited();
        if self.plan.is_quiet {
            descriptors::release_piped_stderr();
        }
    }
}

/// The other process of a wrapper, and the channel to it.
type Partner = (Pid, Channel);

fn channel_at(fd: i32) -> io::Result<Channel> {
    Ok(Channel::new(Stream::new(descriptors::take(fd)?)?))
}

/// Returns the exit status, unless it ends this process by the command's signal.
pub fn run(plan: &Plan) -> i32 {
    descriptors::fill_closed_streams(plan.rules.mode == Mode::Supervise);
    drop(plan.close.map(descriptors::take));
    let mut caller = match plan.channel.map(channel_at).transpose() {
        Ok(caller) => caller,
        Err(error) => return fail(OWN_FAILURE, format_args!("cannot use --channel: {error}")),
    };
    // A keeper that Python has forked leaves it to the front to follow the front's parent.
    let is_fronts = plan.front.is_some() && !matches!(plan.owner, OwnerSpec::Owner(_));
    let owner = if is_fronts { OwnerSpec::Nobody } else { plan.owner };
    let (owner, mut pidfile) = match start::prepare(plan, owner, &mut caller) {
        Ok(prepared) => prepared,
        Err(status) => return status,
    };
    pidfile.iter_mut().for_each(HeldPidFile::share);
    let ending = take_roles(plan, owner, &mut pidfile, &mut caller);
    pidfile.into_iter().for_each(HeldPidFile::release);
    match ending {
        Ok(Ending::Exited(status)) => status,
        Ok(Ending::Signalled(signal)) => {
            if plan.rules.mode == Mode::Run {
                signals::die_by(signal);
            }
            128 + signal
        }
        Err(error) => Failure::from(error).report(plan, caller.as_mut()),
    }
}

/// Becomes the keeper, or forks it and becomes the front. Only the front returns.
fn take_roles(
    plan: &Plan,
    mut owner: Option<Subject>,
    pidfile: &mut Option<HeldPidFile>,
    caller: &mut Option<Channel>,
) -> io::Result<Ending> {
    let setup = &Setup {
        plan,
        began: Instant::now(),
        inherited: Inherited::block_all(),
        placement: Placement::of(plan.front.map_or_else(Pid::current, |(front, _)| front)),
        strays: Strays::tag_descendants(),
        cleanup_output: plan.rules.has_cleanup.then(CleanupOutput::new).transpose()?,
    };
    let partner = |(pid, fd)| channel_at(fd).map(|channel| (pid, channel));
    if plan.is_alone || plan.front.is_some() {
        let front = plan.front.map(partner).transpose()?;
        become_keeper(setup, front, caller.take(), owner, None);
    }
    // Children from before our exec are strangers, whose orphans a subreaper could not tell from
    // the command's.
    let adopts = (plan.keeper.is_some() || !children::exists(Among::All)) && sys::adopt_orphans();
    let keeper = match plan.keeper.map(partner).transpose()? {
        Some(keeper) => keeper,
        None => {
            let (front, (front_end, keeper_end)) = (Pid::current(), Stream::pair()?);
            // Only the front can tell whether its own parent has changed.
            let pinned = owner.take_if(|owner| matches!(owner, Subject::Pinned(_)));
            let Some(keeper) = children::fork()? else {
                drop(front_end);
                let front = Some((front, Channel::new(keeper_end)));
                become_keeper(setup, front, caller.take(), pinned, pidfile.take());
            };
            (keeper, Channel::new(front_end))
        }
    };
    setup.strays.iter().for_each(|strays| strays.descend_from(keeper.0));
    // If this fails, `holder` cannot name the keeper after the front's death, and no more.
    let _ = pidfile.as_ref().map(|pidfile| pidfile.add_holder(keeper.0));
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
    setup.strays.iter().for_each(|strays| strays.descend_from(Pid::current()));
    // To a client, an exit means that all is done, and a signal that it must take over.
    let keep = AssertUnwindSafe(|| keeper::run(setup, front, caller, owner, pidfile));
    sys::posix::exit_now(catch_unwind(keep).unwrap_or_else(|_| std::process::abort()))
}
