//! A scripted Responses server for tests, the benchmark and the self-check.
//!
//! A [`Model`] listens on loopback and answers each request with the next [`Step`]. It refuses what
//! DeepSeek refuses, so a conversation that would break there breaks here.

mod events;
mod gate;
mod model;
mod reply;
mod request;
mod rules;
mod server;
mod step;

pub use gate::Gate;
pub use model::Model;
pub use request::Request;
pub use step::Step;
