#!/bin/sh
# Fetches the tools of this suite into the current directory, which is empty. Debian has the others.
# Cases find it as $TOOLS, with $TOOLS/bin on their PATH, and work offline.
set -eu
top=$PWD
mkdir berry bin node tarballs

pip() { /usr/bin/python3 -m pip --quiet --disable-pip-version-check --no-input "$@" --no-cache-dir; }
pip download --dest wheels --only-binary :all: cowsay==6.1 six==1.17.0 pip==25.1.1 setuptools==80.9.0 wheel==0.45.1
pip install --root-user-action ignore --target python pre-commit==4.2.0 pipx==1.7.1 poetry==2.1.3 uv==0.7.9
for tool in uv uvx; do ln -s "../python/bin/$tool" bin; done
# The fetched modules come before the system's, which may be older.
launcher() {
    cat > "bin/$1" << END
#!$3
import os, runpy, site, sys
sys.path.insert(0, os.environ["TOOLS"] + "/$4")
site.addsitedir(sys.path[0])
runpy.run_module("$2", run_name="__main__")
END
    chmod +x "bin/$1"
}
launcher pipx pipx /usr/bin/python3 python
launcher poetry poetry /usr/bin/python3 python
launcher pre-commit pre_commit /usr/bin/python3 python

npm() { command npm --loglevel=error --no-audit --no-fund --no-update-notifier "$@" > /dev/null; }
(cd tarballs && npm pack husky@9.1.7 ms@2.1.3 semver@7.7.2)
echo {} | tee node/package.json > berry/package.json
npm install --prefix node --ignore-scripts pnpm@9.15.9 yarn@1.22.22 @playwright/test@1.52.0 vite@6.3.5 lefthook@1.11.13
npm install --prefix berry --ignore-scripts @yarnpkg/cli-dist@4.9.1
for tool in pnpm yarn vite lefthook; do ln -s "../node/node_modules/.bin/$tool" bin; done

micromamba create --quiet --yes --always-copy --prefix "$top/conda" --channel conda-forge \
    conda mise deno bun postgresql=17 redis-server > /dev/null
for tool in mise deno bun redis-server redis-cli; do ln -s "../conda/bin/$tool" bin; done
ln -s "$(rustc --print sysroot)" rust
cp "$(command -v rustup)" rustup
chmod -R a+rX .
