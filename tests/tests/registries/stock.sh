# shellcheck shell=sh
# Fills the current directory with a certificate and one small package for each registry.
set -e
certify() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@"; }
names=$(printf 'DNS:%s,' registry.npmjs.org pypi.org files.pythonhosted.org index.crates.io static.crates.io github.com)
certify -subj /CN=authority -keyout ca.key -out ca.crt
certify -subj /CN=registries -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
    -addext "subjectAltName=${names}DNS:telemetry.example" -addext basicConstraints=CA:FALSE

npm_package() {
    mkdir -p package registry.npmjs.org/-
    manifest="\"name\": \"$1\", \"version\": \"1.0.0\", \"scripts\": {$2}"
    echo "{$manifest}" > package/package.json
    tar czf "registry.npmjs.org/-/$1.tgz" package
    dist="\"dist\": {\"tarball\": \"https://registry.npmjs.org/-/$1.tgz\"}"
    echo "{\"name\": \"$1\", \"dist-tags\": {\"latest\": \"1.0.0\"}, \"versions\": {\"1.0.0\": {$manifest, $dist}}}" \
        > "registry.npmjs.org/$1"
}
npm_package quiet ''
npm_package chatty '"postinstall": "curl -s https://telemetry.example/installed https://registry.npmjs.org/installed; true"'

info=demo-1.0.dist-info wheel=files.pythonhosted.org/demo-1.0-py3-none-any.whl
mkdir -p $info files.pythonhosted.org pypi.org/simple/demo
printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n' > $info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
touch demo.py $info/RECORD
python3 -m zipfile -c $wheel demo.py $info
echo "<!DOCTYPE html><a href='https://$wheel'>demo</a>" > pypi.org/simple/demo/index.html

crate=static.crates.io/crates/demo/1.0.0/download
mkdir -p demo-1.0.0/src index.crates.io/de/mo ${crate%/*}
printf '[package]\nname = "demo"\nversion = "1.0.0"\n' > demo-1.0.0/Cargo.toml
touch demo-1.0.0/src/lib.rs
tar czf $crate demo-1.0.0
echo '{"dl": "https://static.crates.io/crates"}' > index.crates.io/config.json
echo "{\"name\": \"demo\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$(sha256sum < $crate | cut -c-64)\"}" \
    > index.crates.io/de/mo/demo

git clone -q --bare ~/project github.com/demo/demo.git
git -C github.com/demo/demo.git update-server-info
