//! What the front and the keeper both begin with, and what they let go of.

use std::io;
use std::time::Instant;

use super::cleanup_output::CleanupOutput;
use super::placement::Placement;
use super::strays::Strays;
use crate::model::pid::Pid;
use crate::process::channel::Channel;
use crate::supervise::plan::Plan;
use crate::sys;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::descriptors;
use crate::sys::posix::signals::Inherited;

/// The other process of a wrapper, and the channel to it.
pub type Partner = (Pid, Channel);

pub struct Setup<'a> {
    pub plan: &'a Plan,
    /// The lifecycle's times count from here.
    pub began: Instant,
    pub inherited: Inherited,
    pub placement: Placement,
    /// The front had children before its exec, as after `job & exec hermes-procid run …`.
    pub front_has_strangers: bool,
    /// Finds the orphans where there is no subreaper.
    pub strays: Option<Strays>,
    pub cleanup_output: Option<CleanupOutput>,
}

impl<'a> Setup<'a> {
    /// Blocks every signal.
    pub fn new(plan: &'a Plan) -> io::Result<Self> {
        let inherited = Inherited::block_all();
        let front = plan.front.map_or_else(Pid::current, |(front, _)| front);
        let forks_keeper = !plan.is_alone && plan.front.is_none() && plan.keeper.is_none();
        let cleanup_output =
            if plan.rules.has_cleanup { Some(CleanupOutput::new()?) } else { None };
        Ok(Self {
            plan,
            began: Instant::now(),
            inherited,
            placement: Placement::of(front),
            front_has_strangers: forks_keeper && children::exists(Among::All),
            strays: Strays::tag_descendants(),
            cleanup_output,
        })
    }

    /// Call it once the command has its own copies. Each pipe then reaches its EOF, and each lock and
    /// folder is freed, when the command lets go of it.
    pub fn release_inherited(&self) {
        descriptors::release_inherited();
        // The `cleanup` will run in our folder, and write to our stderr.
        if self.plan.rules.has_cleanup {
            return;
        }
        let _ = std::env::set_current_dir("/");
        if self.plan.is_quiet {
            sys::release_stderr();
        }
    }
}
