//! A real agent from `agents.toml`, installed in a world and pointed at a scripted model.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    process::Command,
    sync::{Mutex, PoisonError},
};

use serde::Deserialize;
use syshold_tests::{World, build_directory, mocks::http::HttpServer};

use crate::model::{self, Api, ToolCall};

pub const REQUEST: &str = "Make the program greet";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recipe {
    install: String,
    #[serde(default)]
    variables: BTreeMap<String, String>,
    #[serde(default)]
    setup: String,
    command: String,
    api: Api,
    tool: ToolCall,
    last_command: Option<String>,
}

pub struct Agent {
    pub world: World,
    recipe: Recipe,
    model: HttpServer,
}

impl Agent {
    /// Its model will have it run these shell commands.
    pub fn new(name: &str, commands: &[&str]) -> Self {
        let mut recipes: BTreeMap<String, Recipe> = toml::from_str(include_str!("agents.toml")).unwrap();
        let recipe = recipes.remove(name).unwrap();
        let call = |command: &str| {
            let input =
                recipe.tool.input.to_string().replace(r#""$COMMAND""#, &serde_json::to_string(command).unwrap());
            ToolCall { name: recipe.tool.name.clone(), input: serde_json::from_str(&input).unwrap() }
        };
        let calls: Vec<ToolCall> = commands.iter().copied().chain(recipe.last_command.as_deref()).map(call).collect();

        let mut world = World::new();
        let model = HttpServer::start(&world, move |request| model::respond(recipe.api, &calls, request));
        let prefix = world.home().join(".local/lib").join(name);
        world.write(prefix.join(".keep"), "");
        world.bind_directory(&install(name, &recipe.install), &prefix);
        world.add_to_path(&prefix.join("bin"));
        for (variable, value) in &recipe.variables {
            world.export(variable, value.replace("$MODEL", &model.url()).replace("$INSTALL", prefix.to_str().unwrap()));
        }
        world.sh(&format!("set -e\n{}", recipe.setup.replace("$MODEL", &model.url()))).ok();
        Self { world, recipe, model }
    }

    /// The agent at work on the request, with no profile named.
    pub fn sandboxed(&self, flags: &[&str]) -> Command {
        let mut command = self.world.launcher(flags);
        command.args(self.recipe.command.split(' ')).arg(REQUEST);
        command
    }

    pub fn unconfined(&self) -> Command {
        self.world.shell(&format!("{} '{REQUEST}'", self.recipe.command))
    }

    pub fn has_hooks(&self) -> bool {
        self.recipe.setup.contains("syshold hook")
    }

    pub fn has_told_model(&self, text: &str) -> bool {
        self.model.requests().iter().any(|request| request.body.to_string().contains(text))
    }
}

/// Returns the agent's directory. It holds the script that filled it, so a changed or interrupted one runs again.
fn install(name: &str, script: &str) -> PathBuf {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _turn = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    let directory = build_directory().join("agents").join(name);
    let stamp = directory.join("install.sh");
    if !fs::read_to_string(&stamp).is_ok_and(|earlier| earlier == script) {
        let _ = fs::remove_dir_all(&directory);
        fs::create_dir_all(&directory).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-exc", &format!("umask 022; {script}")]).current_dir(&directory);
        assert!(shell.status().unwrap().success(), "cannot install {name}");
        fs::write(stamp, script).unwrap();
    }
    directory
}
