//! The scope guard: every project file is locked, saved beforehand, or output.

mod change_times;
mod credentials;
mod git;
mod guard;
mod limits;
mod names;
mod output;
mod outside;
mod placeholders;
mod plan;
mod platform;
mod profile;
mod scope;
mod secret_files;
mod settings_files;
mod sockets;
mod survey;
mod survey_age;
mod territory;
#[cfg(test)]
mod tests;
mod widening;

pub use change_times::{birth_time, lag_of};
pub use credentials::is_credential;
pub use git::HeadStamp;
pub use guard::{Guard, HiddenFiles, Move, Past, Place, Terms};
pub use limits::{MAX_ENTRIES, MAX_SAVED_BYTES, explain};
pub use names::{CODEX_PROTECTED, is_dependency_dir};
pub use outside::{IN_CACHE_DIRS, Reach, Surroundings, TOOLCHAIN_HOME_VARS, gradle_mirror_scripts};
pub use plan::{LAPSE_COVER_BYTES, Locks, Plan};
pub use platform::Platform;
pub use profile::{Access, Entries, Occupant, Profile};
pub use scope::{Scope, real_path, relative_path};
pub use secret_files::SecretFiles;
pub use survey::Leads;
pub use territory::Territory;
