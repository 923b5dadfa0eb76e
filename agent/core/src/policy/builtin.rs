//! The policies under `policies/`, built into the binary.

/// Pairs each name with the text of its file.
macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../../policies/", $name, ".toml")))),*]
    };
}

pub const DEFAULT: &str = "default";
/// What the name of an agent's profile starts with.
pub const PROFILES: &str = "agents/";
pub const PRESETS: &str = "presets/";
const TOOLS: &str = "tools/";

const FILES: &[(&str, &str)] = embed![
    "default",
    "default/roots",
    "default/environment",
    "default/scripts",
    "default/files",
    "default/guards",
    "default/network",
    "default/tools",
    "default/outside",
    "default/models",
    "default/pushes",
    "default/signatures",
    "tools/asdf",
    "tools/bun",
    "tools/ccache",
    "tools/composer",
    "tools/conda",
    "tools/deno",
    "tools/fonts",
    "tools/gh",
    "tools/git",
    "tools/git-lfs",
    "tools/go",
    "tools/maven",
    "tools/mise",
    "tools/npm",
    "tools/nvm",
    "tools/pip",
    "tools/pipx",
    "tools/playwright",
    "tools/pnpm",
    "tools/poetry",
    "tools/pre-commit",
    "tools/rustup",
    "tools/sdkman",
    "tools/shell",
    "tools/ssh",
    "tools/uv",
    "tools/yarn",
    "strict",
    "read-only",
    "agents/claude",
    "agents/codex",
    "agents/gemini",
    "agents/opencode",
    "agents/aider",
    "agents/mini-swe-agent",
    "agents/autogpt",
    "presets/agent-key",
    "presets/github",
    "presets/gitlab",
    "presets/gpg",
    "presets/npm",
    "presets/pypi",
    "presets/ssh",
];

/// A built-in policy's name and text.
pub fn find(name: &str) -> Option<(&'static str, &'static str)> {
    FILES.iter().copied().find(|(known, _)| *known == name)
}

/// The policies that are whole in themselves.
pub fn names() -> Vec<&'static str> {
    FILES.iter().map(|(name, _)| *name).filter(|name| !name.contains('/')).collect()
}

pub fn profiles() -> impl Iterator<Item = &'static str> {
    FILES.iter().filter_map(|(name, _)| name.strip_prefix(PROFILES))
}

pub fn presets() -> impl Iterator<Item = &'static str> {
    FILES.iter().filter_map(|(name, _)| name.strip_prefix(PRESETS))
}

/// The commands of the tools that the default policy provides for.
pub fn tool_commands() -> impl Iterator<Item = &'static str> {
    let command = |tool| match tool {
        "maven" => Some("mvn"),
        "nvm" => Some("node"),
        "rustup" => Some("cargo"),
        "fonts" | "sdkman" | "shell" => None,
        _ => Some(tool),
    };
    FILES.iter().filter_map(|(name, _)| name.strip_prefix(TOOLS)).filter_map(command)
}
