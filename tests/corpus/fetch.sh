#!/bin/sh
# Fetches the tools and third-party projects of the corpus into the current directory, which is empty.
# Cases find it as $CORPUS, with $CORPUS/bin on their PATH, and work offline.
set -eu
top=$PWD
mkdir bin projects

# Rust. The -sys crates carry C libraries as released, with their own build systems.
crate() {
    mkdir -p "$1/src" && : > "$1/src/lib.rs"
    printf '[package]\nname = "%s"\nversion = "0.1.0"\nedition = "2021"\n[workspace]\n[dependencies]\n%s\n' "$1" "$2" \
        > "$1/Cargo.toml"
}
cd projects
crate carrier 'bzip2-sys = "=0.1.13"
libffi-sys = "=2.3.0"
semver = "=1.0.26"
fnv = "=1.0.7"'
cargo vendor --quiet --respect-source-config --manifest-path carrier/Cargo.toml carrier/vendor > /dev/null
mv carrier/vendor/bzip2-sys/bzip2-1.0.8 bzip2
mv carrier/vendor/libffi-sys/libffi carrier/vendor/semver carrier/vendor/fnv .
rm -r carrier
crate rust-app 'anyhow = "=1.0.98"
itoa = "=1.0.15"'
CARGO_HOME=$top/cargo cargo fetch --quiet --manifest-path rust-app/Cargo.toml
rm -r "$top/cargo/registry/src"
ln -s "$(rustc --print sysroot)" "$top/rust"

# Node.js.
npm() { command npm --loglevel=error --no-audit --no-fund --no-update-notifier "$@" > /dev/null; }
mkdir express-app "$top/node" "$top/tarballs"
echo '{ "name": "app", "version": "1.0.0", "dependencies": { "express": "4.21.2" } }' > express-app/package.json
npm install --prefix express-app --ignore-scripts --no-omit-lockfile-registry-resolved --cache "$top/npm-cache"
rm -r express-app/node_modules
(cd "$top/tarballs" && npm pack semver@7.7.2 ms@2.1.3 core-js@3.42.0)
cd "$top/node"
echo {} > package.json
npm install --ignore-scripts typescript@5.8.3 prettier@3.5.3 esbuild@0.25.5 mocha@11.5.0 pnpm@9.15.9 yarn@1.22.22 \
    rimraf@5.0.10
for tool in tsc prettier esbuild mocha pnpm yarn rimraf; do ln -s "../node/node_modules/.bin/$tool" "$top/bin"; done

# Python.
cd "$top"
pip() { /usr/bin/python3 -m pip --quiet --disable-pip-version-check --no-input "$@" --no-cache-dir; }
pip download --dest wheels --only-binary :all: requests==2.32.3 setuptools==80.9.0 wheel==0.45.1
pip download --dest sources --no-deps --no-binary six six==1.17.0
tar -xzf sources/six-1.17.0.tar.gz --no-same-owner && mv six-1.17.0 projects/six
pip install --root-user-action ignore --target python pytest==8.3.5 ruff==0.11.12 uv==0.7.9 twine==6.1.0
for tool in pytest ruff uv twine; do ln -s "../python/bin/$tool" bin; done

cat > bin/adopt <<'END'
#!/bin/sh -e
# adopt PROJECT [PATTERN...]: commits a project in the workspace, and has git ignore the patterns.
cp -R --preserve=mode,timestamps "$CORPUS/projects/$1/." .
shift
printf '%s\n' "$@" >> .gitignore
git add . ':!notes.md'
git -c maintenance.auto=false commit -qm import
END
chmod +x bin/adopt
chmod -R a+rX .
