//! Whatever comes first, a keeper that then does its part reaches the end, and does nothing twice.

use super::*;

/// xorshift64, so that a seed names one order of events for good.
struct Dice(u64);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        choices[(self.0 >> 16) as usize % choices.len()]
    }

    fn time(&mut self) -> Duration {
        Duration::from_millis(self.pick(&[0, 0, 10, 200, 2500, 40_000]))
    }
}

/// A command that ends only by KILL, unless the dice have it exit.
struct World {
    story: Story,
    is_killed: bool,
    /// The answer that the keeper owes to `EndLeftovers` or `EndTree`.
    owed: Option<Event>,
    tree_requests: usize,
    actions: Vec<Action>,
}

impl World {
    fn note(&mut self, actions: Vec<Action>) {
        for action in &actions {
            let ends_scope = matches!(action, EndLeftovers { selection: Scope, .. });
            self.is_killed |= ends_scope || *action == Kill;
            match action {
                EndLeftovers { .. } => self.owed = Some(Event::Cleared),
                Action::EndTree => self.owed = Some(Event::TreeEnded(Remains::Nothing)),
                StartCleanup => {
                    assert!(self.is_killed || self.story.life.has_exited(), "it still runs");
                }
                _ => {}
            }
        }
        self.actions.extend(actions);
    }

    /// Leaves out the events that no keeper would report now.
    fn feed(&mut self, mut event: Event) {
        let life = &self.story.life;
        match (event, self.owed) {
            (Event::Cleared, Some(Event::Cleared)) => self.owed = None,
            (Event::TreeEnded(remains), Some(Event::TreeEnded(_))) => {
                self.owed = None;
                self.is_killed |= remains != Remains::Command;
            }
            (Event::Cleared, _) if life.awaits().is_some() => {}
            (Event::Cleared | Event::TreeEnded(_), _) => event = Event::Tick,
            (Event::EndTree { .. }, _) if life.phase() != Over => self.tree_requests += 1,
            _ => {}
        }
        let actions = self.story.then(event);
        self.note(actions);
    }

    fn count(&self, action: Action) -> usize {
        self.actions.iter().filter(|it| **it == action).count()
    }
}

fn play(seed: u64) {
    use Leftovers::{Auto, End, Keep, Wait};
    let mut dice = Dice(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let mode = dice.pick(&[Mode::Run, Mode::Run, Mode::Supervise]);
    let leftovers = if mode == Mode::Run { dice.pick(&[Auto, Keep, Wait, End]) } else { End };
    let (grace, linger, limit) = (dice.time(), dice.time(), dice.time());
    let (timeout, has_cleanup) = (dice.pick(&[None, Some(limit)]), dice.pick(&[true, false]));
    let story = Story::new(Rules {
        mode,
        leftovers,
        grace,
        linger,
        timeout,
        has_cleanup,
        has_front: dice.pick(&[true, false]),
        stdin_ends_with_owner: dice.pick(&[true, false]),
        waits_after_success: mode == Mode::Supervise && dice.pick(&[true, false]),
    });
    let actions = Vec::new();
    let mut world = World { story, is_killed: false, owed: None, tree_requests: 0, actions };

    let mut recorded = None;
    for _ in 0..dice.pick(&[1, 3, 8, 30]) {
        world.story.now += dice.time();
        world.feed(dice.pick(&EVENTS).1);
        let life = &world.story.life;
        assert!(life.deadline().is_none_or(|at| at > world.story.now), "a deadline was missed");
        if world.count(Record) > 0 && life.has_exited() {
            assert_eq!(*recorded.get_or_insert(life.ending()), life.ending());
        }
    }
    match dice.pick(&["owner", "stop", "takeover"]) {
        "owner" => world.feed(Event::OwnerGone),
        "stop" => world.feed(STOP),
        _ => {
            let stored = serde_json::to_string(&world.story.life).unwrap();
            world.story.life = serde_json::from_str(&stored).unwrap();
            let actions = world.story.life.take_over(None, world.story.now);
            world.tree_requests = world.count(Action::EndTree);
            world.note(actions);
        }
    }
    world.feed(Event::Reading(false));
    for _ in 0..80 {
        let life = &world.story.life;
        match life.deadline() {
            _ if world.is_killed && !life.has_exited() && life.phase() != Over => {
                world.feed(Event::Exited(Ending::Signalled(9)));
            }
            _ if world.owed.is_some() => world.feed(world.owed.unwrap()),
            Some(deadline) => {
                world.story.now = deadline;
                world.feed(Event::Tick);
            }
            None if life.phase().is_ready() => world.feed(Event::Taken),
            None => panic!("it waits for ever in {:?}", life.phase()),
        }
    }
    let life = &world.story.life;
    assert_eq!(life.phase(), Over);
    assert!(life.has_exited() || world.is_killed);
    assert_eq!(world.count(StartCleanup), usize::from(has_cleanup));
    assert_eq!(world.count(Record), 1);
    assert_eq!(world.count(Action::EndTree), world.tree_requests);
    assert!(world.count(SendStopSignal) <= 1 && world.count(Kill) <= 1);
}

#[test]
fn any_order_of_events_ends_the_command_with_one_cleanup_and_one_outcome() {
    for seed in 1..=20_000 {
        assert!(std::panic::catch_unwind(|| play(seed)).is_ok(), "with the seed {seed}");
    }
}
