//! What a keeper and its clients say to each other, as one JSON value on each line.
//!
//! A reader skips a line or a field that it does not know, so either side may be of a later release.
//! python/hermes_procid/_running/protocol.py is the client in Python.

use serde::{Deserialize, Serialize};

use crate::model::kinship::Filter;
use crate::model::lifecycle::{Lifecycle, Opening, StopCause};
use crate::model::marker::Marker;
use crate::model::outcome::{Ending, Leftover, Outcome};
use crate::model::pid::Pid;

/// From a client to the keeper. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Cut the command short.
    Stop {
        grace: Option<f64>,
        #[serde(default)]
        cause: StopCause,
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
    /// The reply is `Outcome`, as soon as there is one. A `Popen` gets `Ready` instead if leftovers
    /// are kept.
    Await,
    /// The reply is `Members`.
    Members,
    /// The reply is `Wrapper`.
    Identify,
    /// The reply is `Description`.
    Describe,
    /// The reply is `Accepted`, or `NotYet` if too many such requests are waiting. A file is passed
    /// with it, to which the keeper appends a `TreeResult` when it has finished.
    EndTree(Box<TreeRequest>),

    // On Windows alone.
    /// Like `Discard`, for the handle with that number, which the client has put into the keeper.
    DiscardHandle(i32),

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
    /// The keeper's own timeout or memory limit has cut the command short.
    CutShort,
    /// The live command and its descendants, oldest first.
    Members(Vec<Marker>),
    /// The other processes of this supervisor.
    Wrapper(Vec<Pid>),
    Description(Description),
    Accepted,
    /// An `EndTree` has come without a file for its result.
    Refused,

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

/// What `terminate_tree` must know about a supervisor in its tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// The supervisor's other processes, the front first. They end by themselves.
    pub wrapper: Vec<Pid>,
    /// `None` once it has exited.
    pub command: Option<Pid>,
    /// The leftover that is signalled in the command's place, under `leftovers="wait"`.
    pub main_leftover: Option<Pid>,
    /// The running `cleanup`, which is to be left alone.
    pub cleanup: Option<Pid>,
    pub grace: f64,
    /// It has accepted an `EndTree` that it has not finished.
    pub is_ending_tree: bool,
}

/// The part of a `terminate_tree` call that concerns one keeper's processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TreeRequest {
    /// Names this keeper in the `TreeResult`, since all the keepers of a call share one file.
    pub id: usize,
    /// `None` is the supervisor's own.
    pub grace: Option<f64>,
    pub opening: Opening,
    /// The command alone gets this signal first, in place of the supervisor's own stop signal.
    pub stop_signal: Option<i32>,
    /// Only what is inside it is ended.
    pub filter: Filter,
    /// Left alone, with their descendants.
    pub spared: Vec<Marker>,
    /// Left alone, but their descendants are ended. The caller is one.
    pub skipped: Vec<Marker>,
    /// The keeper has processes that are to be left alone, so an ending that is under way must not
    /// be hurried.
    pub has_exceptions: bool,
    /// These have had their request to end from the caller.
    pub term_sent: Vec<Pid>,
    /// The keeper is itself in the tree, and is to exit as soon as it can.
    pub leave: bool,
    /// On Windows, the number of the result file's handle, which the client has put into the keeper.
    pub handle: Option<i32>,
}

/// What a keeper has done about a `TreeRequest`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TreeResult {
    pub id: usize,
    /// Each process that it has ended or given up since the request, the command too.
    pub fates: Vec<Leftover>,
    /// The keeper still has something to keep, so it is no use waiting for its exit.
    pub keeper_stays: bool,
    pub front_stays: bool,
}
