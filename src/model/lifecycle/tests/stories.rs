//! The rules that depend on time, or on what came earlier.

use super::*;
use Event::{Cleared, Interrupted, OverMemory, OwnerGone, Reading, Taken, Terminating, Tick};

const KILLED: Event = Event::Exited(Ending::Signalled(9));
const ALL_ENDED: Event = Event::TreeEnded(Remains::Nothing);
const SOME_SPARED: Event = Event::TreeEnded(Remains::Leftovers);

fn stop_for(cause: StopCause) -> Event {
    Event::Stop { grace: None, cause }
}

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
    Event::Stop { grace: Some(grace), cause: StopCause::Stop }
}

#[test]
fn the_reason_is_the_first_cause_and_the_status_the_wrappers() {
    use Ending::{Exited, Signalled};
    use Reason::{Stopped, Timeout};
    let (auto, late) = (|| plain(Leftovers::Auto), stop_for(StopCause::Timeout));
    #[rustfmt::skip]
    let cases: [(Story, &[Event], Reason, Ending); 22] = [
        (auto(), &[EXIT], Reason::Exited, Exited(0)),
        (auto(), &[KILLED], Reason::Signalled, Signalled(9)),
        (auto(), &[EXIT, STOP], Reason::Exited, Exited(0)),
        (auto(), &[EXIT, late], Timeout, Exited(0)),
        (auto(), &[Terminating, OwnerGone, EXIT], Stopped, Exited(0)),
        (auto(), &[Event::Signal(TERM, Urgency::Final), EXIT], Stopped, Exited(0)),
        (auto(), &[Event::Signal(2, Urgency::Impatient), EXIT], Reason::Exited, Exited(0)),
        (auto(), &[OwnerGone, STOP, EXIT], Reason::OwnerGone, Exited(0)),
        (auto(), &[TREE, KILLED, ALL_ENDED], Stopped, Signalled(9)),
        (auto(), &[STOP, Tick, Tick], Stopped, Exited(OWN_FAILURE)),
        (plain(Leftovers::Wait), &[EXIT, TREE, ALL_ENDED], Stopped, Exited(0)),
        (auto(), &[EXIT, TREE, ALL_ENDED], Reason::Exited, Exited(0)),
        (auto(), &[EXIT, stop_for(StopCause::OutputLimit)], Reason::OutputLimit, Exited(0)),
        (auto(), &[EXIT, OverMemory], Reason::MemoryLimit, Exited(OVER_MEMORY)),
        (auto(), &[EXIT, Taken, OverMemory], Reason::Exited, Exited(0)),
        (auto(), &[STOP, OverMemory, KILLED], Stopped, Signalled(9)),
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
    assert_eq!(
        story.then(KILLED),
        [EndLeftovers { selection: Scope, opening: Opening::Term, grace: SHORT }]
    );
    // No request hurries the end of a `cleanup`.
    assert_eq!(in_phase(RunningCleanup).after(&[CLEANED]).then(stop_with(SHORT)), []);
}

#[test]
fn the_owners_death_ends_what_is_kept_but_daemons_only_under_keep() {
    for (leftovers, selection) in [(Leftovers::Auto, Attached), (Leftovers::Keep, Scope)] {
        let mut story = plain(leftovers).after(&[EXIT, Taken, OwnerGone]);
        assert_eq!((story.life.awaits(), story.life.deadline()), (Some(selection), Some(LINGER)));
        assert_eq!(story.sleep(), [end(selection)]);
        assert_eq!(story.clone().after(&[Cleared]).life.phase(), Over);
        assert_eq!(story.life.reason(), Reason::Exited);
        // A stop meanwhile takes the daemons too.
        let rest = story.after(&[STOP]).then(Cleared);
        assert_eq!(rest.contains(&end(Scope)), selection == Attached);
    }
}

#[test]
fn an_exit_just_before_the_owners_death_counts_as_one_with_it() {
    for (gap, reason) in [(100, Reason::OwnerGone), (101, Reason::Exited)] {
        for leftovers in [Leftovers::Auto, Leftovers::End] {
            let mut story = plain(leftovers).after(&[EXIT]);
            story.now = Duration::from_millis(gap);
            let is_sudden = story.then(OwnerGone) == [end(Scope)];
            assert_eq!(story.life.reason(), reason);
            assert_eq!(is_sudden, gap == 100);
            assert_eq!(
                story.life.phase(),
                if is_sudden {
                    EndingLeftovers(Scope)
                } else {
                    LeftoversLinger(rules(leftovers).dependent_leftovers())
                }
            );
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
    assert_eq!(story.clone().after(&[TREE]).life.deadline(), None);
    assert_eq!(story.clone().after(&[STOP]).life.deadline(), Some(GRACE));
    assert_eq!((story.sleep(), story.now), (vec![Signal(TERM)], LINGER));
    assert_eq!(story.life.deadline(), None);
    assert_eq!(story.clone().after(&[Interrupted(2)]).sleep(), [Signal(2)]);
    assert_eq!(story.then(EXIT), [end(Scope)]);
    let too_late = in_phase(RunningCleanup).after(&[Interrupted(TERM), CLEANED, Cleared]);
    assert_eq!(too_late.life.phase(), Keeping);
}

#[test]
fn under_wait_the_rest_ends_when_the_leftover_that_was_asked_has() {
    let waiting = || plain(Leftovers::Wait).after(&[EXIT]);
    assert_eq!(waiting().after(&[STOP]).then(Event::MainLeftoverExited), [end(Scope)]);
    assert_eq!(waiting().after(&[Cleared, Taken]).life.phase(), Over);
}

#[test]
fn a_server_is_asked_together_with_its_tree_and_its_leftovers_linger() {
    assert_eq!(server().then(Interrupted(TERM)), [end(Scope)]);
    assert_eq!(server().after(&[OwnerGone]).sleep(), [end(Scope)]);
    assert_eq!(server().then(KILLED), [end(Scope)]);
    for events in [&[Event::Exited(Ending::Exited(143))][..], &[OwnerGone, EXIT]] {
        assert_eq!(server().after(events).life.phase(), LeftoversLinger(Scope));
    }
}

#[test]
fn only_a_signal_or_a_crash_is_fatal_and_under_the_wrapper_the_code_of_one_that_it_cannot_see() {
    use Ending::{Exited, Signalled};
    let hangup = Event::Signal(1, Urgency::Impatient);
    for (ending, has_front, before, is_fatal) in [
        (Signalled(TERM), false, &[][..], true),
        (Signalled(13), true, &[], false),
        (Exited(0xC000_0005_u32.cast_signed()), false, &[], true),
        (Exited(-1), false, &[], false),
        (Exited(143), true, &[], false),
        (Exited(130), false, &[], false),
        (Exited(130), true, &[], true),
        (Exited(129), true, &[], false),
        (Exited(129), false, &[hangup], false),
        (Exited(129), true, &[hangup], true),
        (Exited(0), true, &[hangup], false),
    ] {
        let mut story = Story::new(Rules { has_front, ..rules(Leftovers::Auto) }).after(before);
        let actions = story.then(Event::Exited(ending));
        assert_eq!(actions == [end(Scope)], is_fatal, "{ending:?} {has_front} {before:?}");
    }
}

#[test]
fn a_launcher_has_exited_by_itself_whenever_its_owner_died() {
    let launcher = Rules { stdin_ends_with_owner: false, ..plain(Leftovers::Auto).life.rules };
    let failure = Event::Exited(Ending::Exited(1));
    for (rules, milliseconds, events, is_launcher) in [
        (launcher, 2000, &[OwnerGone, EXIT][..], true),
        (launcher, 2000, &[EXIT, OwnerGone], true),
        (launcher, 2001, &[OwnerGone, EXIT], false),
        (launcher, 2001, &[EXIT, OwnerGone], false),
        (launcher, 0, &[OwnerGone, failure], false),
        (launcher, 0, &[OwnerGone, Terminating, EXIT], false),
        (Rules { linger: SHORT, ..launcher }, 0, &[OwnerGone, Tick, EXIT], false),
        (Rules { stdin_ends_with_owner: true, ..launcher }, 0, &[OwnerGone, EXIT], false),
        (Rules { leftovers: Leftovers::Keep, ..launcher }, 0, &[OwnerGone, EXIT], false),
    ] {
        let story = Story { now: Duration::from_millis(milliseconds), ..Story::new(rules) };
        let life = story.after(events).life;
        let as_launcher = (LeftoversLinger(Attached), Reason::Exited);
        let with_owner = (EndingLeftovers(Scope), Reason::OwnerGone);
        let wanted = if is_launcher { as_launcher } else { with_owner };
        assert_eq!((life.phase(), life.reason()), wanted, "{milliseconds} {events:?}");
    }
}

#[test]
fn a_call_that_ends_after_the_commands_exit_spares_daemons_under_auto_and_keeps_them() {
    for cause in [StopCause::Timeout, StopCause::Interrupt] {
        let mut story = plain(Leftovers::Auto).after(&[EXIT]);
        assert_eq!(story.then(stop_for(cause)), [end(Attached)]);
        let mut story = story.after(&[Cleared, Taken]);
        assert_eq!(story.life.phase(), Keeping);
        assert_eq!(story.then(STOP), [end(Scope)]);
        assert_eq!(plain(Leftovers::Keep).after(&[EXIT]).then(stop_for(cause)), [end(Scope)]);
        assert_eq!(plain(Leftovers::Auto).after(&[stop_for(cause)]).then(EXIT), [end(Scope)]);
    }
    let mut story = plain(Leftovers::Auto).after(&[EXIT]);
    assert_eq!(story.then(stop_for(StopCause::OutputLimit)), [end(Scope)]);
}

#[test]
fn what_a_servers_launcher_leaves_counts_as_the_server_only_after_success() {
    let launcher = || Story::new(Rules { waits_after_success: true, ..server().life.rules });
    assert_eq!(launcher().after(&[EXIT]).life.phase(), WaitingForLeftovers);
    assert_eq!(launcher().after(&[EXIT]).then(Interrupted(TERM)), [end(Scope)]);
    assert_eq!(launcher().after(&[EXIT, OwnerGone]).sleep(), [end(Scope)]);
    let failed = launcher().after(&[Event::Exited(Ending::Exited(1))]);
    assert_eq!(failed.life.phase(), LeftoversLinger(Scope));
}

#[test]
fn too_much_memory_kills_without_a_grace_but_the_cleanup_has_its_own() {
    let mut story = in_phase(RunningCleanup).after(&[OverMemory]);
    assert!(story.life.has_met_a_limit() && !story.life.needs_memory_measured());
    assert_eq!(story.then(CLEANED), [end(Cleanup)]);
    assert_eq!(story.then(Cleared), [KILL_ALL]);
    let mut story = plain(Leftovers::Auto).after(&[TREE, OverMemory, KILLED]);
    assert_eq!(story.then(SOME_SPARED), [KILL_ALL]);
}

#[test]
fn requests_of_terminate_tree_wait_for_their_turn_and_the_cleanup_for_them() {
    let mut story = in_phase(Stopping).after(&[TREE, TREE]);
    assert_eq!(story.life.deadline(), Some(story.now + SHORT));
    assert_eq!(story.then(KILLED), [Action::EndTree]);
    assert_eq!(story.then(SOME_SPARED), [Action::EndTree]);
    assert_eq!(story.then(ALL_ENDED), [StartCleanup]);
    let patient = Event::EndTree { patience: None, leave: false };
    assert_eq!(in_phase(EndingLeftovers(Scope)).then(patient), []);
}

#[test]
fn an_owner_that_dies_of_the_same_call_is_not_the_reason() {
    let ending = [TREE, KILLED, ALL_ENDED];
    let story = plain(Leftovers::Auto).after(&[OwnerGone, Event::OwnerWasInTree]).after(&ending);
    assert_eq!(story.life.reason(), Reason::Stopped);
    let story = plain(Leftovers::Auto).after(&[OwnerGone]).after(&ending);
    assert_eq!(story.life.reason(), Reason::OwnerGone);
}

#[test]
fn a_keeper_that_is_asked_to_leave_holds_no_zombie() {
    for (leave, phase) in [(true, Over), (false, HoldingZombie)] {
        let request = Event::EndTree { patience: None, leave };
        let story = plain(Leftovers::Auto).after(&[request, KILLED, ALL_ENDED, Cleared]);
        assert_eq!(story.life.phase(), phase);
    }
}

#[test]
fn what_terminate_tree_has_spared_falls_under_the_supervisors_own_rules() {
    let command_spared = Event::TreeEnded(Remains::Command);
    for (leftovers, events, phase) in [
        (Leftovers::Auto, &[TREE, KILLED, SOME_SPARED][..], Keeping),
        (Leftovers::Auto, &[TREE, OwnerGone, KILLED, SOME_SPARED], LeftoversLinger(Attached)),
        (Leftovers::Wait, &[TREE, EXIT, SOME_SPARED], WaitingForLeftovers),
        (Leftovers::Wait, &[TREE, EXIT, OwnerGone, SOME_SPARED], LeftoversLinger(Scope)),
        (Leftovers::End, &[TREE, EXIT, SOME_SPARED], LeftoversLinger(Scope)),
        (Leftovers::Auto, &[Terminating, TREE, EXIT, SOME_SPARED], LeftoversLinger(Scope)),
        (Leftovers::Auto, &[TREE, OwnerGone, command_spared], CommandLingers),
        (Leftovers::Auto, &[TREE, STOP, command_spared], Stopping),
    ] {
        assert_eq!(plain(leftovers).after(events).life.phase(), phase, "{events:?}");
    }
}

#[test]
fn a_takeover_resumes_where_the_keeper_was() {
    let again = |selection| EndLeftovers { selection, opening: Opening::AlreadySent, grace: GRACE };
    for (phase, actions) in [
        (Running, vec![SendStopSignal, Continue]),
        (Stopping, vec![]),
        (ENDING_TREE, vec![end(Scope)]),
        (EndingLeftovers(Scope), vec![again(Scope)]),
        (RunningCleanup, vec![]),
        (EndingCleanup, vec![again(Cleanup)]),
    ] {
        let Story { mut life, now } = in_phase(phase);
        assert_eq!(life.take_over(None, now), actions, "{phase:?}");
    }
}

#[test]
fn a_takeover_asks_the_leftovers_of_a_command_that_has_died_unseen() {
    let Story { mut life, now } = in_phase(Running);
    assert_eq!(life.take_over(Some(Ending::Signalled(9)), now), [end(Scope)]);
}
