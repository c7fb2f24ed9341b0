//! A scripted Responses server for tests, the benchmark and the self-check.
