//! Values and decisions. Nothing here makes a system call, so all of it is tested by tables.

pub mod arguments;
pub mod facts;
pub mod foreign;
pub mod kinship;
pub mod lifecycle;
pub mod marker;
pub mod memory;
pub mod message;
pub mod number;
pub mod origin;
pub mod outcome;
pub mod pid;
pub mod record;
pub mod size;
pub mod supervisor;
pub mod verdict;
