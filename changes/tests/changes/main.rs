//! Tests of the public interface, on real directories.
#![allow(clippy::unwrap_used)]

mod compare;
mod diff;
mod fixture;
mod killed;
mod properties;
mod revert;
mod store;
