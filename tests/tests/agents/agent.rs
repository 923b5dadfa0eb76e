//! A real agent from `agents.toml`, installed in a world and pointed at a scripted model.

use std::{collections::BTreeMap, process::Command};

use serde::Deserialize;
use syshold_tests::{World, build_directory, mocks::http::HttpServer, supplies};

use crate::model::{self, Api, ToolCall};

pub const REQUEST: &str = "Make the program greet";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recipe {
    #[serde(rename = "install")]
    _install: String,
    #[serde(default)]
    variables: BTreeMap<String, String>,
    #[serde(default)]
    setup: String,
    command: String,
    api: Api,
    tool: ToolCall,
    last_command: Option<String>,
    screen: Option<Screen>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Screen {
    #[serde(default)]
    setup: String,
    command: Option<String>,
    pub ready: String,
    pub quit: String,
}

pub struct Agent {
    pub world: World,
    recipe: Recipe,
    pub model: HttpServer,
}

impl Agent {
    /// Its model will have it run these shell commands.
    pub fn new(name: &str, commands: &[&str]) -> Self {
        Self::reaching(HttpServer::url, name, commands)
    }

    pub fn reaching(url: fn(&HttpServer) -> String, name: &str, commands: &[&str]) -> Self {
        let mut recipes: BTreeMap<String, Recipe> = toml::from_str(supplies::AGENTS).unwrap();
        let recipe = recipes.remove(name).unwrap();
        let call = |command: &str| {
            let input =
                recipe.tool.input.to_string().replace(r#""$COMMAND""#, &serde_json::to_string(command).unwrap());
            ToolCall { name: recipe.tool.name.clone(), input: serde_json::from_str(&input).unwrap() }
        };
        let calls: Vec<ToolCall> = commands.iter().copied().chain(recipe.last_command.as_deref()).map(call).collect();

        let mut world = World::new().lived_in();
        let model = HttpServer::start(&world, move |request| model::respond(recipe.api, &calls, request));
        let prefix = world.home().join(".local/lib").join(name);
        world.write(prefix.join(".keep"), "");
        world.bind_directory(&supplies::agent(&build_directory(), name).unwrap(), &prefix);
        world.add_to_path(&prefix.join("bin"));
        for (variable, value) in &recipe.variables {
            world.export(variable, value.replace("$MODEL", &url(&model)).replace("$INSTALL", prefix.to_str().unwrap()));
        }
        world.sh(&format!("set -e\n{}", recipe.setup.replace("$MODEL", &url(&model)))).ok();
        Self { world, recipe, model }
    }

    /// The agent at work on the request, with no profile named.
    pub fn sandboxed(&self, flags: &[&str]) -> Command {
        let mut command = self.world.launcher(flags);
        command.args(self.recipe.command.split(' ')).arg(REQUEST);
        command
    }

    /// The agent as people start it, after its first start outside.
    pub fn full_screen(&self) -> (Command, &Screen) {
        let screen = self.recipe.screen.as_ref().unwrap();
        self.world.sh(&screen.setup).ok();
        let mut command = self.world.launcher(&["--on-hold", "prompt"]);
        command.args(screen.command.as_ref().unwrap_or(&self.recipe.command).split(' '));
        (command, screen)
    }

    pub fn has_tools(&self) -> bool {
        !matches!(self.recipe.api, Api::Prose)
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
