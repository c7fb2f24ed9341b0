//! The command line's grammar.

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Hand coding tasks to a DeepSeek subagent, review them, and undo them
#[derive(Parser)]
#[command(name = "deepseek-subagent", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Delegate a task and watch it
    Run(Run),
    /// Have a read-only subagent answer a question about the project
    Ask(Ask),
    /// Steer a running task, or send feedback into an ended one's conversation
    Continue(Continue),
    /// Run a task's check again or, with a command and no id, try that in the sandbox; both are free
    Check {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        start: Start,
    },
    /// List the latest tasks
    List {
        /// Only the project at or above this directory
        #[arg(short = 'C', value_name = "DIR")]
        dir: Option<PathBuf>,
        /// How many
        #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show a task's verdict, or its state so far
    Show(Which),
    /// Follow a task until it ends
    Watch(Which),
    /// Print a task's diff
    Diff {
        #[command(flatten)]
        which: Which,
        /// Only this file or directory, relative to the project
        #[arg(long)]
        path: Option<PathBuf>,
        /// The net change of this task and those it continues
        #[arg(long)]
        chain: bool,
    },
    /// Print a task's transcript: its numbered steps
    Log {
        #[command(flatten)]
        which: Which,
        /// Go on until the task ends
        #[arg(short, long)]
        follow: bool,
        /// With the model's reasoning, the output of every command, and each step's cost
        #[arg(long)]
        full: bool,
    },
    /// Serve the review page on this machine, until Ctrl-C
    Ui {
        /// [default: any free one]
        #[arg(long, value_name = "N")]
        port: Option<u16>,
        /// Only print the address
        #[arg(long)]
        no_open: bool,
    },
    /// Print what the subagent was told
    Prompt(Which),
    /// Stop a task; its edits stay
    Cancel(Which),
    /// Undo a task's changes, keeping everyone else's
    Revert(Revert),
    /// Commit the changes of a task and of those it continues, and nothing else
    Commit {
        #[command(flatten)]
        which: Which,
        /// [default: the task's first line]
        #[arg(short, long)]
        message: Option<String>,
    },
    /// Show spending by day, project and model
    Usage {
        /// How many days back, today included
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
        days: u32,
    },
    /// Delete what has expired now
    Gc,
    /// Store the key, install the service, register with Codex and run the self-check
    Setup,
    /// Cancel running tasks and reverse `setup`
    Uninstall {
        /// Also delete the key, the settings, the history and all saved contents
        #[arg(long)]
        purge: bool,
    },
    /// Check the installation, and run one free task through the sandbox
    Doctor {
        /// Also ask DeepSeek for the key's validity and balance
        #[arg(long)]
        online: bool,
        /// Print what a bug report needs, with no key, project, task text or path of yours
        #[arg(long)]
        report: bool,
    },
    /// Manage the DeepSeek key
    #[command(subcommand)]
    Credentials(Credentials),
    /// Manage the launchd or systemd service
    Service {
        action: ServiceAction,
        /// Use launchd, whatever the platform
        #[arg(long, conflicts_with = "systemd")]
        launchd: bool,
        /// Use systemd, whatever the platform
        #[arg(long)]
        systemd: bool,
    },
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
    /// Run the daemon in the foreground
    Daemon {
        /// As the service does: take over from a daemon that a client started
        #[arg(long)]
        service: bool,
    },
    /// Exit once a daemon answers, starting one if need be
    #[command(hide = true)]
    Wake,
}

#[derive(Args)]
pub struct Which {
    /// A task's id, or its start or end [default: this directory's latest task]
    pub id: Option<String>,
    /// Look for the latest task as if run in this directory; for `revert ID`, where the project has moved to
    #[arg(short = 'C', value_name = "DIR")]
    pub dir: Option<PathBuf>,
}

impl Which {
    pub fn dir(&self) -> &Path {
        self.dir.as_deref().unwrap_or(Path::new("."))
    }
}

#[derive(Args)]
pub struct Run {
    /// What to do; - reads it from stdin
    pub task: Option<String>,
    /// Files and directories that it may change or create, relative to the project; . for all of it
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    pub allow: Vec<String>,
    /// The project
    #[arg(short = 'C', value_name = "DIR", default_value = ".")]
    pub dir: PathBuf,
    /// Background for the subagent
    #[arg(long, value_name = "TEXT")]
    pub context: Option<String>,
    /// When the task counts as done
    #[arg(long, value_name = "TEXT")]
    pub acceptance_criteria: Option<String>,
    #[command(flatten)]
    pub limits: Limits,
    /// 60 to 3600 [default: 1200]
    #[arg(long, value_name = "N")]
    pub timeout_seconds: Option<u64>,
    /// Tries to fix a failed check, 0 to 3 [default: 1]
    #[arg(long, value_name = "N")]
    pub repair_rounds: Option<u8>,
    #[command(flatten)]
    pub start: Start,
}

#[derive(Args)]
pub struct Ask {
    /// What you want to know; - reads it from stdin
    pub question: String,
    /// The project
    #[arg(short = 'C', value_name = "DIR", default_value = ".")]
    pub dir: PathBuf,
    /// Background for the subagent
    #[arg(long, value_name = "TEXT")]
    pub context: Option<String>,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub submit: Submit,
}

#[derive(Args)]
pub struct Continue {
    /// A task's id [default: this directory's latest task], then what to change; - reads that from stdin
    #[arg(num_args = 0..=2, value_name = "[ID] FEEDBACK")]
    pub words: Vec<String>,
    /// Look for the latest task as if run in this directory
    #[arg(short = 'C', value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// More paths that it may change
    #[arg(long, num_args = 1.., value_name = "PATH")]
    pub add: Option<Vec<String>>,
    /// A new scope [default: the task's]
    #[arg(long, num_args = 1.., value_name = "PATH")]
    pub allow: Option<Vec<String>>,
    #[command(flatten)]
    pub limits: Limits,
    /// 60 to 3600 [default: the task's]
    #[arg(long, value_name = "N")]
    pub timeout_seconds: Option<u64>,
    #[command(flatten)]
    pub start: Start,
}

#[derive(Args)]
pub struct Limits {
    /// [default: from config.toml, or deepseek-flash]
    #[arg(long)]
    pub model: Option<String>,
    /// How hard the model thinks [default: high; a follow-up keeps its task's]
    #[arg(long)]
    pub reasoning_effort: Option<Effort>,
    /// The most that the task may cost [default: from config.toml, or 5; a follow-up keeps its task's]
    #[arg(long, value_name = "USD")]
    pub max_cost_usd: Option<f64>,
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    pub submit: Submit,
    /// In a busy project, run beside the other tasks if it can, and otherwise after them
    #[arg(long)]
    pub queue: bool,
    /// The check to run afterwards, in the sandbox
    #[arg(last = true)]
    pub test_command: Option<Vec<String>>,
}

#[derive(Args)]
pub struct Submit {
    /// Print the task's id and return at once
    #[arg(long)]
    pub detach: bool,
    /// Makes the command safe to repeat: the same id gives the same task
    #[arg(long, value_name = "ID")]
    pub request_id: Option<String>,
}

#[derive(Args)]
pub struct Revert {
    #[command(flatten)]
    pub which: Which,
    /// Only these files and directories, relative to the project
    #[arg(long = "path", num_args = 1.., value_name = "PATH")]
    pub paths: Option<Vec<PathBuf>>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Put back what a revert removed
    #[arg(long)]
    pub reapply: bool,
    /// Every task of the chain, newest first
    #[arg(long)]
    pub chain: bool,
    /// Undo only the steps after this one, as `log` numbers them
    #[arg(long, value_name = "N", conflicts_with_all = ["chain", "reapply"])]
    pub to_step: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Effort {
    Low,
    High,
    Max,
}

impl From<Effort> for protocol::calls::Effort {
    fn from(effort: Effort) -> Self {
        match effort {
            Effort::Low => Self::Low,
            Effort::High => Self::High,
            Effort::Max => Self::Max,
        }
    }
}

#[derive(Subcommand)]
pub enum Credentials {
    /// Store a key, typed without echo or piped in
    Set {
        /// Caught here so that a key typed by mistake is not echoed in a usage error.
        #[arg(hide = true)]
        mistake: Vec<String>,
    },
    /// Say whether there is a key, and where it comes from
    Status,
    /// Print the key file's path
    Path,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ServiceAction {
    Install,
    Uninstall,
    Start,
    Stop,
    Status,
    /// Print the plist or unit
    Print,
}
