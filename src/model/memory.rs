//! When to sample a tree's memory, and how to add it up.
