//! Hands a task's conversation on to its follow-up, so that a chain stores it once.
//!
//! Codex only appends to a conversation's file. So the first follow-up takes the files, and the parent keeps a note of where
//! they went and how long they were. A second follow-up of that parent gets a copy of that much. All of it blocks.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use protocol::text::write_durably;
use protocol::{ConfigDir, TaskId, create_private_dir};
use serde::{Deserialize, Serialize};
use task::RunDir;

/// No chain is this long, so it only guards against notes that lead in a circle.
const MAX_HANDOVERS: usize = 100_000;

#[derive(Serialize, Deserialize)]
struct Handover {
    to: TaskId,
    lengths: BTreeMap<PathBuf, u64>,
}

pub fn inherit(config_dir: &ConfigDir, parent: &RunDir, run: &RunDir) -> io::Result<()> {
    create_private_dir(&run.codex_home())?;
    if parent.conversations().exists() {
        let mut handover = Handover { to: run.task_id(), lengths: BTreeMap::new() };
        measure(&parent.conversations(), Path::new(""), &mut handover.lengths)?;
        write_durably(&parent.handover(), &serde_json::to_vec(&handover)?)?;
        return fs::rename(parent.conversations(), run.conversations());
    }

    let Handover { to, lengths } = read_handover(parent)?;
    let mut holder = RunDir::new(config_dir, to);
    for _ in 0..MAX_HANDOVERS {
        if holder.conversations().exists() {
            break;
        }
        holder = RunDir::new(config_dir, read_handover(&holder)?.to);
    }
    for (file, length) in lengths {
        let copy = run.conversations().join(&file);
        create_private_dir(copy.parent().unwrap_or(&copy))?;
        // The gateway's own notes are rewritten, and the later ones do no harm.
        let length = if file.extension().is_some_and(|kind| kind == "jsonl") { length } else { u64::MAX };
        let mut copy = OpenOptions::new().write(true).create_new(true).mode(0o600).open(copy)?;
        io::copy(&mut File::open(holder.conversations().join(&file))?.take(length), &mut copy)?;
    }
    Ok(())
}

/// Whether Codex has put a message into the conversation, though no request may have carried it yet.
pub fn holds(run: &RunDir, message: &str) -> io::Result<bool> {
    let json = serde_json::json!(format!("\n\n{}\n\n", message.trim_end())).to_string();
    let mut files = BTreeMap::new();
    measure(&run.conversations(), Path::new(""), &mut files)?;
    for file in files.keys().filter(|file| file.extension().is_some_and(|kind| kind == "jsonl")) {
        for line in BufReader::new(File::open(run.conversations().join(file))?).lines() {
            if line?.contains(&json[1..json.len() - 1]) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn read_handover(run: &RunDir) -> io::Result<Handover> {
    Ok(serde_json::from_slice(&fs::read(run.handover())?)?)
}

fn measure(top: &Path, dir: &Path, lengths: &mut BTreeMap<PathBuf, u64>) -> io::Result<()> {
    for entry in fs::read_dir(top.join(dir))? {
        let entry = entry?;
        let (path, found) = (dir.join(entry.file_name()), entry.metadata()?);
        if found.is_dir() {
            measure(top, &path, lengths)?;
        } else {
            lengths.insert(path, found.len());
        }
    }
    Ok(())
}
