//! Which sandbox a profile is for. It is a parameter, so that tests on Linux can check what a Mac gets.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    /// Bubblewrap. Each entry is a mount, and only what is listed exists.
    Linux,
    /// Seatbelt. Each entry is a rule about a path, and every refusal is EPERM, even that of `stat`.
    MacOs,
}

impl Platform {
    pub const NATIVE: Self = if cfg!(target_os = "macos") { Self::MacOs } else { Self::Linux };
}
