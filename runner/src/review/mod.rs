//! Reads the subagent's changes for harm that a passing check hides.

mod check_files;
mod damage;
mod tests_in;
mod weakening;

use changes::{Record, Series, StepNumber, shown};
use protocol::OrLog;
use task::{Evidence, State};

use self::weakening::Weakening;
use crate::evidence::sentence;

pub fn add_findings(record: &Record, state: &State, evidence: &mut Evidence) {
    let (mut with_placeholders, mut with_lost_encoding) = (Vec::new(), Vec::new());
    let mut weakening = Weakening::new(&state.check_command);
    let read = Series::after(record, StepNumber(0)).for_each_rewrite(|file| {
        with_placeholders.extend(damage::gains_placeholders(file).then(|| shown(file.path)));
        with_lost_encoding.extend(damage::destroys_encoding(file).then(|| shown(file.path)));
        weakening.take(file);
    });
    read.or_log("read the changes for harm");
    evidence.damage.extend(sentence((
        with_placeholders,
        "A placeholder such as [hidden:…] was written in place of a secret",
    )));
    evidence.damage.extend(sentence((with_lost_encoding, "Text lost characters or now mixes encodings")));

    let mut findings = weakening.findings();
    if let Some(step) = state.step_before_repairs {
        let mut in_repairs = Weakening::new(&state.check_command);
        Series::after(record, StepNumber(step))
            .for_each_rewrite(|file| in_repairs.take(file))
            .or_log("read the repairs");
        let in_repairs = in_repairs.findings();
        evidence.repair_weakened_tests = !in_repairs.is_empty();
        findings.retain(|finding| !in_repairs.contains(finding));
        evidence.notes.extend(sentence((in_repairs, "A repair round weakened the tests")));
    }
    evidence.notes.extend(sentence((findings, "The tests were weakened")));
}
