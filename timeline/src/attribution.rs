//! Whose a change is, going by the window that it fell in and by the evidence. Nothing here touches the disk.

use std::path::Path;

use changes::{Attribution, Doubt, Shape, Sharing};
use guard::Place;

use crate::window::WindowKind;

/// What is known of one changed path.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub place: Place,
    /// A patch of this window names it, or it is a directory that the patch had to make.
    pub is_patched: bool,
    /// A command's text has its name, or that of a directory above it which came or went.
    pub is_named: bool,
    /// A command redirects or copies to it.
    pub is_plainly_written: bool,
    pub is_moved_from_unsaved: bool,
    /// Someone has removed the locked path that it lies in.
    pub is_where_a_lock_was: bool,
    /// The subagent has changed it before.
    pub was_own: bool,
    pub is_ignored: bool,
    /// `HEAD` of its repository moved during the window.
    pub head_moved: bool,
    /// It is new and was not saved, so removing it could not be undone.
    pub is_new_and_unsaved: bool,
    /// It is a credential that may hold more than the subagent wrote, so it was not saved.
    pub is_credential_of_others: bool,
    /// Its content was written during the window, and not merely moved there.
    pub is_freshly_written: bool,
}

pub fn attribute(window: WindowKind, facts: Facts) -> Attribution {
    match (window, facts.place) {
        (WindowKind::Idle | WindowKind::Patch, Place::Locked) if !facts.is_patched => Attribution::Others,
        (_, Place::Locked) => Attribution::Locked,
        (_, Place::Cache) => Attribution::Unreported,
        (WindowKind::Patch, _) if facts.is_patched => Attribution::Patched,
        (_, Place::ViewerLitter) if !facts.is_patched => Attribution::Byproduct,
        (WindowKind::Idle | WindowKind::Patch, _) => Attribution::Others,
        // The step that asked for the check may be writing too.
        (WindowKind::Check, _) if facts.is_patched || facts.is_plainly_written => during_command(facts),
        (WindowKind::Check, place) if !facts.was_own && place != Place::Lockfile => Attribution::Check,
        (WindowKind::Check, _) if facts.head_moved => Attribution::Uncertain(Doubt::HeadMoved),
        (WindowKind::Check, _) => Attribution::CheckOnWork,
        (WindowKind::Command, _) => during_command(facts),
    }
}

/// The person may be writing too, so the first piece of evidence that fits decides.
fn during_command(facts: Facts) -> Attribution {
    let Facts { place, is_named, is_ignored, .. } = facts;
    let by_name = if facts.is_plainly_written { Attribution::Patched } else { Attribution::Named };
    let by_evidence = if facts.is_patched {
        Attribution::Patched
    } else if facts.was_own {
        by_name
    } else if place == Place::Output {
        Attribution::Output
    } else if place == Place::ToolFile {
        Attribution::Byproduct
    } else if is_named {
        by_name
    } else if is_ignored {
        Attribution::Ignored
    } else if matches!(place, Place::Scope | Place::Lockfile) {
        Attribution::InScope
    } else if place == Place::Litter {
        Attribution::Byproduct
    } else {
        Attribution::OutOfScope
    };

    let is_proven = is_named && facts.is_freshly_written;
    match by_evidence {
        // Git moves neither ignored files nor output.
        aside if !aside.is_in_diff() => aside,
        _ if facts.head_moved => Attribution::Uncertain(Doubt::HeadMoved),
        _ if facts.is_moved_from_unsaved => Attribution::Uncertain(Doubt::Moved),
        _ if facts.is_where_a_lock_was && !facts.is_patched && !facts.is_plainly_written => {
            Attribution::Uncertain(Doubt::CameBack)
        }
        own if own.is_own()
            && (facts.is_credential_of_others || (facts.is_new_and_unsaved && !is_proven)) =>
        {
            Attribution::Uncertain(Doubt::Unsaved)
        }
        found => found,
    }
}

/// For a change in a locked or an output directory, which may be found some time after it was made. `window` is
/// the one that it fell in.
pub fn attribute_quiet(window: WindowKind, place: Place) -> Attribution {
    match (place, window) {
        (Place::Locked, WindowKind::Command | WindowKind::Check) => Attribution::Locked,
        (Place::Cache, _) => Attribution::Unreported,
        (Place::ViewerLitter, _) => Attribution::Byproduct,
        (_, WindowKind::Idle | WindowKind::Patch) => Attribution::Others,
        (_, WindowKind::Check) => Attribution::Check,
        (Place::Output, WindowKind::Command) => Attribution::Output,
        (_, WindowKind::Command) => Attribution::Byproduct,
    }
}

/// Reconsiders an edit, once it is known that others or the check wrote the same file.
pub fn reconsider(
    attribution: Attribution,
    sharing: Sharing,
    path: &Path,
    is_ignored: impl FnOnce() -> bool,
) -> Attribution {
    use Attribution::{Ignored, InScope, Named, OutOfScope, Patched, Uncertain};
    use Shape::{Appended, Binary, Database};
    match (attribution, sharing) {
        (InScope | OutOfScope, Sharing::WithOthers(Database))
        | (Ignored, Sharing::WithOthers(Database | Binary)) => Uncertain(Doubt::Background),
        (Patched | Named, Sharing::WithOthers(Database))
        | (Named | InScope | OutOfScope, Sharing::WithOthers(Binary)) => Uncertain(Doubt::Shared),
        // A server's log grows by itself while a command merely reads it.
        (Named, Sharing::WithOthers(Appended)) if is_ignored() => Uncertain(Doubt::Background),
        // A report that the check writes is written by the subagent's own run of the tests too.
        (OutOfScope, Sharing::WithCheck) if is_named_as_a_report(path) => Attribution::Byproduct,
        _ => attribution,
    }
}

/// The check may also merely have formatted the file, so source never counts as a report.
fn is_named_as_a_report(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    let has_ending = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let has_word =
        ["report", "result", "coverage", "junit", "test", "output"].iter().any(|word| name.contains(word));
    has_ending(&[".log", ".out", ".lcov", ".info", ".tap", ".prof"])
        || (has_word && has_ending(&[".xml", ".json", ".html", ".txt", ".csv"]))
}

#[cfg(test)]
mod tests {
    use Attribution::*;

    use super::*;

    fn at(place: Place) -> Facts {
        Facts {
            place,
            is_patched: false,
            is_named: false,
            is_plainly_written: false,
            is_moved_from_unsaved: false,
            is_where_a_lock_was: false,
            was_own: false,
            is_ignored: false,
            head_moved: false,
            is_new_and_unsaved: false,
            is_credential_of_others: false,
            is_freshly_written: true,
        }
    }

    fn named(place: Place) -> Facts {
        Facts { is_named: true, ..at(place) }
    }

    #[test]
    fn outside_commands_the_window_decides() {
        let own = Facts { was_own: true, ..at(Place::Scope) };
        for (window, facts, expected) in [
            (WindowKind::Idle, own, Others),
            (WindowKind::Patch, own, Others),
            (WindowKind::Patch, Facts { is_patched: true, is_ignored: true, ..at(Place::Output) }, Patched),
            (WindowKind::Patch, Facts { is_patched: true, ..at(Place::Locked) }, Locked),
            (WindowKind::Check, at(Place::Scope), Check),
            (WindowKind::Check, at(Place::Outside), Check),
            (WindowKind::Check, at(Place::Locked), Locked),
            (WindowKind::Check, at(Place::Lockfile), CheckOnWork),
            (WindowKind::Check, own, CheckOnWork),
            (WindowKind::Check, Facts { head_moved: true, ..own }, Uncertain(Doubt::HeadMoved)),
        ] {
            assert_eq!(attribute(window, facts), expected, "{window:?} {facts:?}");
        }
    }

    #[test]
    fn during_a_command_the_first_evidence_that_fits_decides() {
        let unsaved = |facts| Facts { is_new_and_unsaved: true, ..facts };
        for (facts, expected) in [
            (Facts { head_moved: true, ..named(Place::Locked) }, Locked),
            (Facts { head_moved: true, ..named(Place::Scope) }, Uncertain(Doubt::HeadMoved)),
            (named(Place::Output), Output),
            (named(Place::ToolFile), Byproduct),
            (Facts { is_ignored: true, ..named(Place::Outside) }, Named),
            (Facts { is_ignored: true, ..at(Place::Scope) }, Ignored),
            (Facts { is_ignored: true, was_own: true, ..at(Place::Outside) }, Named),
            (at(Place::Scope), InScope),
            (at(Place::Litter), Byproduct),
            (at(Place::Outside), OutOfScope),
            (unsaved(named(Place::Scope)), Named),
            (unsaved(at(Place::Scope)), Uncertain(Doubt::Unsaved)),
            (unsaved(Facts { is_freshly_written: false, ..named(Place::Scope) }), Uncertain(Doubt::Unsaved)),
        ] {
            assert_eq!(attribute(WindowKind::Command, facts), expected, "{facts:?}");
        }
    }

    #[test]
    fn beside_a_command_that_is_left_running_it_counts_whether_that_was_busy() {
        let second = |n| std::time::UNIX_EPOCH + std::time::Duration::from_secs(n);
        let mut commands = crate::LeftRunning::default();
        assert_eq!(commands.attribute(at(Place::Scope), None, false), Others);
        commands.note_busy(second(2)..second(4));
        commands.last_seen_alive = Some(second(6));
        for (changed_at, is_target, has_ended, expected) in [
            (Some(1), true, true, Others),
            (Some(5), false, false, Others),
            (Some(3), false, false, Uncertain(Doubt::LeftRunning)),
            (Some(7), false, false, Uncertain(Doubt::LeftRunning)),
            (None, false, false, Uncertain(Doubt::LeftRunning)),
            (Some(3), true, false, InScope),
            (Some(3), false, true, InScope),
        ] {
            commands.has_ended = has_ended;
            assert_eq!(commands.attribute(at(Place::Scope), changed_at.map(second), is_target), expected);
        }
    }

    #[test]
    fn after_a_crash_no_change_beside_a_command_that_was_left_running_is_certain() {
        let window = crate::window::Window::new(WindowKind::Command, changes::StepNumber(1));
        let marker = window.leaving_running(&["echo a >> a; sleep 600".into()]).to_marker().unwrap();
        let commands = crate::window::Window::from_marker(&marker).unwrap().left_running.unwrap();
        let now = Some(std::time::SystemTime::now());
        assert_eq!(commands.attribute(at(Place::Scope), now, true), Uncertain(Doubt::LeftRunning));
    }

    #[test]
    fn a_binary_that_others_also_wrote_is_never_the_subagents_for_sure() {
        for attribution in [Named, InScope, OutOfScope, Ignored] {
            assert!(matches!(
                reconsider(attribution, Sharing::WithOthers(Shape::Binary), Path::new("a"), || false),
                Uncertain(_)
            ));
            assert_eq!(
                reconsider(attribution, Sharing::WithOthers(Shape::Appended), Path::new("a"), || false),
                attribution
            );
        }
        assert_eq!(
            reconsider(Named, Sharing::WithOthers(Shape::Appended), Path::new("a"), || true),
            Uncertain(Doubt::Background)
        );
    }
}
