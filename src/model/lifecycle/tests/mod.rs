//! Every pair of phase and event, stories in which time matters, and events in a random order.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Action::{Continue, EndLeftovers, Hurry, Kill, KillKept, Record, SendStopSignal};
use super::Action::{Signal, StartCleanup};
use super::Phase::*;
use super::Selection::{Anyone, Attached, Cleanup, Scope};
use super::state::WITH_THE_OWNER;
use super::step::ZOMBIE_TIME;
use super::*;
use crate::model::outcome::{Ending, Reason};
use crate::model::supervisor::{CLEANUP_LIMIT, KILL_PATIENCE, Leftovers, Mode};
use crate::model::supervisor::{OVER_MEMORY, OWN_FAILURE, OWNER_GONE, TIMED_OUT};

mod random;
mod stories;

const GRACE: Duration = Duration::from_secs(3);
const LINGER: Duration = Duration::from_secs(2);
const SHORT: Duration = Duration::from_secs(1);
const TERM: i32 = 15;

const EXIT: Event = Event::Exited(Ending::Exited(0));
const STOP: Event = Event::STOP;
const TREE: Event = Event::EndTree { patience: Some(SHORT), leave: false };
const CLEANED: Event = Event::CleanupExited(Ending::Exited(0));
const ENDING_TREE: Phase = EndingTree { has_command: true };

const EVENTS: [(&str, Event); 23] = [
    ("tick", Event::Tick),
    ("exit", EXIT),
    ("crash", Event::Exited(Ending::Signalled(11))),
    ("main", Event::MainLeftoverExited),
    ("suspended", Event::Suspended),
    ("cleared", Event::Cleared),
    ("cleaned", CLEANED),
    ("owner", Event::OwnerGone),
    ("memory", Event::OverMemory),
    ("stop", STOP),
    ("hurry", Event::Stop { grace: Some(SHORT), cause: StopCause::Stop }),
    ("timeout", Event::Stop { grace: None, cause: StopCause::Timeout }),
    ("terminating", Event::Terminating),
    ("usr1", Event::Signal(10, Urgency::Nothing)),
    ("int", Event::Signal(2, Urgency::Impatient)),
    ("term", Event::Signal(TERM, Urgency::Final)),
    ("interrupted", Event::Interrupted(TERM)),
    ("tree", TREE),
    ("all-ended", Event::TreeEnded(Remains::Nothing)),
    ("some-spared", Event::TreeEnded(Remains::Leftovers)),
    ("command-spared", Event::TreeEnded(Remains::Command)),
    ("reading", Event::Reading(true)),
    ("taken", Event::Taken),
];

fn rules(leftovers: Leftovers) -> Rules {
    Rules {
        leftovers,
        grace: GRACE,
        linger: LINGER,
        has_cleanup: true,
        stdin_ends_with_owner: true,
        ..Rules::default()
    }
}

fn end(selection: Selection) -> Action {
    EndLeftovers { selection, opening: Opening::Term, grace: GRACE }
}

const KILL_ALL: Action =
    EndLeftovers { selection: Scope, opening: Opening::Kill, grace: Duration::ZERO };

/// A lifecycle with a clock.
#[derive(Clone)]
struct Story {
    life: Lifecycle,
    now: Duration,
}

impl Story {
    fn new(rules: Rules) -> Self {
        Self { life: Lifecycle::new(rules), now: Duration::ZERO }
    }

    fn then(&mut self, event: Event) -> Vec<Action> {
        self.life.step(event, self.now)
    }

    /// `Tick` stands for sleeping until the next deadline.
    fn after(mut self, events: &[Event]) -> Self {
        for event in events {
            if *event == Event::Tick {
                self.sleep()
            } else {
                self.then(*event)
            };
        }
        self
    }

    fn sleep(&mut self) -> Vec<Action> {
        self.now = self.now.max(self.life.deadline().expect("a deadline"));
        self.then(Event::Tick)
    }
}

/// The shortest way into each phase of `run`.
fn in_phase(phase: Phase) -> Story {
    use Event::{Cleared, OwnerGone, Tick};
    let (leftovers, events): (_, &[Event]) = match phase {
        Running => (Leftovers::Auto, &[]),
        WaitingForLeftovers => (Leftovers::Wait, &[EXIT]),
        CommandLingers => (Leftovers::Auto, &[OwnerGone]),
        Stopping => (Leftovers::Auto, &[STOP]),
        Killing => (Leftovers::Auto, &[STOP, Tick]),
        EndingTree { .. } => (Leftovers::Auto, &[TREE]),
        LeftoversLinger(_) => (Leftovers::End, &[EXIT]),
        EndingLeftovers(_) => (Leftovers::End, &[EXIT, Tick]),
        RunningCleanup => (Leftovers::Auto, &[EXIT]),
        EndingCleanup => (Leftovers::Auto, &[EXIT, CLEANED]),
        Keeping => (Leftovers::Auto, &[EXIT, CLEANED, Cleared, Tick]),
        HoldingZombie => (Leftovers::Auto, &[EXIT, CLEANED, Cleared, Tick, Cleared]),
        Over => (Leftovers::Auto, &[EXIT, CLEANED, Cleared, Cleared, Event::Taken]),
    };
    let mut story = Story::new(rules(leftovers)).after(events);
    // From `Keeping` on, this puts the command's exit too far back to count as one with its owner.
    story.now += WITH_THE_OWNER / 2;
    assert_eq!(story.life.phase(), phase);
    story
}

const PHASES: [Phase; 13] = [
    Running,
    WaitingForLeftovers,
    CommandLingers,
    Stopping,
    Killing,
    ENDING_TREE,
    LeftoversLinger(Scope),
    EndingLeftovers(Scope),
    RunningCleanup,
    EndingCleanup,
    Keeping,
    HoldingZombie,
    Over,
];

/// Events, the phase that each leads to, and its actions. `deadline` is the phase's own time running
/// out. An event that a phase does not list leaves it as it is, with no action.
#[rustfmt::skip]
fn transitions(phase: Phase) -> Vec<(&'static str, Phase, Vec<Action>)> {
    let ending_all = EndingLeftovers(Scope);
    let ask = || ("stop hurry timeout", Stopping, vec![SendStopSignal, Continue]);
    let end_all = |events| (events, ending_all, vec![end(Scope)]);
    let kill_all = || ("memory", ending_all, vec![KILL_ALL]);
    let clean_up = |events| (events, RunningCleanup, vec![StartCleanup]);
    let end_tree = |has_command| ("tree", EndingTree { has_command }, vec![Action::EndTree]);
    let hurried = || {
        let action = EndLeftovers { selection: Scope, opening: Opening::Term, grace: SHORT };
        ("hurry", ending_all, vec![action])
    };
    let with_command = |mut own: Vec<_>| {
        own.extend([
            ("usr1", phase, vec![Signal(10)]),
            ("int", phase, vec![Signal(2)]),
            ("term", phase, vec![Signal(TERM)]),
        ]);
        own
    };
    match phase {
        Running => with_command(vec![
            clean_up("exit"), end_all("crash"), ask(), kill_all(), end_tree(true),
            ("owner", CommandLingers, vec![]),
        ]),
        WaitingForLeftovers => with_command(vec![
            clean_up("cleared"), ask(), kill_all(), end_tree(true),
            ("owner", CommandLingers, vec![]),
        ]),
        CommandLingers => with_command(vec![
            end_all("exit crash"), ask(), kill_all(), end_tree(true),
            ("deadline", Stopping, vec![SendStopSignal, Continue]),
        ]),
        Stopping => with_command(vec![
            end_all("exit crash"), kill_all(),
            ("suspended", Stopping, vec![Continue]),
            ("deadline", Killing, vec![Kill]),
        ]),
        Killing => with_command(vec![end_all("exit crash deadline"), kill_all()]),
        EndingTree { .. } => with_command(vec![
            clean_up("all-ended some-spared"),
            ("command-spared", Running, vec![]),
            ("stop timeout", phase, vec![Hurry(GRACE)]),
            ("hurry tree", phase, vec![Hurry(SHORT)]),
            ("memory", phase, vec![Hurry(Duration::ZERO)]),
        ]),
        LeftoversLinger(_) => vec![
            clean_up("cleared"), hurried(), kill_all(), end_tree(false),
            end_all("owner stop timeout terminating int term deadline"),
        ],
        EndingLeftovers(_) => vec![
            clean_up("cleared"),
            ("hurry tree", phase, vec![Hurry(SHORT)]),
            ("memory", phase, vec![Hurry(Duration::ZERO)]),
        ],
        RunningCleanup => vec![
            ("cleaned deadline", EndingCleanup, vec![end(Cleanup)]),
            ("memory", phase, vec![KillKept]),
        ],
        EndingCleanup => vec![("cleared", Keeping, vec![]), ("memory", phase, vec![KillKept])],
        Keeping => vec![
            end_all("stop terminating term"), hurried(), kill_all(), end_tree(false),
            ("timeout", EndingLeftovers(Attached), vec![end(Attached)]),
            ("owner", LeftoversLinger(Attached), vec![]),
            ("cleared", HoldingZombie, vec![]),
        ],
        HoldingZombie => vec![("owner taken deadline", Over, vec![]), end_tree(false)],
        Over => vec![],
    }
}

#[test]
fn every_pair_of_phase_and_event() {
    for phase in PHASES {
        let table = transitions(phase);
        let expected = |name: &str| {
            let row = table.iter().find(|row| row.0.split(' ').any(|listed| listed == name));
            row.map(|(_, next, actions)| (*next, actions.clone()))
        };
        for (name, event) in EVENTS {
            let mut story = in_phase(phase);
            let actions = story.then(event);
            let wanted = expected(name).unwrap_or((phase, Vec::new()));
            assert_eq!((story.life.phase(), actions), wanted, "{name} in {phase:?}");
        }
        let mut story = in_phase(phase);
        let timed = story.life.deadline().map(|_| story.sleep());
        let timed = timed.map(|actions| (story.life.phase(), actions));
        assert_eq!(timed, expected("deadline"), "the deadline in {phase:?}");
    }
}

#[test]
fn what_each_phase_tells_the_keeper() {
    for (phase, has_command, is_busy, is_ready, awaits) in [
        (Running, true, false, false, None),
        (WaitingForLeftovers, true, false, false, Some(Scope)),
        (CommandLingers, true, false, false, None),
        (Stopping, true, true, false, None),
        (Killing, true, true, false, None),
        (ENDING_TREE, true, true, false, None),
        (LeftoversLinger(Scope), false, false, false, Some(Scope)),
        (EndingLeftovers(Scope), false, true, false, None),
        (RunningCleanup, false, true, false, None),
        (EndingCleanup, false, true, false, None),
        (Keeping, false, false, true, Some(Anyone)),
        (HoldingZombie, false, false, true, None),
        (Over, false, false, true, None),
    ] {
        let life = in_phase(phase).life;
        let told = (phase.has_command(), phase.is_busy(), phase.is_ready(), life.awaits());
        assert_eq!(told, (has_command, is_busy, is_ready, awaits), "{phase:?}");
        let is_cleaning = matches!(phase, RunningCleanup | EndingCleanup);
        assert_eq!(life.has_started_cleanup(), is_cleaning || is_ready);
        assert_eq!(life.needs_memory_measured(), !matches!(phase, HoldingZombie | Over));
        assert_eq!(life.is_owner_gone(), phase == CommandLingers);
        assert_eq!(life.is_taken(), phase == Over);
    }
}

#[test]
fn the_diagram_in_the_manual_has_the_arrows_of_the_table() {
    let page = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/architecture.md"));
    let arrow = |line: &str| {
        let (from, to) = line.split(':').next()?.split_once("-->")?;
        Some((from.trim().to_owned(), to.trim().to_owned())).filter(|_| !line.contains("[*]"))
    };
    let drawn = BTreeSet::from_iter(page.lines().filter_map(arrow));
    let name = |phase: Phase| format!("{phase:?}").split([' ', '(']).next().unwrap().to_owned();
    let mut arrows = BTreeSet::new();
    for from in PHASES {
        for (events, to, _) in transitions(from) {
            let is_drawn_elsewhere = from != Running && ["tree", "memory"].contains(&events);
            if to != from && !is_drawn_elsewhere {
                arrows.insert((name(from), name(to)));
            }
        }
    }
    // The table has one set of rules for each phase. Other rules add these.
    let no_cleanup = Rules { has_cleanup: false, ..rules(Leftovers::Auto) };
    let launcher = Rules { stdin_ends_with_owner: false, ..no_cleanup };
    for (rules, events) in [
        (rules(Leftovers::Wait), &[EXIT][..]),
        (rules(Leftovers::End), &[EXIT]),
        (no_cleanup, &[EXIT]),
        (no_cleanup, &[STOP, EXIT, Event::Cleared]),
        (launcher, &[Event::OwnerGone, EXIT]),
    ] {
        let (last, earlier) = events.split_last().unwrap();
        let story = Story::new(rules).after(earlier);
        arrows.insert((name(story.life.phase()), name(story.after(&[*last]).life.phase())));
    }
    assert_eq!(drawn, arrows);
}
