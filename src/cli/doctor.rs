//! The command `doctor`.

use serde_json::json;

use super::{Outcome, VERSION, print};
use crate::model::arguments::Arguments;
use crate::sys;

pub fn doctor(arguments: &Arguments) -> Outcome {
    arguments.exactly([])?;
    let (os, features) = (std::env::consts::OS, sys::features().into_iter());
    if arguments.has("--json") {
        let entries =
            features.map(|it| (it.name, json!({"available": it.available, "without": it.without})));
        let features = serde_json::Value::from_iter(entries);
        return Ok(print(json!({"version": VERSION, "os": os, "features": features})));
    }
    let lines = features.map(|feature| match feature.available {
        true => format!("\n{:<16}yes", feature.name),
        false => format!("\n{:<16}no: {}", feature.name, feature.without),
    });
    Ok(print(format!("hermes-procid {VERSION} on {os}{}", String::from_iter(lines))))
}
