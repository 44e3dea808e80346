//! The lines of `doctor` that Linux and macOS share. Only for the executable, since they fork.

use std::io::{self, Read, Write};

use super::children;
use super::socket::{Listener, Stream};
use crate::model::facts::Feature;
use crate::model::pid::Pid;

pub fn channel() -> Feature {
    Feature {
        name: "channel",
        available: can_be_reached().unwrap_or(false),
        without: "Another supervisor is listed and signalled like any process, so its stop_signal \
                  and cleanup may be cut short. A Popen holds a descriptor while its leftovers run.",
    }
}

/// Listens as a keeper does, and has a child connect as a client does.
fn can_be_reached() -> io::Result<bool> {
    let (listener, keeper) = (Listener::open()?, Pid::current());
    let (mut answer, mut to_parent) = io::pipe()?;
    let Some(client) = children::fork()? else {
        if matches!(Stream::connect(keeper), Ok(Some(_))) {
            let _ = to_parent.write(b"y");
        }
        super::exit_now(0);
    };
    drop(to_parent);
    let has_connected = answer.read(&mut [0])? == 1;
    children::await_and_reap(client);
    Ok(has_connected && listener.accept()?.is_some())
}
