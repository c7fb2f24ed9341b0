//! Scan, save, diff and revert a directory tree.
