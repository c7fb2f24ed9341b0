//! The LaunchAgent and its systemd twin.
