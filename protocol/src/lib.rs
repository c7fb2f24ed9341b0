//! Wire types, the socket client and the layout of the config directory.
