//! Admits tasks, owns the database and supervises runners.
