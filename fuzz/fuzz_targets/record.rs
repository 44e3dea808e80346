//! A value means the same as text, as a number, and with white space around it.
#![no_main]

use hermes_procid::model::record::{LONGEST_TEXT, Record, Value};

fn meaning(value: Value<'_>) -> (Option<i32>, Record) {
    (value.pid().map(|pid| pid.get()), value.record())
}

libfuzzer_sys::fuzz_target!(|input: (f64, i64, &str)| {
    let (number, whole, text) = input;
    for written in [format!("{number}"), format!("{number:?}"), format!("{number:E}")] {
        assert_eq!(meaning((*written).into()), meaning(Value::Number(number)), "{written}");
    }
    let as_pid = i32::try_from(whole).ok().filter(|pid| *pid >= 1);
    assert_eq!(meaning((*whole.to_string()).into()).0, as_pid);

    let (pid, record) = meaning(text.into());
    let padded = format!("\u{feff} \t{text}\r\n");
    let expected = if padded.len() > LONGEST_TEXT { (None, Record::Bad) } else { (pid, record) };
    assert_eq!(meaning((*padded).into()), expected);
    if let Some(pid) = pid {
        assert_eq!(record, Record::Number(pid.into()));
    }
    match record {
        Record::Number(number) => assert!(number.is_finite() && number >= 1.0),
        Record::Nothing => assert!(text.contains('0') || !text.contains(char::is_alphanumeric)),
        Record::Marker(marker) => assert!(text.contains(&marker.to_string())),
        Record::Bad => {}
    }
});
