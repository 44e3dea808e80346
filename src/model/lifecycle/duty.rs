//! What is still to be ended once the command has.

use serde::{Deserialize, Serialize};

use super::events::Selection;

/// Each selection here is `Attached` or the wider `Scope`. A duty never narrows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    /// Nothing has called for an ending so far.
    #[default]
    Keep,
    EndAfterLinger(Selection),
    EndNow(Selection),
    /// Those have been ended, or are being ended.
    Done(Selection),
}

impl Duty {
    pub fn end_now(&mut self, selection: Selection) {
        if !self.is_done_for(selection) {
            *self = Self::EndNow(self.widened(selection));
        }
    }

    pub fn end_after_linger(&mut self, selection: Selection) {
        if self.is_done_for(selection) {
            return;
        }
        let selection = self.widened(selection);
        *self = match self {
            Self::EndNow(_) => Self::EndNow(selection),
            _ => Self::EndAfterLinger(selection),
        };
    }

    /// Puts a linger before an ending that was to come at once.
    pub fn postpone(&mut self) {
        if let Self::EndNow(selection) = *self {
            *self = Self::EndAfterLinger(selection);
        }
    }

    pub fn is_urgent(self) -> bool {
        matches!(self, Self::EndNow(_))
    }

    pub fn is_done_for(self, selection: Selection) -> bool {
        self == Self::Done(Selection::Scope) || self == Self::Done(selection)
    }

    fn widened(self, selection: Selection) -> Selection {
        match self {
            Self::EndAfterLinger(Selection::Scope) | Self::EndNow(Selection::Scope) => {
                Selection::Scope
            }
            _ => selection,
        }
    }
}
