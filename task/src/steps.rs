//! The numbered steps of a task, as a pure function of its journal.

use protocol::Step;

use crate::entry::{Entry, Line};

pub fn steps(lines: Vec<Line>) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for line in lines {
        match line.entry {
            Entry::Step { number, actions } => {
                steps.push(Step { step: number, actions, changed: Vec::new() })
            }
            Entry::Changed { step, paths, .. } => match steps.last_mut().filter(|last| last.step == step) {
                Some(last) => last.changed.extend(paths),
                None => steps.push(Step { step, actions: Vec::new(), changed: paths }),
            },
            // Format 1 recorded a whole task as one step.
            Entry::Finished { outcome, .. } => {
                let changed = outcome.changed_files.into_iter().map(|file| file.path).collect();
                steps = vec![Step { step: 1, actions: vec!["the whole task".into()], changed }];
            }
            _ => {}
        }
    }
    steps
}
