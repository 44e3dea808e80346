//! The rules that depend on time, or on what came earlier.

use super::*;
use Event::{Cleared, Interrupted, OwnerGone, Pause, Reading, Taken, Terminating, Tick};

const KILLED: Event = Event::Exited(Ending::Signalled(9));

fn plain(leftovers: Leftovers) -> Story {
    Story::new(Rules { has_cleanup: false, ..rules(leftovers) })
}

fn timed(leftovers: Leftovers) -> Story {
    Story::new(Rules { timeout: Some(SHORT), ..rules(leftovers) })
}

fn server() -> Story {
    Story::new(Rules { mode: Mode::Supervise, has_cleanup: false, ..rules(Leftovers::End) })
}

fn stop_with(grace: Duration) -> Event {
    Event::Stop { grace: Some(grace), timeout: false }
}

#[test]
fn the_reason_is_the_first_cause_and_the_status_the_wrappers() {
    use Ending::{Exited, Signalled};
    use Reason::{Stopped, Timeout};
    let (auto, late) = (|| plain(Leftovers::Auto), Event::Stop { grace: None, timeout: true });
    #[rustfmt::skip]
    let cases: [(Story, &[Event], Reason, Ending); 17] = [
        (auto(), &[EXIT], Reason::Exited, Exited(0)),
        (auto(), &[KILLED], Reason::Signalled, Signalled(9)),
        (auto(), &[EXIT, STOP], Reason::Exited, Exited(0)),
        (auto(), &[EXIT, late], Timeout, Exited(0)),
        (auto(), &[Terminating, OwnerGone, EXIT], Stopped, Exited(0)),
        (auto(), &[Event::Signal(TERM, Urgency::Final), EXIT], Stopped, Exited(0)),
        (auto(), &[Event::Signal(2, Urgency::Impatient), EXIT], Reason::Exited, Exited(0)),
        (auto(), &[OwnerGone, STOP, EXIT], Reason::OwnerGone, Exited(0)),
        (auto(), &[Pause, KILLED], Stopped, Signalled(9)),
        (auto(), &[STOP, Tick, Tick], Stopped, Exited(OWN_FAILURE)),
        (plain(Leftovers::Wait), &[EXIT, Pause, Cleared], Stopped, Exited(0)),
        (timed(Leftovers::Auto), &[Tick, STOP, KILLED], Timeout, Exited(TIMED_OUT)),
        (timed(Leftovers::Wait), &[EXIT, Tick], Timeout, Exited(TIMED_OUT)),
        (server(), &[Event::Exited(Exited(7))], Reason::Exited, Exited(7)),
        (server(), &[KILLED], Reason::Signalled, Exited(137)),
        (server(), &[OwnerGone, EXIT], Reason::OwnerGone, Exited(OWNER_GONE)),
        (server(), &[Interrupted(2), Interrupted(1), EXIT], Stopped, Exited(130)),
    ];
    for (story, events, reason, status) in cases {
        let life = story.after(events).life;
        assert_eq!((life.reason(), life.status()), (reason, status), "{events:?}");
        assert_eq!(life.has_timed_out(), status == Exited(TIMED_OUT));
    }
}

#[test]
fn each_wait_takes_its_own_time() {
    let mut story = Story::new(rules(Leftovers::Auto)).after(&[OwnerGone]);
    for time in [LINGER, GRACE, KILL_PATIENCE] {
        assert_eq!(story.life.deadline(), Some(story.now + time));
        story.sleep();
    }
    story.then(Cleared);
    assert_eq!(story.life.deadline(), Some(story.now + CLEANUP_LIMIT));
    assert_eq!(story.life.cleanup_ending(), Some(Ending::Exited(OWN_FAILURE)));
    let story = story.after(&[Tick, Event::CleanupExited(Ending::Signalled(TERM)), CLEANED]);
    assert_eq!(story.life.cleanup_ending(), Some(Ending::Signalled(TERM)));
    assert_eq!(plain(Leftovers::Auto).after(&[EXIT, CLEANED]).life.cleanup_ending(), None);
}

#[test]
fn the_timeout_stops_at_the_commands_exit_unless_its_leftovers_are_waited_for() {
    assert_eq!(timed(Leftovers::End).after(&[EXIT]).life.deadline(), Some(LINGER));
    assert_eq!(timed(Leftovers::Auto).after(&[EXIT]).life.deadline(), Some(CLEANUP_LIMIT));
    assert_eq!(timed(Leftovers::Auto).after(&[STOP]).life.deadline(), Some(GRACE));
    assert_eq!(timed(Leftovers::Wait).after(&[EXIT]).life.deadline(), Some(SHORT));
}

#[test]
fn a_clients_grace_replaces_ours_and_a_later_one_only_shortens_it() {
    let mut story = plain(Leftovers::Auto).after(&[stop_with(GRACE * 2), stop_with(GRACE * 3)]);
    assert_eq!(story.life.deadline(), Some(GRACE * 2));
    story.then(stop_with(SHORT));
    assert_eq!(story.life.deadline(), Some(SHORT));
    assert_eq!(story.then(KILLED), [EndLeftovers { whom: Whom::Scope, grace: SHORT, told: false }]);
    // No request hurries the end of a `cleanup`.
    assert_eq!(in_phase(Cleaning).after(&[CLEANED]).then(stop_with(SHORT)), []);
}

#[test]
fn the_owners_death_ends_what_is_kept_but_daemons_only_under_keep() {
    for (leftovers, whom) in [(Leftovers::Auto, Whom::Attached), (Leftovers::Keep, Whom::Scope)] {
        let mut story = plain(leftovers).after(&[EXIT, Taken, OwnerGone]);
        assert_eq!((story.life.awaits(), story.life.deadline()), (Some(whom), Some(LINGER)));
        assert_eq!(story.sleep(), [end(whom)]);
        assert_eq!(story.clone().after(&[Cleared]).life.phase(), Over);
        assert_eq!(story.life.reason(), Reason::Exited);
        // A stop meanwhile takes the daemons too.
        let rest = story.after(&[STOP]).then(Cleared);
        assert_eq!(rest.contains(&end(Whom::Scope)), whom == Whom::Attached);
    }
}

#[test]
fn an_exit_just_before_the_owners_death_counts_as_one_with_it() {
    for (gap, reason) in [(100, Reason::OwnerGone), (101, Reason::Exited)] {
        for leftovers in [Leftovers::Auto, Leftovers::End] {
            let mut story = plain(leftovers).after(&[EXIT]);
            story.now = Duration::from_millis(gap);
            let is_sudden = story.then(OwnerGone) == [end(Whom::Scope)];
            assert_eq!(story.life.reason(), reason);
            assert_eq!(is_sudden, gap == 100);
            assert_eq!(story.life.phase(), if is_sudden { Clearing } else { Settling });
        }
    }
    let mut cleared = plain(Leftovers::Wait).after(&[EXIT, Cleared]);
    assert_eq!(cleared.then(OwnerGone), [Record]);
}

#[test]
fn the_outcome_is_recorded_once_it_can_no_longer_change() {
    let kept = || plain(Leftovers::Auto).after(&[EXIT]);
    assert_eq!(kept().life.deadline(), Some(WITH_THE_OWNER));
    assert_eq!(kept().sleep(), [Record]);
    assert_eq!(kept().then(Taken), [Record]);
    assert_eq!(kept().after(&[Reading(true)]).life.deadline(), None);
    let mut empty = kept().after(&[Reading(true), Cleared]);
    assert_eq!((empty.sleep(), empty.now, empty.life.phase()), (vec![Record], ZOMBIE_TIME, Over));
}

#[test]
fn a_signal_to_the_keeper_is_passed_on_after_the_linger_and_never_leads_to_kill() {
    let mut story = plain(Leftovers::Auto).after(&[Interrupted(TERM), Interrupted(2)]);
    assert_eq!(story.clone().after(&[Pause]).life.deadline(), None);
    assert_eq!(story.clone().after(&[STOP]).life.deadline(), Some(GRACE));
    assert_eq!((story.sleep(), story.now), (vec![Send(Order::Signal(TERM))], LINGER));
    assert_eq!(story.life.deadline(), None);
    assert_eq!(story.clone().after(&[Interrupted(2)]).sleep(), [Send(Order::Signal(2))]);
    assert_eq!(story.then(EXIT), [end(Whom::Scope)]);
    let too_late = in_phase(Cleaning).after(&[Interrupted(TERM), CLEANED, Cleared]);
    assert_eq!(too_late.life.phase(), Keeping);
}

#[test]
fn under_wait_the_rest_ends_when_the_leftover_that_was_asked_has() {
    let waiting = || plain(Leftovers::Wait).after(&[EXIT]);
    assert_eq!(waiting().after(&[STOP]).then(Event::HeirExited), [end(Whom::Scope)]);
    assert_eq!(waiting().after(&[Cleared, Taken]).life.phase(), Over);
}

#[test]
fn a_server_is_asked_together_with_its_tree_and_its_leftovers_linger() {
    assert_eq!(server().then(Interrupted(TERM)), [end(Whom::Scope)]);
    assert_eq!(server().after(&[OwnerGone]).sleep(), [end(Whom::Scope)]);
    assert_eq!(server().then(KILLED), [end(Whom::Scope)]);
    for events in [&[Event::Exited(Ending::Exited(143))][..], &[OwnerGone, EXIT]] {
        assert_eq!(server().after(events).life.phase(), Settling);
    }
}

#[test]
fn while_terminate_tree_is_at_work_nobody_is_asked_twice_and_no_cleanup_starts() {
    let paused = |leftovers, events| Story::new(rules(leftovers)).after(events).after(&[Pause]);
    assert_eq!(paused(Leftovers::Auto, &[]).then(STOP), []);
    let told = EndLeftovers { whom: Whom::Scope, grace: GRACE, told: true };
    assert_eq!(paused(Leftovers::Auto, &[STOP]).then(EXIT), [told]);
    for mut story in [paused(Leftovers::Auto, &[OwnerGone]), paused(Leftovers::End, &[EXIT])] {
        assert_eq!(story.life.deadline(), None);
        story.now = GRACE;
        story.then(Event::Resume { spared: true, grace: None });
        assert_eq!(story.life.deadline(), Some(GRACE + LINGER));
        story.now += SHORT;
        story.then(RESUME);
        assert_eq!(story.life.deadline(), Some(GRACE + LINGER));
    }
    let mut story = paused(Leftovers::End, &[EXIT]);
    assert_eq!((story.then(Cleared), story.life.phase()), (vec![], Yielding));
    assert_eq!(paused(Leftovers::Auto, &[EXIT]).then(CLEANED), [end(Whom::Cleanup)]);
}

#[test]
fn what_terminate_tree_has_spared_falls_under_the_supervisors_own_rules() {
    let spare = Event::Resume { spared: true, grace: None };
    for (leftovers, events, phase) in [
        (Leftovers::Auto, &[Pause, EXIT, spare][..], Keeping),
        (Leftovers::Wait, &[Pause, EXIT, spare], Waiting),
        (Leftovers::Wait, &[Pause, EXIT, OwnerGone, spare], Settling),
        (Leftovers::End, &[Pause, EXIT, spare], Settling),
        (Leftovers::Auto, &[Terminating, Pause, EXIT, spare], Settling),
    ] {
        assert_eq!(plain(leftovers).after(events).life.phase(), phase, "{events:?}");
    }
    // Once the scope has been ended, only the `cleanup` is left to do.
    let mut story = Story::new(rules(Leftovers::Wait)).after(&[STOP, EXIT, Pause, Cleared]);
    assert_eq!(story.then(spare), [StartCleanup]);
}

#[test]
fn a_takeover_resumes_where_the_keeper_was() {
    let again = EndLeftovers { whom: Whom::Scope, grace: GRACE, told: true };
    for (phase, actions) in [
        (Running, vec![Send(Order::End), Send(Order::Continue)]),
        (Stopping, vec![]),
        (Yielding, vec![end(Whom::Scope)]),
        (Clearing, vec![again]),
        (Cleaning, vec![]),
    ] {
        let Story { mut life, now } = in_phase(phase);
        assert_eq!(life.take_over(None, now), actions, "{phase:?}");
    }
}

#[test]
fn a_takeover_asks_the_leftovers_of_a_command_that_has_died_unseen() {
    let Story { mut life, now } = in_phase(Running);
    assert_eq!(life.take_over(Some(Ending::Signalled(9)), now), [end(Whom::Scope)]);
}
