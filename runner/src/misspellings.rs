//! Notices an allowed path that does not exist and is spelled nearly like one that does.

use std::path::Path;

use guard::Scope;

/// A new file is often named like its neighbour, so less likeness is needed once the task has not created it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    BeforeWork,
    AfterWork,
}

/// This blocks.
pub fn notes(scope: &Scope, root: &Path, moment: Moment) -> Vec<String> {
    let note = |path: &Path| {
        let missing =
            path.ancestors().take_while(|part| root.join(part).symlink_metadata().is_err()).last()?;
        let (dir, name) = (missing.parent()?, missing.file_name()?.to_str()?);
        let neighbours =
            root.join(dir).read_dir().ok()?.flatten().filter_map(|it| it.file_name().into_string().ok());
        let mut alike =
            neighbours.filter(|other| is_misspelt(name, other, moment) && !scope.contains(&dir.join(other)));
        Some(format!(
            "allowed_paths: {missing:?} does not exist. Did you mean {:?}?",
            dir.join(alike.next()?)
        ))
    };
    scope.paths().filter_map(note).collect()
}

fn is_misspelt(name: &str, existing: &str, moment: Moment) -> bool {
    let (name, existing) = (name.to_lowercase(), existing.to_lowercase());
    let without_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    let is_numbered_anew = name != existing && without_digits(&name) == without_digits(&existing);
    let has_another_letter = strsim::hamming(&name, &existing) == Ok(1);
    existing.chars().count() >= 3
        && strsim::osa_distance(&name, &existing) <= 1
        && !is_numbered_anew
        && (moment == Moment::AfterWork || !has_another_letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_of_the_hand_counts_and_a_new_neighbour_does_not() {
        for (name, existing, before, after) in [
            ("scr", "src", true, true),
            ("test", "tests", true, true),
            ("readme.md", "README.md", true, true),
            ("test_b.py", "test_a.py", false, true),
            ("0002.sql", "0001.sql", false, false),
            ("lib", "src", false, false),
        ] {
            let found =
                [Moment::BeforeWork, Moment::AfterWork].map(|moment| is_misspelt(name, existing, moment));
            assert_eq!(found, [before, after], "{name}");
        }
    }
}
