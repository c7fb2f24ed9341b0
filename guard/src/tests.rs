//! Properties of planning, for any tree and scope.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use changes::{Kind, Tree};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::plan::Treatment;
use crate::survey::{Closed, Survey};
use crate::*;

const NAMES: &[&str] = &[
    "a",
    "tmp",
    "src",
    "[id]",
    "订单",
    "~",
    "we*rd",
    ".git",
    ".env",
    ".codex",
    "node_modules",
    "target",
    "Cargo.toml",
    "Cargo.lock",
    "x.tsbuildinfo",
];

fn any_path() -> impl Strategy<Value = PathBuf> {
    prop::collection::vec(prop::sample::select(NAMES), 1..5).prop_map(|names| names.into_iter().collect())
}

/// What a scan of these paths would find, with `extra` plain files in the root.
fn survey_of(paths: Vec<(PathBuf, Kind, u64)>, extra: usize, scope: &Scope) -> Survey {
    let mut listing: BTreeMap<PathBuf, (Kind, u64)> = BTreeMap::new();
    let mut closed = BTreeMap::new();
    let extra = (0..extra).map(|n| (PathBuf::from(format!("f{n}")), Kind::File, n as u64));
    for (path, leaf, size) in paths.into_iter().chain(extra) {
        let mut parts: Vec<&Path> = path.ancestors().filter(|part| *part != Path::new("")).collect();
        while let Some(part) = parts.pop() {
            let mut kind = if parts.is_empty() { leaf } else { Kind::Dir };
            let why = match part.file_name().unwrap().to_str().unwrap() {
                "node_modules" if names::literal(part).is_some() => Some(Closed::Dependencies),
                "target" if !scope.leads_through(part) => Some(Closed::Cache),
                _ => None,
            };
            if kind == Kind::Dir && !listing.contains_key(part) && (why.is_some() || names::is_git(part)) {
                closed.extend(why.map(|why| (part.to_owned(), why)));
                kind = Kind::ClosedDir;
            }
            if listing.entry(part.to_owned()).or_insert((kind, size)).0 != Kind::Dir {
                break;
            }
        }
    }
    let credentials = listing
        .iter()
        .filter(|(path, (kind, _))| *kind == Kind::File && credentials::has_credential_name(path));
    let credentials = credentials.map(|(path, _)| path.clone()).collect();
    let tree = Tree::from_listing(listing.into_iter().map(|(path, (kind, size))| (path, kind, size)));
    let output_dirs = tree
        .children(Path::new(""))
        .filter(|dir| dir.kind == Kind::Dir && dir.path == "tmp" && !scope.leads_through(dir.path));
    let output_dirs = output_dirs.map(|dir| dir.path.to_owned()).collect();
    Survey {
        tree,
        closed,
        output_dirs,
        build_dirs: BTreeSet::new(),
        compiler_output: BTreeSet::new(),
        cached_repositories: BTreeSet::new(),
        credentials,
        tracked_credentials: BTreeSet::new(),
        outside_credentials: BTreeMap::new(),
    }
}

/// What the sandbox grants: the nearest entry decides.
fn access(entries: &Entries, path: &Path) -> Access {
    let name = path.file_name().unwrap().to_str().unwrap();
    if entries.keys().any(|glob| glob.strip_prefix("**/") == Some(name))
        && credentials::has_credential_name(path)
    {
        return Access::Deny;
    }
    path.ancestors().find_map(|part| entries.get(part.to_str().unwrap()).copied()).unwrap_or(entries["."])
}

fn entries_for(platform: Platform, plan: &Plan, survey: &Survey) -> Entries {
    let kind_now = |path: &Path| survey.tree.get(path).map(|entry| entry.kind);
    let conditions = profile::Conditions {
        platform,
        occupant: Occupant::Subagent,
        readable: &|_| false,
        kind_now: &kind_now,
    };
    profile::entries(plan, conditions).unwrap()
}

#[test]
fn macos_gets_exact_denies_and_neither_pins_nor_entries_for_placeholders() {
    let files = "app/[id]/.env app/a.js app/deep/.env docs/a.md docs/q\"/target/a docs/target/a .agents/a.md";
    let files = files.split(' ').map(|path| (PathBuf::from(path), Kind::File, 1)).collect();
    let scope = Scope::parse(&["app", ".agents"]).unwrap();
    let survey = survey_of(files, 0, &scope);
    let plan = Plan::new(&survey, &scope, Locks::Hold, false).unwrap();
    let shown = |platform| -> Vec<String> {
        entries_for(platform, &plan, &survey)
            .iter()
            .map(|(path, access)| format!("{access:?} {path}"))
            .collect()
    };
    assert_eq!(
        shown(Platform::MacOs),
        [
            "Write .",
            "Write .agents",
            "Deny app/[[]id]/.env",
            "Deny app/deep/.env",
            "Read docs",
            "Write docs/target"
        ]
    );
    for entry in ["Deny **/.env", "Write app/deep", "Write app/.git"] {
        assert!(shown(Platform::Linux).contains(&entry.into()), "{entry}");
    }
    assert_eq!(names::seatbelt_globs(Path::new("~/a\"{b}*"), true), ["[~]/a?[{]b}[*]/**", "[~]/a?[{]b}[*]"]);
    assert!(profile::check_for_seatbelt(Path::new("/my \"app\""), &Entries::new()).is_err());
}

#[test]
fn a_read_only_task_leaves_nothing_writable_and_saves_nothing() {
    let files = ["src/a", "src/.env", "target/a"].map(|path| (PathBuf::from(path), Kind::File, 1));
    let survey = survey_of(files.into(), 0, &Scope::EMPTY);
    let plan = Plan::new(&survey, &Scope::EMPTY, Locks::Hold, true).unwrap();
    assert_eq!(
        entries_for(Platform::Linux, &plan, &survey),
        Entries::from([(".".into(), Access::Read), ("src/.env".into(), Access::Deny)])
    );
    assert!(!survey.tree.entries().any(plan.saves(&survey.tree)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_file_is_locked_saved_or_build_output(
        paths in prop::collection::vec((any_path(), prop::sample::select(&[Kind::File, Kind::File, Kind::Dir, Kind::Symlink][..]), prop::sample::select(&[0_u64, 9, 2 << 20][..])), 0..25),
        extra in prop::sample::select(&[0_usize, 0, 150][..]),
        allowed in prop::collection::vec(any_path(), 1..6),
        locks in prop::sample::select(&[Locks::Hold, Locks::Hold, Locks::Fail][..]),
    ) {
        let mut allowed: Vec<&str> = allowed.iter().map(|path| path.to_str().unwrap()).filter(|path| Scope::parse(&[path]).is_ok()).collect();
        allowed.push("src/a");
        let scope = Scope::parse(&allowed).unwrap();
        let survey = survey_of(paths, extra, &scope);
        let kind = |path: &Path| survey.tree.get(path).map(|entry| entry.kind);
        let plan = match Plan::new(&survey, &scope, locks, false) {
            Ok(plan) => plan,
            Err(refusal) => {
                let unlockable = |entry: &changes::Entry<'_>| entry.kind == Kind::Symlink || names::literal(entry.path).is_none();
                prop_assert!(survey.tree.entries().any(|entry| names::is_git(entry.path) && unlockable(&entry)), "{refusal}");
                return Ok(());
            }
        };
        prop_assume!(kind(Path::new(".codex")) != Some(Kind::Symlink) && kind(Path::new(".git")) != Some(Kind::Symlink));
        let entries = entries_for(Platform::Linux, &plan, &survey);
        let saves = plan.saves(&survey.tree);

        for entry in survey.tree.entries().filter(|entry| entry.kind != Kind::Dir) {
            let (access, saved) = (access(&entries, entry.path), saves(entry));
            let as_promised = match plan.treatment(entry.path) {
                Treatment::Credential => access == Access::Deny && !saved,
                Treatment::Git => access == Access::Read && !saved,
                Treatment::Dependencies => access == Access::Read,
                Treatment::Cache => !scope.leads_through(entry.path),
                Treatment::Output => entry.kind == Kind::Symlink || (saved && access == Access::Write),
                Treatment::Writable | Treatment::Unlockable => saved && (access == Access::Write || entry.kind == Kind::Symlink),
                Treatment::Locked => access == Access::Read && !scope.contains(entry.path) && (!saved || entry.size <= 1 << 20),
            };
            prop_assert!(as_promised, "{:?} is {:?}: {access:?}, saved {saved}", entry.path, plan.treatment(entry.path));
        }
        for (text, granted) in entries.iter().filter(|(text, granted)| **granted != Access::Write && !text.starts_with("**/")) {
            let path = Path::new(text);
            prop_assert!(names::literal(path).is_some() && kind(path).is_some_and(|kind| kind != Kind::Symlink), "{text} {granted:?}");
            for dir in path.ancestors().skip(1).filter(|dir| *dir != Path::new("") && access(&entries, dir) == Access::Write) {
                prop_assert!(entries.contains_key(dir.to_str().unwrap()), "{dir:?} could be renamed with {text} in it");
            }
        }
        prop_assert!(plan.locks.len() <= 125);
    }
}
