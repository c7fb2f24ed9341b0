//! Reading a journal, once or as it grows. All of it blocks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use protocol::OrLog;

use crate::entry::Line;
use crate::run_dir::RunDir;
use crate::state::State;

/// Follows a journal as it grows.
#[derive(Clone)]
pub struct Reader {
    path: PathBuf,
    offset: u64,
}

impl Reader {
    pub fn new(run: &RunDir) -> Self {
        Self { path: run.journal(), offset: 0 }
    }

    /// The whole lines that have been added since the last call. A journal that does not exist has none.
    pub fn read_new(&mut self) -> Vec<Line> {
        let mut lines = Vec::new();
        match self.read_into(&mut lines) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            read => drop(read.or_log(format_args!("read {}", self.path.display()))),
        }
        lines
    }

    fn read_into(&mut self, lines: &mut Vec<Line>) -> io::Result<()> {
        let mut file = BufReader::new(File::open(&self.path)?);
        file.seek(SeekFrom::Start(self.offset))?;
        let mut text = Vec::new();
        while file.read_until(b'\n', &mut text)? > 0 && text.ends_with(b"\n") {
            self.offset += text.len() as u64;
            // A torn line is skipped, and so is an entry of a later release.
            lines.extend(serde_json::from_slice::<Line>(&text).ok());
            text.clear();
        }
        Ok(())
    }
}

pub fn read_state(run: &RunDir) -> State {
    let mut state = State::default();
    for line in Reader::new(run).read_new() {
        state.apply(line);
    }
    state
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use protocol::{ConfigDir, TaskId};

    use super::*;
    use crate::entry::Entry;

    #[test]
    fn unknown_and_torn_lines_are_skipped_and_a_half_written_one_waits() {
        let temp = tempfile::tempdir().unwrap();
        let run = RunDir::new(&ConfigDir::new(temp.path().to_owned()).unwrap(), TaskId::random());
        let mut reader = Reader::new(&run);
        assert!(reader.read_new().is_empty());

        std::fs::create_dir_all(run.path()).unwrap();
        let mut file = File::create(run.journal()).unwrap();
        let start = r#"{"at":"2027-01-02T00:00:00Z","entry":"#;
        write!(file, "{start}\"from_the_future\"}}\n{start}\n{start}\"heartbeat\"}}\n{start}").unwrap();
        assert!(matches!(reader.read_new()[..], [Line { entry: Entry::Heartbeat, .. }]));
        writeln!(file, "\"started\"}}").unwrap();
        assert!(matches!(reader.read_new()[..], [Line { entry: Entry::Started, .. }]));
    }
}
