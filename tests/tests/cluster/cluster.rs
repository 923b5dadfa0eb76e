//! A real control plane with no node, on a world's loopback. It has the chart, and the example's Job with its pod.

use std::{fs, path::Path, process::Command};

use nix::sys::signal::Signal;
use serde_json::Value;
use syshold_tests::{Job, Ran, World, build_directory, supplies, wait_for, wait_until};

const SERVER: &str = "exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --secure-port 6443 \
    --bind-address 127.0.0.1 --advertise-address 192.0.2.1 --endpoint-reconciler-type none --allow-privileged \
    --token-auth-file users --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
    --service-account-issuer https://cluster.test --service-account-key-file key --service-account-signing-key-file key";
const CONTROLLERS: &str = "exec kube-controller-manager --kubeconfig admin --secure-port 0 --leader-elect=false \
    --controllers garbage-collector-controller,job-controller";

pub struct Cluster {
    pub world: World,
    pub pod: Value,
    server: Option<Job>,
}

/// A world that has the tools on its `PATH`, and what the project ships in `~/checkout`.
pub fn world() -> World {
    let mut world = World::new();
    let (tools, bin) = (world.root().join("cluster"), world.root().join("bin"));
    world.bind_directory(&supplies::cluster(&build_directory()).unwrap(), &tools);
    world.bind_directory(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), &world.home().join("checkout"));
    fs::create_dir(&bin).unwrap();
    std::os::unix::fs::symlink("syshold-kube", bin.join("kubectl-syshold")).unwrap();
    let copy = format!("cp {} {}", build_directory().join("syshold-kube").display(), bin.display());
    world.root_sh(&copy).ok();
    [tools.join("conda/bin"), bin].iter().for_each(|directory| world.add_to_path(directory));
    world
}

impl Cluster {
    /// `alice` may answer holds. `bob` may see and make them.
    pub fn start() -> Self {
        let mut cluster = Self { world: world(), pod: Value::Null, server: None };
        cluster.world.write("../cluster/users", "admin,admin,1,system:masters\nalice,alice,2\nbob,bob,3\n");
        ["admin", "alice", "bob"].iter().for_each(|user| cluster.add_user(user, user));
        cluster.admin("openssl genrsa -out key 2048");
        cluster.spawn("admin", "exec etcd --data-dir /tmp/etcd --unsafe-no-fsync --log-level error");
        cluster.start_server();
        cluster.admin(
            "helm install syshold ~/checkout/packaging/helm/syshold --namespace kube-system
            kubectl label namespace default pod-security.kubernetes.io/enforce=restricted
            kubectl apply --validate=strict --filename ~/checkout/examples/kubernetes/job.yaml
            kubectl create rolebinding alice --clusterrole syshold-approver --user alice
            kubectl create rolebinding bob --clusterrole syshold-sidecar --user bob",
        );
        cluster.spawn("admin", CONTROLLERS);
        cluster.pod = wait_for("the Job's pod", || cluster.list("pods").pop())["metadata"].take();
        let bound =
            format!("kubectl create token agent --bound-object-kind Pod --bound-object-name {}", cluster.pod["name"]);
        cluster.add_user("pod", cluster.admin(&bound).trim());
        cluster
    }

    fn add_user(&self, name: &str, token: &str) {
        let config = serde_json::json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": { "server": "https://127.0.0.1:6443", "certificate-authority": "certs/apiserver.crt" } }],
            "users": [{ "name": name, "user": { "token": token } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": name } }],
        });
        self.world.write(format!("../cluster/{name}"), config.to_string());
    }

    pub fn start_server(&mut self) {
        self.server = Some(self.spawn("admin", SERVER));
        wait_until("the API server", || self.sh("admin", "kubectl get --raw /readyz").succeeded());
    }

    pub fn kill_server(&mut self) {
        let server = self.server.take().unwrap();
        server.signal(Signal::SIGKILL);
        server.wait();
    }

    pub fn start_sidecar(&self) -> Job {
        self.spawn(
            "pod",
            &format!("POD_NAME={} POD_UID={} exec syshold-kube sidecar", self.pod["name"], self.pod["uid"]),
        )
    }

    fn shell(&self, user: &str, script: &str) -> Command {
        self.world.shell(&format!("set -e; cd ~/cluster; export KUBECONFIG=$PWD/{user}; {script}"))
    }

    pub fn spawn(&self, user: &str, script: &str) -> Job {
        self.world.start(self.shell(user, script))
    }

    #[track_caller]
    pub fn sh(&self, user: &str, script: &str) -> Ran {
        self.spawn(user, script).wait()
    }

    #[track_caller]
    pub fn admin(&self, script: &str) -> String {
        self.sh("admin", script).ok().stdout
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        let mut list: Value = self.admin(&format!("kubectl get {kind} --output json")).parse().unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// Waits for the object of a hold on this file.
    #[track_caller]
    pub fn hold(&self, file: &str) -> Value {
        let is_on = |hold: &Value| hold["spec"]["target"].as_str().unwrap().ends_with(file);
        wait_for(&format!("an object for {file}"), || self.list("holds").into_iter().find(is_on))
    }

    #[track_caller]
    pub fn await_no_hold(&self) {
        wait_until("the objects to go", || self.list("holds").is_empty());
    }
}
