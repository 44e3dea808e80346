//! `struct kinfo_proc`: the records of `sysctl(KERN_PROC)`.

use std::io::{Error, ErrorKind, Result};

use crate::model::facts::{Sighting, Status};
use crate::model::pid::Pid;

// A macOS build checks the size and the offsets against libproc's copy of the structure.
pub const SIZE: usize = 648;
pub(crate) const P_START_SEC: usize = 0;
pub(crate) const P_START_USEC: usize = 8;
pub(crate) const P_FLAG: usize = 32;
pub(crate) const P_STAT: usize = 36;
pub(crate) const P_PID: usize = 40;
pub(crate) const P_OPPID: usize = 44;
pub(crate) const P_SIGIGNORE: usize = 232;
pub(crate) const P_COMM: usize = 243;
pub(crate) const P_RUID: usize = 392;
pub(crate) const E_PPID: usize = 560;
pub(crate) const E_PGID: usize = 564;

// From bsd/sys/proc.h.
const SSTOP: u8 = 4;
const SZOMB: u8 = 5;
const P_TRACED: i32 = 0x800;
const P_WEXIT: i32 = 0x2000;
const P_EXEC: i32 = 0x4000;

type Record = [u8; SIZE];

/// The live processes in a reply.
pub fn parse(reply: &[u8]) -> Result<Vec<(Pid, Status)>> {
    let live = records(reply)?.iter().filter_map(|record| {
        let pid = Pid::new(int(record, P_PID))?;
        Some((pid, status(record)?))
    });
    Ok(live.collect())
}

/// The PIDs in a reply, those of zombies too.
pub fn pids(reply: &[u8]) -> Result<Vec<Pid>> {
    Ok(records(reply)?.iter().filter_map(|record| Pid::new(int(record, P_PID))).collect())
}

/// The real user id of the process in a reply to `KERN_PROC_PID`.
pub fn user(reply: &[u8]) -> Result<Option<u32>> {
    Ok(records(reply)?.first().map(|record| u32::from_le_bytes(field(record, P_RUID))))
}

/// The name of the process in a reply to `KERN_PROC_PID`. Empty if there is no such process.
pub fn name(reply: &[u8]) -> Result<&[u8]> {
    let name = records(reply)?.first().and_then(|it| it[P_COMM..].split(|byte| *byte == 0).next());
    Ok(name.unwrap_or_default())
}

/// Whether the process in a reply to `KERN_PROC_PID` ignores HUP, whose bit is the lowest. The kernel
/// makes an exiting process ignore every signal, which says nothing about the program.
pub fn ignores_hangup(reply: &[u8]) -> Result<bool> {
    let record = records(reply)?.first().filter(|record| int(record, P_FLAG) & P_WEXIT == 0);
    Ok(record.is_some_and(|record| int(record, P_SIGIGNORE) & 1 != 0))
}

/// Whether the process in a reply to `KERN_PROC_PID` has run exec since it was forked.
pub fn has_run_exec(reply: &[u8]) -> Result<bool> {
    Ok(int(records(reply)?.first().ok_or_else(unexpected)?, P_FLAG) & P_EXEC != 0)
}

/// The debugger of the process in a reply to `KERN_PROC_PID`. The kernel shows it as the parent.
pub fn tracer(reply: &[u8]) -> Result<Option<Pid>> {
    let traced = records(reply)?.first().filter(|record| int(record, P_FLAG) & P_TRACED != 0);
    Ok(traced.and_then(|record| Pid::new(int(record, E_PPID))))
}

/// What the reply to `KERN_PROC_PID` says about `pid`. It is empty if nothing has that PID.
pub fn sighting(pid: Pid, reply: &[u8]) -> Result<Sighting<Status>> {
    match records(reply)? {
        [] => Ok(Sighting::Absent),
        [record] if int(record, P_PID) == pid.get() => {
            Ok(status(record).map_or(Sighting::Absent, Sighting::Live))
        }
        _ => Err(unexpected()),
    }
}

pub fn has_stopped(reply: &[u8]) -> Result<bool> {
    Ok(records(reply)?.iter().filter_map(status).all(|status| status.stopped))
}

fn records(reply: &[u8]) -> Result<&[Record]> {
    match reply.as_chunks() {
        (records, []) => Ok(records),
        _ => Err(unexpected()),
    }
}

/// `None` for a zombie. A process that has only begun to exit still holds its locks and ports.
fn status(record: &Record) -> Option<Status> {
    let flags = int(record, P_FLAG);
    if record[P_STAT] == SZOMB {
        return None;
    }
    // A debugger that attaches becomes the parent, and the kernel keeps the true one aside.
    let displaced = Pid::new(int(record, P_OPPID)).filter(|_| flags & P_TRACED != 0);
    Some(Status {
        start: start(record),
        parent: displaced.or(Pid::new(int(record, E_PPID))),
        group: Pid::new(int(record, E_PGID)),
        stopped: record[P_STAT] == SSTOP,
        may_be_keeper: true,
        ..Status::default()
    })
}

fn start(record: &Record) -> Option<u64> {
    let seconds = u64::from_le_bytes(field(record, P_START_SEC));
    let micros = u32::from_le_bytes(field(record, P_START_USEC));
    let nanos = seconds.checked_mul(1_000_000_000)?;
    let start = nanos.checked_add(u64::from(micros) * 1000)?;
    (start != 0 && micros < 1_000_000).then_some(start)
}

fn int(record: &Record, offset: usize) -> i32 {
    i32::from_le_bytes(field(record, offset))
}

fn field<const N: usize>(record: &Record, offset: usize) -> [u8; N] {
    std::array::from_fn(|index| record[offset + index])
}

fn unexpected() -> Error {
    Error::new(ErrorKind::InvalidData, "unexpected kinfo_proc records")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SRUN: i32 = 2;

    fn pid(raw: i32) -> Pid {
        Pid::new(raw).unwrap()
    }

    /// PID 500, running, a child of 400 in group 300, with these 32-bit fields changed.
    fn record(changes: &[(usize, i32)]) -> Record {
        let usual = [
            (P_START_SEC, 1_783_705_305),
            (P_START_USEC, 820_001),
            (P_STAT, SRUN),
            (P_PID, 500),
            (E_PPID, 400),
            (E_PGID, 300),
        ];
        let mut record = [0; SIZE];
        for &(offset, value) in usual.iter().chain(changes) {
            record[offset..][..4].copy_from_slice(&value.to_le_bytes());
        }
        record
    }

    fn seen(changes: &[(usize, i32)]) -> Option<Status> {
        sighting(pid(500), &record(changes)).unwrap().live()
    }

    #[test]
    fn a_running_process() {
        let expected = Status {
            start: Some(1_783_705_305_820_001_000),
            parent: Some(pid(400)),
            group: Some(pid(300)),
            may_be_keeper: true,
            ..Status::default()
        };
        assert_eq!(seen(&[]), Some(expected));
    }

    #[test]
    fn a_stopped_process_is_alive() {
        assert!(seen(&[(P_STAT, 4)]).is_some());
    }

    #[test]
    fn a_stopped_or_ended_process_is_not_running() {
        assert!(!has_stopped(&record(&[])).unwrap());
        for reply in [&record(&[(P_STAT, 4)])[..], &record(&[(P_STAT, 5)]), &[]] {
            assert!(has_stopped(reply).unwrap());
        }
    }

    #[test]
    fn nothing_and_a_zombie_are_absent_but_not_an_exiting_process() {
        assert_eq!(sighting(pid(500), &[]).unwrap(), Sighting::Absent);
        assert_eq!(seen(&[(P_STAT, 5)]), None);
        assert!(seen(&[(P_FLAG, 0x2004)]).is_some());
    }

    #[test]
    fn the_user_and_the_debugger() {
        let (plain, traced) = (record(&[(P_RUID, 501)]), record(&[(P_FLAG, 0x800)]));
        assert_eq!((user(&plain).unwrap(), user(&[]).unwrap()), (Some(501), None));
        assert_eq!((tracer(&plain).unwrap(), tracer(&traced).unwrap()), (None, Some(pid(400))));
    }

    #[test]
    fn hangup_is_ignored_only_by_a_process_that_is_not_exiting() {
        for (ignored, flags, expected) in [(1, 0, true), (!1, 0, false), (!0, P_WEXIT, false)] {
            let reply = record(&[(P_SIGIGNORE, ignored), (P_FLAG, flags)]);
            assert_eq!(ignores_hangup(&reply).unwrap(), expected);
        }
    }

    #[test]
    fn a_debugger_is_not_the_parent() {
        for (flags, saved, parent) in [(0x800, 350, 350), (0x800, 0, 400), (!0x2800, 350, 400)] {
            let status = seen(&[(P_FLAG, flags), (P_OPPID, saved)]).unwrap();
            assert_eq!(status.parent, Some(pid(parent)));
        }
    }

    #[test]
    fn an_impossible_start_is_none_and_the_process_is_still_alive() {
        for changes in [
            &[(P_START_SEC, 0), (P_START_USEC, 0)][..],
            &[(P_START_SEC + 4, -1)],
            &[(P_START_USEC, -1)],
            &[(P_START_USEC, 1_000_000)],
        ] {
            assert_eq!(seen(changes).unwrap().start, None, "{changes:?}");
        }
    }

    #[test]
    fn a_strange_reply_is_doubt() {
        let two = [record(&[]), record(&[])].concat();
        for reply in [&two, &two[..SIZE - 1], &two[..=SIZE], &record(&[(P_PID, 7)])] {
            assert!(sighting(pid(500), reply).is_err());
        }
        assert!(parse(&two[..=SIZE]).is_err());
    }

    #[test]
    fn a_table_leaves_out_zombies_and_the_kernel() {
        let table = [(P_PID, 0), (P_PID, 1), (P_STAT, 5), (P_PID, 9)].map(|one| record(&[one]));
        let live = parse(&table.concat()).unwrap();
        let pids: Vec<_> = live.iter().map(|(pid, _)| pid.get()).collect();
        assert_eq!(pids, [1, 9]);
        assert_eq!(super::pids(&table.concat()).unwrap(), [1, 500, 9].map(pid));
    }
}
