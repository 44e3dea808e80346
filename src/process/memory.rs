//! Measuring a tree's memory against a limit.
