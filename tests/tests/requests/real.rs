//! Real servers and recent clients, directly and through Squid. They are in the test's own network.

use std::{path::PathBuf, sync::LazyLock};

use anyhow::Result;
use syshold_tests::{Job, World, build_directory, supplies, wait_for, wait_until};

const RULES: &str = r#"version = 1
[[rule]]
id = "own-branches"
action = "push"
host = "gitea.test"
ref = "refs/heads/agent/**"
unless = ["forced", "deletes-ref"]
tier = "allow"

[[rule]]
id = "services"
action = "request"
host = "services.test"
url_path = ["/Echo/Say", "/socket", "/events"]
tier = "allow"
"#;

const CERTIFICATES: &str = "mkdir ~/servers; cd ~/servers; key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
openssl req -x509 $key -subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
openssl req -x509 $key -subj /CN=server -CA ca.pem -CAkey ca.key -keyout key.pem -out server.pem \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:gitea.test,DNS:services.test";

const GITEA: &str = r#"cd ~/servers; export HOME=$PWD GITEA_WORK_DIR=$PWD; mkdir -p custom/conf
cat > custom/conf/app.ini <<END
[server]
PROTOCOL = https
HTTP_ADDR = 203.0.113.20
ROOT_URL = https://gitea.test:3000/
CERT_FILE = $PWD/server.pem
KEY_FILE = $PWD/key.pem
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[repository]
ENABLE_PUSH_CREATE_USER = true
[cron.update_checker]
ENABLED = false
END
gitea migrate
gitea admin user create --username ada --password made-up-word --email ada@example.com --must-change-password=false
exec gitea web"#;

const SQUID: &str = r#"cd ~/servers; squid=$SERVERS/squid
cat > squid.conf <<END
http_port 127.0.0.1:3128
http_access allow all
cache deny all
pinger_enable off
netdb_filename none
pid_filename none
visible_hostname squid.test
access_log stdio:$PWD/access.log
cache_log /dev/stderr
unlinkd_program /bin/true
mime_table /dev/null
icon_directory $squid/usr/share/squid/icons
error_directory $squid/usr/share/squid-langpack/templates
err_page_stylesheet /dev/null
logfile_daemon /bin/true
END
LD_LIBRARY_PATH=$squid/usr/lib/x86_64-linux-gnu exec $squid/usr/sbin/squid -N -f squid.conf"#;

/// The second event comes only once the WebSocket has been used.
const SERVICES: &str = r#"cd ~/servers; exec python3 -c '
import asyncio, grpc, http.server, ssl, threading, websockets.asyncio.server
from concurrent.futures import ThreadPoolExecutor
def tls():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); context.load_cert_chain("server.pem", "key.pem"); return context
def say(messages, context):
    context.set_trailing_metadata([("mood", "fine")]); yield from messages
rpc = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("Echo", {
    name: grpc.stream_stream_rpc_method_handler(say) for name in ("Say", "Pay")})])
rpc.add_secure_port("203.0.113.20:3001", grpc.ssl_server_credentials([(open("key.pem", "rb").read(), open("server.pem", "rb").read())]))
rpc.start()
used = threading.Semaphore(0)
class Events(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: one\n\n")
        used.acquire(); self.wfile.write(b"data: two\n\n")
events = http.server.ThreadingHTTPServer(("203.0.113.20", 3002), Events)
events.socket = tls().wrap_socket(events.socket, server_side=True)
threading.Thread(target=events.serve_forever).start()
async def echo(socket):
    await socket.send(await socket.recv()); used.release()
async def listen():
    await (await websockets.asyncio.server.serve(echo, "203.0.113.20", 3003, ssl=tls())).serve_forever()
asyncio.run(listen())'"#;

/// Not `websockets.sync`: over TLS it loses a handshake now and then, even with no sandbox.
const CLIENT: &str = r#"python3 -c '
import asyncio, grpc, httpx, queue, requests, sys, urllib.request, websockets.asyncio.client
assert sys.version_info[:2] == (3, 13)
channel, outbox = grpc.secure_channel("services.test:3001", grpc.ssl_channel_credentials()), queue.Queue()
call = channel.stream_stream("/Echo/Say")(iter(outbox.get, None))
for word in b"one", b"two":
    outbox.put(word); assert next(call) == word
outbox.put(None)
assert list(call) == [] and dict(call.trailing_metadata())["mood"] == "fine"
async def greet():
    async with websockets.asyncio.client.connect("wss://services.test:3003/socket") as socket:
        await socket.send("hello"); assert await socket.recv() == "hello"
url = "https://services.test:3002/events"
for lines in (
    lambda: (line.decode().strip() for line in urllib.request.urlopen(url)),
    lambda: requests.get(url, stream=True).iter_lines(1, decode_unicode=True),
    lambda: (client := httpx.Client(http2=True)).send(client.build_request("GET", url), stream=True).iter_lines(),
):
    events = filter(None, lines())
    assert next(events) == "data: one"
    asyncio.run(greet())
    assert next(events) == "data: two"
'"#;

const PAYMENT: &str = r#"python3 -c '
import grpc
channel = grpc.secure_channel("services.test:3001", grpc.ssl_channel_credentials())
list(channel.stream_stream("/Echo/Pay")(iter([b"all"])))'"#;

fn world() -> World {
    static SUPPLIES: LazyLock<Result<PathBuf>> = LazyLock::new(|| supplies::servers(&build_directory()));
    let supplies = SUPPLIES.as_ref().unwrap_or_else(|error| panic!("{error:#}"));
    let mut world = World::new().lived_in();
    world.write("../.config/syshold/policy.toml", RULES);
    world.sh(CERTIFICATES).ok();
    world.root_sh("echo 203.0.113.20 gitea.test services.test >> /etc/hosts").ok();
    let servers = world.home().join(".local/lib/servers");
    world.write(servers.join(".keep"), "");
    world.bind_directory(supplies, &servers);
    // Of the environment's programs, only these two go on PATH.
    world.sh("mkdir -p ~/.local/bin; ln -s ~/.local/lib/servers/conda/bin/gitea ~/.local/lib/servers/conda/bin/python3 ~/.local/bin").ok();
    world.add_to_path(&world.home().join(".local/bin"));
    // They read files where they were installed, and what is on PATH is readable.
    world.add_to_path(&supplies.join("conda"));
    world.export("SERVERS", servers);
    ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"]
        .iter()
        .for_each(|name| world.export(name, world.home().join("servers/ca.pem")));
    world
}

fn serve(world: &World, script: &str, address: &str) -> Job {
    let mut server = world.start(world.shell(&format!("set -e; {script}")));
    wait_until(address, || {
        assert!(server.is_running(), "{}{}", server.stdout(), server.stderr());
        world.sh(&format!("ss -Hltn | grep -q {address}")).succeeded()
    });
    server
}

fn use_squid(world: &mut World) {
    serve(world, SQUID, ":3128");
    world.export("https_proxy", "http://127.0.0.1:3128");
}

#[track_caller]
fn is_routine(world: &World, script: &str) {
    let ran = world.run(&[], script).ok();
    assert_eq!(world.questions(), Vec::<serde_json::Value>::new(), "{ran}");
}

#[track_caller]
fn squid_has_carried(world: &World, ports: &[&str]) {
    let log = || world.read("../servers/access.log");
    wait_until("Squid's log", || ports.iter().all(|port| log().contains(&format!(".test:{port}"))));
}

fn gitea(world: &World) {
    serve(world, GITEA, ":3000");
    world.sh("git remote add origin https://ada:made-up-word@gitea.test:3000/ada/shop.git; git push origin main main:old").ok();
    is_routine(
        world,
        "set -e; git clone -q $(git remote get-url origin) copy; git fetch -q
         for n in 1 2; do git commit -q --allow-empty -m $n; git push -q origin HEAD:refs/heads/agent/fix; done",
    );
    world.sh("cp /usr/bin/git sync; printf 'all:\\n\\t$(GIT) push $(WHAT)\\n' > Makefile").ok();
    let refs = || world.sh("git ls-remote origin").ok().stdout;
    let before = refs();
    let pushes = [("HEAD:main", "push"), ("+HEAD~:agent/fix", "forced-push"), (":agent/fix", "deleting-push")];
    for (refspec, rule) in pushes {
        for script in [
            format!("git push origin {refspec}"),
            format!("./sync push origin {refspec}"),
            format!("make GIT=git WHAT='origin {refspec}'"),
        ] {
            let ran = world.run(&[], &script).says("(syshold: denied push");
            assert!(!ran.succeeded() && world.questions().iter().map(|it| &it["rule"]).eq([rule]), "{ran}");
        }
    }
    assert_eq!(refs(), before);
    for (refspec, _) in pushes {
        let before = refs();
        world.sh(&format!("./sync push origin {refspec}")).ok();
        assert_ne!(refs(), before);
    }
}

fn services(world: &World) {
    serve(world, SERVICES, ":3003");
    is_routine(world, CLIENT);
    world.run(&[], PAYMENT).exits(1).says("PERMISSION_DENIED");
    world.sh(PAYMENT).ok();
}

#[test]
fn gitea_directly() {
    gitea(&world());
}

#[test]
fn gitea_through_squid() {
    let mut world = world();
    use_squid(&mut world);
    gitea(&world);
    squid_has_carried(&world, &["3000"]);
}

#[test]
fn grpc_a_websocket_and_events_directly() {
    services(&world());
}

#[test]
fn grpc_a_websocket_and_events_through_squid() {
    let mut world = world();
    use_squid(&mut world);
    services(&world);
    squid_has_carried(&world, &["3001", "3002", "3003"]);
}

#[test]
fn a_private_repository_is_cloned_and_pushed_to_with_a_placeholder() {
    let world = world();
    serve(&world, GITEA, ":3000");
    world.sh("git push https://ada:made-up-word@gitea.test:3000/ada/shop.git main").ok();
    // Unlike the password, it is on no other test's command line, which the search would find.
    let token = "gitea admin user generate-access-token --raw -u ada -t sandbox --scopes write:repository";
    world.sh(&format!("GITEA_WORK_DIR=~/servers {token} | tail -1 > ~/word; grep -xE '[0-9a-f]{{40}}' ~/word")).ok();
    let clone = "git clone -q https://gitea.test:3000/ada/shop.git copy";
    assert!(!world.sh(&format!("GIT_TERMINAL_PROMPT=0 {clone}")).succeeded());
    let credential =
        "env = 'GITEA'\nhost = 'gitea.test'\nport = 3000\nfrom = ['sh', '-c', 'cat ~/word']\ngit_user = 'ada'";
    world.write("../.config/syshold/policy.toml", format!("{RULES}\n[[credential]]\n{credential}"));
    let push = "cd copy; git commit -q --allow-empty -m 1; git push -q origin HEAD:refs/heads/agent/fix";
    is_routine(&world, &format!("set -e; {clone}; {push}; set +e; ({}) > ../found", crate::credentials::SEARCH));
    world.sh("git ls-remote --exit-code https://ada:made-up-word@gitea.test:3000/ada/shop.git agent/fix").ok();
    world.sh("(cat ~/word; printf ada:%s $(cat ~/word) | base64) > ~/forms; grep -q GITEA= found").ok();
    assert_eq!(world.sh("grep -rlFf ~/forms . ~/.local/state ~/word").stdout.lines().count(), 1);
}

const SSHD: &str = r#"cd ~/servers; ssh-keygen -q -t ed25519 -N '' -f host; cp ~/.ssh/id_ed25519.pub authorized
echo "github.com $(cat host.pub)" > ~/.ssh/known_hosts; ssh-keygen -qH 2> /dev/null
LD_LIBRARY_PATH=$SERVERS/sshd/usr/lib/x86_64-linux-gnu exec $SERVERS/sshd/usr/sbin/sshd -De -f /dev/null -h $PWD/host \
    -o ListenAddress=203.0.113.20 -o AuthorizedKeysFile=$PWD/authorized -o StrictModes=no -o PidFile=none"#;

/// The test's own sshd stands for a known forge.
#[test]
fn a_login_over_ssh_names_its_host_and_fetching_asks_once() {
    let mut world = world();
    world.sh("rm -rf ~/.ssh; git clone -q --bare . ~/shop.git").ok();
    crate::keys::add_ssh_agent(&mut world);
    world
        .root_sh("echo 203.0.113.20 github.com >> /etc/hosts; echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start")
        .ok();
    serve(&world, SSHD, "203.0.113.20:22");
    let clone = format!("git clone -q github.com:{} copy", world.path("../shop.git").display());
    let with = ["--with", "ssh", "--on-hold", "wait"];

    assert!(!world.run(&with[..2], &clone).succeeded() && !world.exists("copy"));
    let mut job = world.start(world.sandbox(&with, &format!("set -e; {clone}; cd copy; git fetch -q; git pull -q")));
    let hold = world.hold("");
    assert_eq!([&hold["action"], &hold["target"], &hold["rule"]], ["sign", "github.com:22", "login"], "{hold}");
    assert!(hold["lineage"].to_string().contains("git-upload-pack") && job.is_running());
    world.approve(&hold, &[]);
    job.wait().ok();
    assert_eq!(world.questions().len(), 1);

    let job = world.start(world.sandbox(&with, "cd copy; git commit -qS --allow-empty -m signed; git push -q"));
    for is_login in [false, true] {
        let next = || world.holds().into_iter().find(|hold| (hold["action"] == "sign") == is_login);
        world.approve(&wait_for("the next hold", next), &[]);
    }
    job.wait().ok();
    world.sh("git -C ~/shop.git verify-commit HEAD").ok();
}
