//! Having each supervisor in a tree end its own processes.
//!
//! Only a keeper sends TERM to its own processes. It is asked once, when its turn comes, and then
//! works on whether or not the caller does. What is below it is still listed until then, so that we
//! can end it ourselves if the keeper leaves or is killed.

mod asking;
mod collecting;
mod meeting;
