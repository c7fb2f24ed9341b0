//! Carries one task: guard, subagent, gateway, check and capture.
