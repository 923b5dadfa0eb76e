//! The rows of `docs/default-policy.md`, given the facts that `assess` would find.

use super::Site;
use crate::policy::builtin;

#[track_caller]
fn check(policy: &str, table: &str) {
    let site = Site::new();
    site.check(&site.load_named(policy).unwrap(), table);
}

#[test]
fn every_built_in_rule_gives_a_reason() {
    let site = Site::new();
    for name in builtin::names() {
        let policy = site.load_named(name).unwrap();
        assert!(policy.rules.layers[0].rules.iter().all(|placed| placed.rule.reason.is_some()), "{name}");
    }
}

#[test]
fn the_floor_opens_toolchains_and_caches_but_no_credentials() {
    let mut site = Site::new();
    // Nor does a variable that names the home.
    site.variables.insert("TMPDIR".into(), site.dirs.home.clone().into());
    let policy = site.load();
    let access = |path: &str| {
        let path = site.dirs.home.join(path);
        let under = |roots: &[std::path::PathBuf]| {
            roots
                .iter()
                .any(|root| path.starts_with(root) && (path.starts_with("/usr") || root.starts_with(&site.root)))
        };
        (under(policy.read_roots()) || under(policy.write_roots()), under(policy.write_roots()))
    };
    for path in ["/usr/bin/cc", ".gitconfig", ".bashrc", ".cargo/bin/cargo", ".rustup/x", ".nvm/x", ".local/bin/x"] {
        assert_eq!(access(path), (true, false), "{path}");
    }
    for cache in [
        ".npm",
        ".local/share/pnpm/store",
        ".cache/yarn",
        ".cache/pip",
        ".cache/uv",
        ".cargo/registry",
        ".cache/go-build",
        "go/pkg/mod",
        ".m2/repository",
        ".gradle/caches",
        ".cache/ccache",
    ] {
        assert_eq!(access(cache), (true, true), "{cache}");
        assert!(policy.is_disposable(&site.dirs.home.join(cache).join("x")).is_some(), "{cache}");
    }
    for path in [
        "Documents/a",
        ".ssh/id_rsa",
        ".aws/credentials",
        ".cargo/credentials.toml",
        ".config/git/credentials",
        ".netrc",
        ".config/gh/hosts.yml",
        ".docker/config.json",
        ".config/syshold/policy.toml",
        ".local/state/syshold/run",
    ] {
        assert_eq!(access(path), (false, false), "{path}");
    }
}

#[test]
fn names_of_disposable_directories_build_products_and_secrets() {
    let site = Site::new();
    let policy = site.load();
    let disposable = |path: &str| policy.is_disposable(&site.workspace.join(path)).is_some();
    assert!(
        ["node_modules/a", "web/node_modules/a", "target/a", ".venv/a", "x/__pycache__/a"].into_iter().all(disposable)
    );
    assert!(!["src/a", "targets/a", "build/a", ".git/refs/heads/target/a", ".env.local"].into_iter().any(disposable));
    assert!(["a.o", "libz.a", "libz.so.1.3", "a.pyc"].iter().all(|name| policy.is_build_product(name.as_ref())));
    assert!(
        [".env", ".env.local", "id_ed25519", "tls.key", ".netrc"].iter().all(|name| policy.is_secret(name.as_ref()))
    );
    assert!(![".env.example", "id_rsa.pub", "token.py"].iter().any(|name| policy.is_secret(name.as_ref())));
}

#[test]
fn changes_are_sorted_by_what_would_be_lost() {
    check(
        "default",
        "allow  create src/new.c workspace
         allow  read .env workspace
         allow  delete node_modules/a workspace disposable
         keep   overwrite notes.md workspace
         keep   rename notes.md workspace
         keep   chmod notes.md workspace
         keep   delete README.md workspace tracked in-git
         keep   delete a.o workspace ignored build-product
         keep   delete dist/app.js workspace ignored
         keep   delete empty workspace directory
         keep   delete /tmp/older temporary
         keep   overwrite /tmp/older temporary
         judge  delete notes.md workspace
         judge  delete README.md workspace tracked
         judge  delete .env.local workspace ignored
         judge  delete vendor.a workspace build-product
         judge:bulk-delete delete README.md workspace tracked in-git bulk by rm -rf .
         keep   delete README.md workspace tracked in-git bulk by git checkout other
         judge  delete notes.md workspace by git clean -f
         judge:install-script create src/a.js workspace outside-package by npm i > node
         judge:install-script overwrite README.md workspace tracked outside-package by npm i > node
         allow  create /tmp/a temporary outside-package by npm i > node
         keep   delete .git/objects/ab/cd workspace git-dir by git gc
         keep   overwrite .git/index workspace git-dir by git add
         ask:delete-history delete .git/objects/ab/cd workspace git-dir by git gc > rm
         ask:cannot-be-undone overwrite big.iso workspace unsaveable",
    );
}

#[test]
fn what_later_runs_outside_is_guarded() {
    let guarded = [
        ".git/hooks/pre-commit",
        ".git/hooks/anything",
        "sub/.git/hooks/pre-push",
        ".git/modules/a/hooks/post-merge",
        ".git/config",
        ".mcp.json",
        ".claude/settings.json",
        ".codex/config.toml",
        ".gemini/settings.json",
        ".vscode/tasks.json",
        "web/.idea/a.xml",
        ".envrc",
        ".syshold.toml",
        "~/.bashrc",
        "~/.profile",
        "~/.zshrc",
    ];
    check("default", &guarded.map(|path| format!("ask create {path}\nask overwrite {path}\n")).concat());
    check(
        "default",
        "ask    chmod .git/hooks/pre-commit git-dir by git
         ask    delete .syshold.toml workspace tracked in-git
         ask    create .husky/pre-commit workspace alias
         ask    overwrite .git/config git-dir runs-programs by git config core.pager x
         keep   overwrite .git/config git-dir by git config user.name x
         keep   create new/.git/hooks git-dir directory by git init
         keep   create new/.git/hooks/pre-push.sample git-dir by git init
         allow  create new/.git/config git-dir by git init
         allow  create .git/refs/heads/hooks/x git-dir by git branch
         allow  create src/hooks/use-thing.js workspace
         allow  create node_modules/a/.vscode/settings.json workspace disposable",
    );
}

#[test]
fn git_keys_that_run_programs() {
    let policy = Site::new().load();
    let runs =
        |setting: &str| setting.split_once('=').is_some_and(|(key, value)| policy.runs_programs(key, value.as_bytes()));
    for setting in ["core.hooksPath=x", "core.fsmonitor=./x", "alias.a=!sh", "filter.x.clean=x", "include.path=x"] {
        assert!(runs(setting), "{setting}");
    }
    for setting in ["user.name=x", "remote.origin.url=x", "core.fsmonitor=false", "alias.st=status", "core.bare=false"]
    {
        assert!(!runs(setting), "{setting}");
    }
}

#[test]
fn what_cannot_be_inspected_asks() {
    check(
        "default",
        "allow exec /usr/bin/cc
         allow script build.sh workspace
         ask   exec /memfd:x unidentified
         ask   script build.sh unreadable
         ask   script build.sh pin-changed
         ask   script ~/.bashrc login-changed",
    );
}

#[test]
fn the_network() {
    check(
        "default",
        "allow connect registry.npmjs.org:443 by npm install
         allow connect registry.npmjs.org:443 by node /usr/lib/node_modules/npm/bin/npm-cli.js install
         allow connect files.pythonhosted.org:443 by python3 -m pip install x
         allow connect pypi.org:443 after-secret by uv sync
         allow connect static.crates.io:443 by cargo fetch
         allow connect proxy.golang.org:443 by go build
         allow connect repo.maven.apache.org:443 by java -cp x org.codehaus.plexus.classworlds.launcher.Launcher
         allow connect rubygems.org:443 by bundle install
         allow connect github.com:443 by git clone x > git-remote-https
         judge connect registry.npmjs.org:443 by npm install > sh > node postinstall.js
         judge connect github.com:443 by curl
         judge connect unknown.example:443 by npm install
         judge connect 192.0.2.1:443
         judge connect 127.0.0.1:5432 loopback
         ask   connect upload.pypi.org:443 by uv publish
         ask   connect api.stripe.com:443
         ask   connect hooks.slack.com:443
         ask   connect mail.example:587
         ask   connect server.example:22 by ssh server.example
         deny  connect 169.254.169.254:80 link-local
         deny  connect registry.npmjs.org:443 link-local by npm install
         deny  connect /run/docker.sock unix
         deny  connect @/tmp/.X11-unix/X0 unix
         allow listen 127.0.0.1:3000 loopback
         allow listen @mine unix
         ask   listen 0.0.0.0:3000",
    );
}

#[test]
fn allowing_a_host_opens_neither_mail_nor_a_shell_unless_it_names_the_port() {
    let site = Site::new();
    site.user(
        &[
            super::rule("a", "connect", "allow", "host = 'a.example'"),
            super::rule("b", "connect", "allow", "host = 'b.example'\nport = 22"),
        ]
        .concat(),
    );
    site.check(
        &site.load(),
        "allow connect a.example:8080 \n ask connect a.example:22 \n ask connect a.example:25 \n allow connect b.example:22",
    );
}

#[test]
fn strict_and_read_only() {
    check(
        "strict",
        "keep  overwrite README.md workspace
         keep  delete a.o workspace ignored build-product
         ask   delete README.md workspace tracked in-git
         ask   delete notes.md workspace
         ask   read .env workspace
         ask   connect registry.npmjs.org:443 by npm install
         deny  connect 169.254.169.254:80 link-local
         deny  create src/a.js workspace outside-package",
    );
    check(
        "read-only",
        "deny  create a workspace
         deny  overwrite .git/index workspace git-dir by git add
         deny  delete README.md workspace tracked in-git
         allow create /tmp/a temporary
         allow read .env workspace",
    );
}

#[test]
fn each_build_tool_reaches_the_hosts_that_it_downloads_from() {
    check(
        "default",
        "allow connect storage.googleapis.com:443 by go mod download
         judge connect storage.googleapis.com:443 by go test > app.test
         allow connect registry.yarnpkg.com:443 by node /work/.yarn/releases/yarn-4.9.1.cjs install
         allow connect services.gradle.org:443 by java -Xmx64m -classpath x -jar /work/gradle/wrapper/gradle-wrapper.jar build
         allow connect release-assets.githubusercontent.com:443 by java -jar /work/gradle/wrapper/gradle-wrapper.jar build
         allow connect dl.google.com:443 by java -cp x org.gradle.launcher.daemon.bootstrap.GradleDaemon 8.14
         judge connect github.com:443 by java -jar app.jar
         allow connect nodejs.org:443 by node /usr/lib/node_modules/npm/node_modules/node-gyp/bin/node-gyp.js rebuild
         allow connect conda.anaconda.org:443 by conda install x
         allow connect jsr.io:443 by deno install
         allow connect repo.packagist.org:443 by composer install
         allow connect github-cloud.githubusercontent.com:443 by git-lfs filter-process",
    );
}

#[test]
fn a_gate_has_room_for_every_guarded_name_under_every_profile() {
    for profile in builtin::profiles() {
        let sources = crate::policy::Sources { profile: Some(profile.into()), ..Default::default() };
        let names = Site::new().load_from(&sources).unwrap().guarded_names();
        assert!(names.matches("lefthook.yml".as_ref()) && !names.matches("main.c".as_ref()), "{profile}");
    }
}

#[test]
fn a_reason_may_have_a_joined_emoji_but_no_other_joiner() {
    let site = Site::new();
    let reason = |text: &str| {
        site.user(&super::rule("mine", "exec", "ask", &format!("reason = '{text}'")));
        site.load_from(&Default::default()).is_ok()
    };
    let technologist = "ask \u{1f469}\u{1f3fd}\u{200d}\u{1f4bb}";
    assert!(reason(technologist) && !reason("a\u{200d}b"));
    assert_eq!(crate::text::Escaped::new(technologist).to_string(), technologist);
}
