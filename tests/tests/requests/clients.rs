//! Clients that need no setting. The package managers are in the suite `registries`.

use crate::{heard, routine, world};

#[track_caller]
fn reads(files: &[(&str, &str)], script: &str) {
    let world = world();
    files.iter().for_each(|(name, text)| world.write(name, text));
    routine(&world, script);
    assert_eq!(heard(&world), ["GET api.test/a"]);
}

#[test]
fn python_with_strict_checks() {
    let strict = "c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT";
    reads(
        &[],
        &format!(
            "python3 -c 'import ssl, urllib.request as r; {strict}; r.urlopen(\"https://api.test/a\", context=c)'"
        ),
    );
}

#[test]
fn node() {
    reads(&[], "node -e 'fetch(\"https://api.test/a\").then((reply) => reply.json())'");
}

#[test]
fn wget() {
    reads(&[], "wget -qO- https://api.test/a");
}

#[test]
fn go() {
    let main = "package main\nimport \"net/http\"\nfunc main() { if _, e := http.Get(\"https://api.test/a\"); e != nil { panic(e) } }";
    reads(&[("main.go", main)], "CGO_ENABLED=0 go run main.go");
}

#[test]
fn java() {
    let main = "class A { public static void main(String[] a) throws Exception {
        new java.net.URL(\"https://api.test/a\").openStream().readAllBytes(); } }";
    reads(&[("A.java", main)], "java A.java");
}

#[test]
fn gh_reads_with_its_preset() {
    let world = world();
    let script = "export GH_TOKEN=made-up GH_NO_UPDATE_NOTIFIER=1; gh api user && gh api graphql -f query='{ viewer { login } }'";
    world.run(&["--with", "github"], script).ok();
    assert!(world.questions().is_empty());
    assert_eq!(heard(&world), ["GET api.github.com/user", "POST api.github.com/graphql"]);
}

#[test]
fn an_authority_that_only_gits_settings_name_is_trusted() {
    let mut world = world();
    ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"].iter().for_each(|name| world.export(name, ""));
    world.sh("git clone -q --bare . ~/forge/shop.git && git config --global http.sslCAInfo $MOCK_CA").ok();
    routine(&world, "git ls-remote https://forge.test/shop.git");
}
