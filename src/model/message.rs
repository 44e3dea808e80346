//! What a keeper and its clients say to each other, as one JSON value on each line.
//!
//! A reader skips a line or a field that it does not know, so either side may be of a later release.
//! python/hermes_procid/_running/protocol.py is the client in Python.

use serde::{Deserialize, Serialize};

use crate::model::lifecycle::{Lifecycle, Prospect};
use crate::model::marker::Marker;
use crate::model::outcome::{Ending, Leftover, Outcome};
use crate::model::pid::Pid;

/// From a client to the keeper. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Cut the command short. With `timeout`, the client's own time is up.
    Stop {
        grace: Option<f64>,
        #[serde(default)]
        cause: String,
        #[serde(default)]
        timeout: bool,
    },
    /// The client is about to send TERM or KILL to the command.
    Terminating,
    /// Send that signal to the command.
    Signal(i32),
    /// The client reads the command's output, so the outcome may still change until it is taken.
    Reading,
    /// Read and discard what comes through the pipes that are passed with this request.
    Discard,
    /// The reply is `Outcome`, or `NotYet`.
    Take,
    /// The reply is `Outcome`, as soon as there is one.
    Await,
    /// The reply is `Load`.
    Measure,
    /// The reply is `Wrapper`.
    Identify,
    /// The client will itself ask the keeper's processes to end. With `only_for`, that holds only if
    /// the command has that PID. The reply is `Paused`, or `NotYet`.
    Pause {
        only_for: Option<Pid>,
    },
    /// Ends a pause. With `spared`, what is still alive was left on purpose. `ended` is for the
    /// outcome. It may be repeated, and the reply is `Prospect`.
    Resume {
        spared: bool,
        grace: f64,
        ended: Vec<Leftover>,
    },

    // On Windows alone.
    /// Like `Discard`, for the handle with that number, which the client has put into the keeper.
    DiscardHandle(i32),
    /// Like `Pause`, but the keeper first sends its processes a console event, where that is safe.
    AskToEnd,

    // From the front alone.
    /// Send that signal to the command's process group.
    GroupSignal(i32),
    /// The supervisor has had that TERM, INT or HUP.
    Interrupt(i32),
    /// Stop the command, as the front is about to be stopped by that signal.
    Suspend(i32),
    /// The answer to `Stopped(STOP)`: the front is where a shell's CONT will find it.
    ReadyToStop,
    OwnerGone,
    /// The front has left the command's process group, perhaps leaving a relay in its place.
    Moved {
        relay: Option<Pid>,
    },
}

/// From the keeper to a client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Started {
        command: Marker,
        keeper: Marker,
    },
    /// The command was not started. `errno` is the system's own error number.
    Failed {
        step: Step,
        errno: Option<i32>,
        message: String,
    },
    /// The `cleanup` has begun.
    Cleaning,
    /// The outcome can be taken.
    Ready,
    NotYet,
    /// `status` is how a wrapper is to end. Unless it `stays`, the keeper exits next.
    Outcome {
        outcome: Outcome,
        status: Ending,
        timed_out: bool,
        stays: bool,
    },
    /// The leftovers' processor time so far, and whether one waits for a processor or a disk.
    Load {
        cpu_time: f64,
        busy: bool,
    },
    /// The other processes of this supervisor.
    Wrapper(Vec<Pid>),
    Paused(Paused),
    Prospect(Prospect),

    // To the front alone, which stops and continues with the command.
    Stopped(i32),
    Continued,

    // To the front alone, so that it can take over without doing anything twice. A new child sends
    // its own PID before it runs, so the front learns it even if the keeper is killed at once.
    ForkedCommand(Pid),
    ForkedCleanup(Pid),
    State(Box<Lifecycle>),
}

/// Where a start failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Setup,
    OutcomeFile,
    /// Running the command's program.
    Exec,
}

/// What a client must know in order to end a keeper's processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Paused {
    /// The supervisor's other processes. They end by themselves.
    pub wrapper: Vec<Pid>,
    /// The live command, or the leftover that stands for it.
    pub command: Option<Pid>,
    pub has_exited: bool,
    /// The command's request to end, unless that is TERM.
    pub stop_signal: Option<i32>,
    pub grace: f64,
    /// All that the keeper would end, the command too.
    pub members: Vec<Marker>,
    /// Those that have had their request to end already.
    pub told: Vec<Pid>,
    /// The running `cleanup`, which is to be left alone.
    pub cleanup: Option<Pid>,
}
