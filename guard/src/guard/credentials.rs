//! Which of the project's files are credentials, as others add and remove them during a task.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use changes::Kind;
use protocol::Result;

use super::{Guard, Stored};
use crate::credentials::is_dotenv_example;
use crate::outside::Reach;
use crate::scope::is_within_any;
use crate::survey::{Survey, kind_at};
use crate::survey_age::SurveyAge;

impl Guard {
    /// The credentials that the subagent cannot read.
    pub fn unreadable_credentials(&self, reach: &Reach) -> impl Iterator<Item = &PathBuf> {
        self.hidden_credentials().filter(|path| !reach.around.opens(&self.root().join(path), self.root()))
    }

    /// The same, with those that the user's settings open.
    pub fn hidden_credentials(&self) -> impl Iterator<Item = &PathBuf> {
        let plan = &self.stored.plan;
        plan.credentials
            .union(&plan.late_credentials)
            .filter(|path| !plan.tracked_credentials.contains(*path))
    }

    /// The credentials that have appeared since the start.
    pub fn late_credentials(&self) -> impl Iterator<Item = &PathBuf> {
        self.stored.plan.late_credentials.difference(&self.stored.plan.credentials)
    }

    /// Hides the credentials that have appeared since the start, but for those that the subagent wrote itself.
    pub fn find_new_credentials(&mut self, authored: &BTreeSet<PathBuf>) -> Result<()> {
        let Stored { root, plan, hidden, .. } = &self.stored;
        let is_known = |path: &Path| {
            plan.is_credential(path) || plan.late_credentials.contains(path) || authored.contains(path)
        };
        let has_new_hidden_path = hidden.iter().any(|path| !is_known(path) && root.join(path).exists());
        if !has_new_hidden_path
            && self.survey_age.as_ref().is_some_and(|age| !age.is_outdated(root, is_known))
        {
            return Ok(());
        }
        let began = SystemTime::now();
        let survey = Survey::take(&self.classifier(), authored, hidden, &|_| false)?;
        self.survey_age = Some(SurveyAge::of(root, &survey.tree, began));
        self.stored.plan.late_credentials.extend(survey.credentials);
        self.stored.plan.tracked_credentials.extend(survey.tracked_credentials);
        Ok(())
    }

    /// Hides a credential that someone else has added since the start, or what it links to.
    pub fn hide_new_credential(&mut self, path: &Path) {
        let Stored { root, plan, .. } = &mut self.stored;
        let Ok(found) = root.join(path).canonicalize() else { return };
        let Ok(path) = found.strip_prefix(&root) else { return };
        if found.is_file() && !is_dotenv_example(path) && !plan.is_credential(path) {
            if self.git.tracks(path) {
                plan.tracked_credentials.insert(path.to_owned());
            }
            plan.late_credentials.insert(path.to_owned());
        }
    }

    /// Says that the subagent has made a file of its own where a credential had been removed.
    pub fn forget_credential(&mut self, path: &Path) {
        if !is_within_any(path, &self.stored.hidden) {
            self.stored.plan.late_credentials.remove(path);
            self.stored.lapses.credentials.remove(path);
        }
    }

    /// Hides what has appeared at a path that the settings hide, and the target of a credential that has become a symlink.
    pub fn hide_what_has_moved_in(&mut self) {
        let Stored { root, plan, hidden, .. } = &mut self.stored;
        let appeared =
            hidden.iter().filter(|path| !plan.credentials.contains(*path) && root.join(path).exists());
        plan.late_credentials.extend(appeared.cloned());
        let links =
            self.hidden_credentials().filter(|path| kind_at(self.root(), path) == Some(Kind::Symlink));
        for link in links.cloned().collect::<Vec<_>>() {
            self.hide_new_credential(&link);
        }
    }

    /// Whether it was a credential at the start, or would be taken for one now.
    pub fn is_credential(&self, path: &Path) -> bool {
        self.stored.plan.is_credential(path)
            || is_within_any(path, &self.stored.hidden)
            || self.is_returned_credential(path)
            || crate::credentials::is_credential(self.root(), path)
    }
}
