//! Keeps secrets out of text. It knows values, learned from the files that hold them, and shapes, such as a
//! private key or a token with a published prefix. It stops accidents, not a model set on smuggling.

mod code;
mod conversation;
mod formats;
mod forms;
mod looks;
mod memory;
mod names;
mod pasting;
mod placeholder;
mod policy;
mod redactor;
mod shapes;
mod values;

pub use conversation::Conversation;
pub use formats::{Format, Setting};
pub use placeholder::{PlaceholderKey, count_placeholders};
pub use policy::{Secrecy, Secret, secrets_in, secrets_in_file};
pub use redactor::Redactor;
