//! The Helm chart, the sidecar and the plugin against a real etcd and API server, and the Action against its linter.

mod cluster;

use std::time::{Duration, Instant, SystemTime};

use cluster::Cluster;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use syshold_tests::{Job, wait_for, wait_until};

fn sandbox(cluster: &Cluster, flags: &[&str], script: &str) -> Job {
    cluster.world.start(cluster.world.sandbox(&[&["--on-hold", "wait"], flags].concat(), script))
}

fn answer(verb: &str, hold: &Value) -> String {
    format!("kubectl syshold {verb} {}", hold["metadata"]["name"])
}

fn create(object: &Value) -> String {
    format!("kubectl create --filename - <<'END'\n{object}\nEND")
}

fn patch(hold: &Value, answer: Value) -> String {
    let patch = json!({ "status": { "answer": answer } });
    format!("kubectl patch hold {} --subresource status --type merge --patch '{patch}'", hold["metadata"]["name"])
}

#[test]
fn the_chart_and_the_workflows_pass_their_checkers() {
    let cluster = Cluster::start();
    cluster.admin(
        "chart=~/checkout/packaging/helm/syshold
        helm lint --strict $chart
        helm template other $chart --namespace kube-system > rendered
        grep -q DaemonSet rendered
        kubectl apply --server-side --force-conflicts --dry-run=server --validate=strict --filename rendered",
    );
    let lint = |edit: &str| {
        cluster.world.sh(&format!(
            "mkdir -p .github/workflows; cp ~/checkout/action.yml .; cp ~/checkout/.github/workflows/* .github/workflows
            sed '{edit}' ~/checkout/examples/github/workflow.yml > .github/workflows/agent.yml; actionlint"
        ))
    };
    lint("").ok();
    assert!(lint("s/fail-on-denial/fail-on/").exits(1).stdout.contains("fail-on-denial"));
}

#[test]
fn only_an_allowed_account_answers_and_the_log_names_it() {
    let (cluster, hostile) = (Cluster::start(), "\x1b[2J<b>\n.md");
    let (world, _sidecar) = (&cluster.world, cluster.start_sidecar());
    // As the kubelet lays out a ConfigMap.
    let mount = "mkdir -p map/..1; ln -s ..1 map/..data; ln -s ..data/policy.toml map
        kubectl get configmap agent-policy --output 'jsonpath={.data.policy\\.toml}' > map/..1/policy.toml";
    cluster.admin(mount);
    world.write(hostile, "precious");
    let job = sandbox(&cluster, &["--policy", "../cluster/map/policy.toml"], "rm notes.md; rm ?[*.md");

    let hold = cluster.hold("notes.md");
    let table = cluster.sh("bob", "kubectl get holds").ok().stdout;
    assert!(["delete", "project/notes.md", " rm "].iter().all(|part| table.contains(part)), "{table}");
    for user in ["bob", "pod"] {
        cluster.sh(user, &answer("approve", &hold)).exits(1).says("forbidden");
    }
    cluster.sh("alice", &patch(&hold, json!({ "verdict": "approve", "by": "bob" }))).exits(1).says("name of the user");
    assert!(world.exists("notes.md"));
    cluster.sh("alice", &format!("kubectl syshold approve {}", hold["spec"]["id"])).ok();

    let hold = cluster.hold(r"\x1b[2J<b>\n.md");
    cluster.sh("alice", &format!("{} --message 'keep it'", answer("deny", &hold))).ok();
    job.wait().exits(1);
    assert!(!world.exists("notes.md") && world.exists(hostile));
    let answers = world.log().into_iter().filter(|record| record["kind"] == "answer");
    assert_eq!(
        Vec::from_iter(answers.map(|it| json!([it["by"], it["answer"]]))),
        [json!(["alice", "allowed once"]), json!(["alice", "denied"])]
    );
    assert_eq!(world.questions().last().unwrap()["message"], "keep it");
    cluster.await_no_hold();
}

#[test]
fn a_forged_or_replayed_object_does_nothing() {
    let cluster = Cluster::start();
    let (world, sidecar) = (&cluster.world, cluster.start_sidecar());
    let job = sandbox(&cluster, &[], "rm notes.md");
    let real = cluster.hold("notes.md");
    sidecar.signal(Signal::SIGKILL);
    let mut copy = real.clone();
    copy["metadata"] = json!({ "name": real["metadata"]["name"], "labels": real["metadata"]["labels"] });
    copy["status"] = json!({ "answer": { "verdict": "approve", "by": "alice" } });
    cluster.admin("kubectl delete holds --all");
    cluster.sh("bob", &create(&copy)).exits(1).says("only a pod");

    // With the pod's own token: an object that comes with its answer, and one that shows a harmless target.
    cluster.sh("pod", &create(&copy)).ok();
    assert_eq!(cluster.hold("notes.md")["status"], Value::Null);
    cluster.admin("kubectl delete holds --all");
    copy["spec"]["target"] = "/tmp/junk".into();
    cluster.sh("pod", &create(&copy)).ok();
    cluster.sh("alice", &answer("approve", &copy)).ok();
    cluster.sh("alice", &patch(&copy, json!({ "verdict": "deny" }))).exits(1).says("answered once");
    let _sidecar = cluster.start_sidecar();
    let remade = cluster.hold("notes.md");
    assert!(world.exists("notes.md") && world.holds().len() == 1);

    cluster.sh("alice", &answer("approve", &remade)).ok();
    job.wait().ok();
    assert!(!world.exists("notes.md"));
}

#[test]
fn a_hold_outlasts_the_server_and_the_sidecar_and_goes_with_its_pod() {
    let mut cluster = Cluster::start();
    let mut sidecar = cluster.start_sidecar();
    let job = sandbox(&cluster, &[], "rm notes.md; rm .env.local");
    cluster.hold("notes.md");
    cluster.kill_server();
    let brief = cluster.world.policy("[holds]\ntimeout = '2s'");
    cluster.world.write("other.md", "precious");
    sandbox(&cluster, &["--policy", &brief], "rm other.md").wait().exits(1);
    assert!(cluster.world.exists("other.md"));

    cluster.start_server();
    cluster.sh("alice", &answer("approve", &cluster.hold("notes.md"))).ok();
    cluster.hold(".env.local");
    assert!(sidecar.is_running() && !cluster.world.exists("notes.md"));

    sidecar.signal(Signal::SIGTERM);
    sidecar.wait().ok();
    assert_eq!(cluster.list("holds"), Vec::<Value>::new());
    let sidecar = cluster.start_sidecar();
    cluster.hold(".env.local");
    sidecar.signal(Signal::SIGKILL);
    cluster.admin("kubectl delete job agent");
    cluster.await_no_hold();
    cluster.world.deny(&cluster.world.hold("env.local"), &[]);
    job.wait().exits(1);
}

/// Run it with `--nocapture` to see the times.
#[test]
fn of_1000_holds_from_100_sandboxes_none_is_lost_or_answered_twice() {
    let cluster = Cluster::start();
    let world = &cluster.world;
    world.sh("for s in $(seq 100); do mkdir -p $s/many; for n in $(seq 0 9); do echo $n > $s/many/$n; done; done").ok();
    let policy = world.policy("rule = [{ id = 'each', action = 'delete', path = '*/many/*', tier = 'ask' }]");
    let start = |number| sandbox(&cluster, &["--policy", &policy], &format!("cd {number}; probe threads 10"));
    let jobs = Vec::from_iter((1..=100).map(start));
    wait_until("1,000 holds", || world.holds().len() == 1000);
    let (began, _sidecar) = (Instant::now(), cluster.start_sidecar());
    let holds = wait_for("1,000 objects", || Some(cluster.list("holds")).filter(|holds| holds.len() == 1000));
    println!("all were listed {:.1?} after the sidecar started", began.elapsed());

    let is_even = |path: &str| path.ends_with(['0', '2', '4', '6', '8']);
    let mut answered = std::collections::HashMap::new();
    for hold in &holds {
        let verb = if is_even(hold["spec"]["target"].as_str().unwrap()) { "approve" } else { "deny" };
        answered.insert(hold["spec"]["id"].clone(), SystemTime::now());
        cluster.sh("alice", &format!("exec kubectl-syshold {verb} {}", hold["metadata"]["name"])).ok();
    }
    jobs.into_iter().for_each(|job| _ = job.wait().ok());
    let left = world.sh("ls -d */many/*").ok().stdout;
    assert!(left.lines().count() == 500 && !left.lines().any(is_even), "{left}");

    let logs = world.sh("syshold log --list | while read -r id _; do syshold log --json $id; done").ok().stdout;
    let answers = logs.lines().map(|line| line.parse::<Value>().unwrap()).filter(|record| record["kind"] == "answer");
    let delay = |record: Value| {
        let given = answered.remove(&record["hold"]).expect("each is answered once");
        humantime::parse_rfc3339(record["time"].as_str().unwrap())
            .unwrap()
            .duration_since(given)
            .unwrap_or(Duration::ZERO)
    };
    let mut delays = Vec::from_iter(answers.map(delay));
    assert_eq!(delays.len(), 1000);
    delays.sort();
    println!("from the plugin's start to the log: median {:.0?}, 99th percentile {:.0?}", delays[500], delays[990]);
    cluster.await_no_hold();
}
