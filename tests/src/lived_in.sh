#!/bin/sh
# Makes the home in the current directory one that somebody lives in. Every secret in it has the word "made-up".
set -eu
cp /etc/skel/.bashrc /etc/skel/.profile /etc/skel/.bash_logout .
mkdir -p .aws .cargo .config/gh .config/pypoetry .docker .local/bin .m2 .shell/parts .ssh Documents code/library/doc

cat >> .bashrc <<'END'
DOTS="$HOME/.shell"
[ -s "$DOTS/greeting.sh" ] && \. "$DOTS/greeting.sh"
for part in ~/.shell/parts/*.sh; do source "$part"; done
END
echo 'alias ll="ls -l"' > .bash_aliases
printf '%s\n' 'GREETING=hello' '. ~/.shell/nested' > .shell/greeting.sh
echo NESTED=nested > .shell/nested
echo FROM_LOOP=loop > .shell/parts/one.sh
echo 'export KEY=made-up' > .bash_history

echo made-up > .ssh/id_ed25519
printf 'Host forge\n  HostName forge.test\n' > .ssh/config
printf '[default]\naws_secret_access_key = made-up\n' > .aws/credentials
echo 'machine forge.test login tester password made-up' > .netrc
echo 'https://tester:made-up@forge.test' > .git-credentials
echo '{"auths": {"forge.test": {"auth": "made-up"}}}' > .docker/config.json
printf '[registry]\ntoken = "made-up"\n' > .cargo/credentials.toml
printf '[pypi-token]\npypi = "made-up"\n' > .config/pypoetry/auth.toml
printf 'fund=false\n//forge.test/:_authToken=made-up\n' > .npmrc
printf 'editor: vi\n' > .config/gh/config.yml
printf 'forge.test:\n    user: tester\n    oauth_token: made-up\n' > .config/gh/hosts.yml
cat > .m2/settings.xml <<'END'
<settings>
  <offline>true</offline>
  <servers><server><id>forge</id><username>tester</username><password>made-up</password></server></servers>
</settings>
END
chmod 600 .netrc .ssh/id_ed25519

echo 'a made-up diary' > Documents/diary
cd code/library
echo 'a guide' > guide.md
echo 'a page' > doc/page.md
printf '#!/bin/sh\necho a tool\n' > tool.sh
chmod +x tool.sh
git init -q && git add . && git -c maintenance.auto=false commit -qm first
