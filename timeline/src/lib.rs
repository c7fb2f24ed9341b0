//! Who wrote what. The subagent can write only while one of its tool calls runs, so a task's time is cut
//! into windows, with a checkpoint between each two. A change is attributed by the window that it fell in.

mod attribution;
mod checkpoint;
mod left_running;
mod moves;
mod naming;
mod past;
mod script;
mod terms;
mod timeline;
mod window;

pub use left_running::LeftRunning;
pub use naming::{in_patch, resolve};
pub use terms::{Closed, Finished, Occasion, Places, Recovery, Start};
pub use timeline::Timeline;
pub use window::Call;
