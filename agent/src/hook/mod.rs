//! What a coding agent's hooks tell the supervisor, and what they take back to the model.
//!
//! A hook runs inside the sandbox, where any process can imitate it. So what it reports is only a claim: it is logged
//! and shown to the judge as such, and there is no message that answers a hold or changes a rule.

mod channel;
mod memory;
mod payload;
mod settings;

use std::{env, ffi::OsString, path::PathBuf};

use serde::{Deserialize, Serialize};

pub use channel::{Server, VARIABLE, Visit, exchange};
pub use memory::forget;
pub use payload::Payload;
pub use settings::{install, is_installed, remove};

/// The agents that can run a command at each request and around each tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
}

/// When a hook is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Moment {
    /// The user has asked for something.
    Request,
    BeforeTool,
    AfterTool,
    /// The payload was malformed, or its event is unknown.
    Unreadable,
}

/// What a hook reports. The text is as the sandbox gave it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub moment: Moment,
    pub text: String,
}

impl Claim {
    /// The most bytes of text.
    const LIMIT: usize = 4096;

    fn new(moment: Moment, mut text: String) -> Self {
        const MARK: &str = " [cut]";
        if text.len() > Self::LIMIT {
            text.replace_range(text.floor_char_boundary(Self::LIMIT - MARK.len()).., MARK);
        }
        Self { moment, text }
    }
}

impl Agent {
    /// The agent's name for each moment.
    fn events(self) -> &'static [(&'static str, Moment)] {
        use Moment::{AfterTool, BeforeTool, Request};
        match self {
            Self::Claude => &[
                ("UserPromptSubmit", Request),
                ("PreToolUse", BeforeTool),
                ("PostToolUse", AfterTool),
                ("PostToolUseFailure", AfterTool),
            ],
            Self::Codex => &[("UserPromptSubmit", Request), ("PreToolUse", BeforeTool), ("PostToolUse", AfterTool)],
            Self::Gemini => &[("BeforeAgent", Request), ("BeforeTool", BeforeTool), ("AfterTool", AfterTool)],
        }
    }

    fn command(self) -> &'static str {
        match self {
            Self::Claude => "syshold hook claude",
            Self::Codex => "syshold hook codex",
            Self::Gemini => "syshold hook gemini",
        }
    }

    /// The file in which the user's own hooks are.
    pub fn settings(self, home: PathBuf) -> PathBuf {
        let variable = |name: &str| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        match self {
            Self::Claude => variable("CLAUDE_CONFIG_DIR").unwrap_or(home.join(".claude")).join("settings.json"),
            Self::Codex => variable("CODEX_HOME").unwrap_or(home.join(".codex")).join("hooks.json"),
            Self::Gemini => home.join(".gemini/settings.json"),
        }
    }
}

/// Whether these are the arguments of our hook, or of the shell that an agent runs it with. That is no step of the agent's.
pub fn is_hook(argv: &[OsString]) -> bool {
    let mut commands = <Agent as clap::ValueEnum>::value_variants().iter().map(|agent| agent.command());
    commands.any(|command| match argv {
        [_, option, script] if option == "-c" || option == "-lc" => script == command,
        words => words.iter().eq(command.split(' ')),
    })
}
