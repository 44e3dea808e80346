//! The file in which the keepers of one call say what they have done.
//!
//! Each keeper gets a descriptor of it, and appends one line. So the caller holds one descriptor
//! however many keepers there are, no keeper waits for the caller, and the result is still there
//! for a caller that was stopped until after the keeper's exit.

use std::fs::File;
use std::io;

use crate::model::message::TreeResult;
use crate::sys::scratch_file;

pub struct ResultFile {
    pub file: File,
    /// Where the first line begins that has not been read.
    position: u64,
}

impl ResultFile {
    pub fn create() -> io::Result<Self> {
        Ok(Self { file: scratch_file::create()?, position: 0 })
    }

    /// The results that have been appended since the last call.
    pub fn read_new(&mut self) -> io::Result<Vec<TreeResult>> {
        let unread = scratch_file::read_from(&self.file, self.position)?;
        let mut results = Vec::new();
        for line in unread.split_inclusive(|byte| *byte == b'\n') {
            if line.ends_with(b"\n") {
                self.position += line.len() as u64;
                results.extend(serde_json::from_slice(line));
            }
        }
        Ok(results)
    }
}
