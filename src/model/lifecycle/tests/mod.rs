//! Every pair of phase and event, stories in which time matters, and events in a random order.

use super::Action::{EndLeftovers, Hurry, Record, Send, StartCleanup};
use super::Phase::*;
use super::*;

mod random;
mod stories;

const GRACE: Duration = Duration::from_secs(3);
const LINGER: Duration = Duration::from_secs(2);
const SHORT: Duration = Duration::from_secs(1);
const TERM: i32 = 15;

const EXIT: Event = Event::Exited(Ending::Exited(0));
const STOP: Event = Event::Stop { grace: None, timeout: false };
const RESUME: Event = Event::Resume { spared: false, grace: None };
const CLEANED: Event = Event::CleanupExited(Ending::Exited(0));

const EVENTS: [(&str, Event); 20] = [
    ("tick", Event::Tick),
    ("exit", EXIT),
    ("crash", Event::Exited(Ending::Signalled(11))),
    ("heir", Event::HeirExited),
    ("suspended", Event::Suspended),
    ("cleared", Event::Cleared),
    ("cleaned", CLEANED),
    ("owner", Event::OwnerGone),
    ("stop", STOP),
    ("hurry", Event::Stop { grace: Some(SHORT), timeout: false }),
    ("terminating", Event::Terminating),
    ("usr1", Event::Signal(10, Urgency::Nothing)),
    ("int", Event::Signal(2, Urgency::Impatient)),
    ("term", Event::Signal(TERM, Urgency::Final)),
    ("interrupted", Event::Interrupted(TERM)),
    ("pause", Event::Pause),
    ("resume", RESUME),
    ("spare", Event::Resume { spared: true, grace: None }),
    ("reading", Event::Reading(true)),
    ("taken", Event::Taken),
];

fn rules(leftovers: Leftovers) -> Rules {
    Rules { leftovers, grace: GRACE, linger: LINGER, has_cleanup: true, ..Rules::default() }
}

fn end(whom: Whom) -> Action {
    EndLeftovers { whom, grace: GRACE, told: false }
}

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
    use Event::{Cleared, OwnerGone, Pause, Tick};
    let (leftovers, events): (_, &[Event]) = match phase {
        Running => (Leftovers::Auto, &[]),
        Waiting => (Leftovers::Wait, &[EXIT]),
        Lingering => (Leftovers::Auto, &[OwnerGone]),
        Stopping => (Leftovers::Auto, &[STOP]),
        Killing => (Leftovers::Auto, &[STOP, Tick]),
        Yielding => (Leftovers::Auto, &[Pause, EXIT]),
        Settling => (Leftovers::End, &[EXIT]),
        Clearing => (Leftovers::End, &[EXIT, Tick]),
        Cleaning => (Leftovers::Auto, &[EXIT]),
        Keeping => (Leftovers::Auto, &[EXIT, CLEANED, Cleared, Tick]),
        Empty => (Leftovers::Auto, &[EXIT, CLEANED, Cleared, Tick, Cleared]),
        Over => (Leftovers::Auto, &[EXIT, CLEANED, Cleared, Cleared, Event::Taken]),
    };
    let mut story = Story::new(rules(leftovers)).after(events);
    // In `Keeping` and `Empty`, this puts the command's exit too far back to count as one with its owner.
    story.now += WITH_THE_OWNER / 2;
    assert_eq!(story.life.phase(), phase);
    story
}

const PHASES: [Phase; 12] = [
    Running, Waiting, Lingering, Stopping, Killing, Yielding, Settling, Clearing, Cleaning,
    Keeping, Empty, Over,
];

/// Events, the phase that each leads to, and its actions. `deadline` is the phase's own time running
/// out. An event that a phase does not list leaves it as it is, with no action.
#[rustfmt::skip]
fn transitions(phase: Phase) -> Vec<(&'static str, Phase, Vec<Action>)> {
    let ask = || vec![Send(Order::End), Send(Order::Continue)];
    let clear = || vec![end(Whom::Scope)];
    let while_alive = |mut own: Vec<_>| {
        own.extend([
            ("usr1", phase, vec![Send(Order::Signal(10))]),
            ("int", phase, vec![Send(Order::Signal(2))]),
            ("term", phase, vec![Send(Order::Signal(TERM))]),
        ]);
        own
    };
    let hurried = || vec![EndLeftovers { whom: Whom::Scope, grace: SHORT, told: false }];
    let told = |grace| vec![EndLeftovers { whom: Whom::Scope, grace, told: true }];
    match phase {
        Running => while_alive(vec![
            ("exit", Cleaning, vec![StartCleanup]),
            ("crash", Clearing, clear()),
            ("owner", Lingering, vec![]),
            ("stop hurry", Stopping, ask()),
        ]),
        Waiting => while_alive(vec![
            ("cleared", Cleaning, vec![StartCleanup]),
            ("owner", Lingering, vec![]),
            ("stop hurry", Stopping, ask()),
        ]),
        Lingering => while_alive(vec![
            ("exit crash", Clearing, clear()),
            ("stop hurry deadline", Stopping, ask()),
        ]),
        Stopping => while_alive(vec![
            ("exit crash", Clearing, clear()),
            ("suspended", Stopping, vec![Send(Order::Continue)]),
            ("deadline", Killing, vec![Send(Order::Kill)]),
        ]),
        Killing => while_alive(vec![("exit crash deadline", Clearing, clear())]),
        Yielding => vec![
            ("resume", Clearing, clear()),
            ("spare", Cleaning, vec![StartCleanup]),
            ("stop terminating term", Clearing, told(GRACE)),
            ("hurry", Clearing, told(SHORT)),
        ],
        Settling => vec![
            ("cleared", Cleaning, vec![StartCleanup]),
            ("owner stop terminating int term deadline", Clearing, clear()),
            ("hurry", Clearing, hurried()),
        ],
        Clearing => vec![
            ("cleared", Cleaning, vec![StartCleanup]),
            ("hurry", Clearing, vec![Hurry(SHORT)]),
        ],
        Cleaning => vec![("cleaned deadline", Clearing, vec![end(Whom::Cleanup)])],
        Keeping => vec![
            ("cleared", Empty, vec![]),
            ("owner", Settling, vec![]),
            ("stop terminating term", Clearing, clear()),
            ("hurry", Clearing, hurried()),
        ],
        Empty => vec![("owner taken deadline", Over, vec![])],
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
    use Prospect::{Busy, Leaving};
    for (phase, is_alive, is_ready, awaits, prospect) in [
        (Running, true, false, None, Prospect::Running),
        (Waiting, true, false, Some(Whom::Scope), Prospect::Running),
        (Lingering, true, false, None, Prospect::Running),
        (Stopping, true, false, None, Prospect::Running),
        (Killing, true, false, None, Prospect::Running),
        (Yielding, false, false, None, Busy),
        (Settling, false, false, Some(Whom::Scope), Prospect::Running),
        (Clearing, false, false, None, Busy),
        (Cleaning, false, false, None, Busy),
        (Keeping, false, true, Some(Whom::Anyone), Prospect::Keeping),
        (Empty, false, true, None, Leaving),
        (Over, false, true, None, Leaving),
    ] {
        let life = in_phase(phase).life;
        let told = (life.is_alive(), life.is_ready(), life.awaits(), life.prospect());
        assert_eq!(told, (is_alive, is_ready, awaits, prospect), "{phase:?}");
        assert_eq!(life.has_started_cleanup(), phase >= Cleaning);
        assert_eq!(life.is_paused(), phase == Yielding);
        assert_eq!(life.is_owner_gone(), phase == Lingering);
        assert_eq!(life.is_taken(), phase == Over);
    }
}

#[test]
fn the_diagram_in_the_manual_has_the_arrows_of_the_table() {
    let page = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/architecture.md"));
    let arrow = |line: &str| {
        let (from, to) = line.split(':').next()?.split_once("-->")?;
        Some(format!("{} {}", from.trim(), to.trim())).filter(|it| !it.contains("[*]"))
    };
    let drawn = std::collections::BTreeSet::from_iter(page.lines().filter_map(arrow));
    let mut arrows = std::collections::BTreeSet::new();
    for from in PHASES {
        let moves = transitions(from).into_iter().filter(|row| row.1 != from);
        arrows.extend(moves.map(|(_, to, _)| format!("{from:?} {to:?}")));
    }
    // The table has one set of rules for each phase. Other rules add these.
    for (leftovers, has_cleanup, events) in [
        (Leftovers::Wait, true, &[EXIT][..]),
        (Leftovers::End, true, &[EXIT]),
        (Leftovers::Auto, true, &[Event::Pause, EXIT]),
        (Leftovers::Auto, false, &[EXIT]),
        (Leftovers::Auto, false, &[STOP, EXIT, Event::Cleared]),
    ] {
        let (last, earlier) = events.split_last().unwrap();
        let story = Story::new(Rules { has_cleanup, ..rules(leftovers) }).after(earlier);
        arrows.insert(format!("{:?} {:?}", story.life.phase(), story.after(&[*last]).life.phase()));
    }
    assert_eq!(drawn, arrows);
}
