//! Keeps one object for each hold of this pod, and passes its answer back.
//!
//! It remembers nothing: again and again it compares what the supervisors hold with what the API server has, and mends
//! the difference. So either may restart. While either is away, a hold waits and times out as usual.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
    runtime::{
        WatchStreamExt,
        reflector::{self, store::Writer},
        watcher,
    },
};
use syshold::{
    person::{self, control},
    state::Dirs,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};

use crate::{
    complain,
    resource::{self, Answer, Hold, ID_LABEL, POD_LABEL, Spec},
};

/// How often the supervisors are asked.
const SURVEY_PAUSE: Duration = Duration::from_millis(100);
/// A step is not tried again within this time, in which its effect should show.
const RETRY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(10);
const STEPS_AT_ONCE: usize = 128;

#[derive(clap::Args)]
pub struct Pod {
    #[arg(long = "pod-name", env = "POD_NAME")]
    name: String,
    #[arg(long = "pod-uid", env = "POD_UID")]
    uid: String,
}

enum Step {
    Create(Spec),
    Delete(Arc<Hold>),
    Deliver(person::Hold, Answer),
}

struct Mirror {
    api: Api<Hold>,
    dirs: Dirs,
    pod: Pod,
}

pub async fn run(client: Client, pod: Pod) -> Result<()> {
    let selector = format!("{POD_LABEL}={}", pod.uid);
    let mirror = Arc::new(Mirror { api: resource::api(client), dirs: Dirs::from_env()?, pod });
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = Arc::clone(&mirror).keep(&selector) => return outcome,
        _ = terminate.recv() => {}
    }
    // The pod of a finished Job stays, and its holds must not.
    let (how, which) = (DeleteParams::default(), ListParams::default().labels(&selector));
    timeout(PATIENCE, mirror.api.delete_collection(&how, &which)).await?.context("cannot remove the pod's holds")?;
    Ok(())
}

impl Mirror {
    async fn keep(self: Arc<Self>, selector: &str) -> Result<()> {
        let writer = Writer::new(resource::kind());
        let objects = writer.as_reader();
        let watch = watcher(self.api.clone(), watcher::Config::default().labels(selector)).default_backoff();
        tokio::spawn(reflector::reflector(writer, watch).for_each(async |event| {
            event.map(drop).unwrap_or_else(|error| complain(&error.into()));
        }));
        let (mut running, mut tried) = (JoinSet::<Result<()>>::new(), HashMap::new());
        loop {
            let holds = self.survey().await?;
            while let Some(done) = running.try_join_next() {
                done?.unwrap_or_else(|error| complain(&error));
            }
            tried.retain(|_, time: &mut Instant| time.elapsed() < RETRY);
            for (name, step) in plan(&holds, objects.state()) {
                let key = (name.clone(), std::mem::discriminant(&step));
                if running.len() < STEPS_AT_ONCE && !tried.contains_key(&key) {
                    tried.insert(key, Instant::now());
                    let step = timeout(PATIENCE, Arc::clone(&self).take(name, step));
                    running.spawn(async { step.await.context("the API server does not answer")? });
                }
            }
        }
    }

    /// The waiting holds, by the names of their objects.
    async fn survey(&self) -> Result<HashMap<String, (person::Hold, Spec)>> {
        sleep(SURVEY_PAUSE).await;
        let dirs = self.dirs.clone();
        let survey = spawn_blocking(move || control::survey(&dirs)).await??;
        survey.failures.iter().for_each(complain);
        let holds = survey.sandboxes.into_iter().flat_map(|sandbox| sandbox.holds);
        Ok(holds.map(|hold| (format!("{}.{}", hold.id, self.pod.name), (hold.clone(), Spec::from(&hold)))).collect())
    }

    async fn take(self: Arc<Self>, name: String, step: Step) -> Result<()> {
        let outcome = match step {
            Step::Create(spec) => self.api.create(&PostParams::default(), &self.object(&name, spec)).await.map(drop),
            Step::Delete(object) => {
                let this = Preconditions { uid: object.uid(), resource_version: None };
                self.api.delete(&name, &DeleteParams::default().preconditions(this)).await.map(drop)
            }
            Step::Deliver(hold, answer) => {
                let deliver = move || control::answer_for(&self.dirs, &hold, (&answer).into(), &answer.by);
                return spawn_blocking(deliver).await?.map(drop);
            }
        };
        match outcome {
            // The watch is behind.
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) && status.details.is_some() => Ok(()),
            outcome => outcome.with_context(|| format!("cannot mirror the hold {name}")),
        }
    }

    fn object(&self, name: &str, spec: Spec) -> Hold {
        let labels = [(ID_LABEL.into(), spec.id.clone()), (POD_LABEL.into(), self.pod.uid.clone())];
        let mut object = Hold::new(name, &resource::kind(), spec);
        object.labels_mut().extend(labels);
        object.owner_references_mut().push(OwnerReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: self.pod.name.clone(),
            uid: self.pod.uid.clone(),
            ..OwnerReference::default()
        });
        object
    }
}

/// An answer counts only on an object that shows all that its hold does. Any other object is removed.
fn plan(holds: &HashMap<String, (person::Hold, Spec)>, objects: Vec<Arc<Hold>>) -> Vec<(String, Step)> {
    let objects = HashMap::<_, _>::from_iter(objects.into_iter().map(|object| (object.name_any(), object)));
    let existing = objects.iter().filter_map(|(name, object)| {
        let step = match holds.get(name).filter(|(_, spec)| *spec == object.spec) {
            Some((hold, _)) => Step::Deliver(hold.clone(), object.status.as_ref()?.answer.clone()?),
            None => Step::Delete(Arc::clone(object)),
        };
        Some((name.clone(), step))
    });
    let missing = holds.iter().filter(|(name, _)| !objects.contains_key(*name));
    existing.chain(missing.map(|(name, (_, spec))| (name.clone(), Step::Create(spec.clone())))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::{Status, Verdict};

    #[test]
    fn only_the_answer_on_a_holds_own_object_is_delivered() {
        let hold: person::Hold = serde_json::from_str(include_str!("../../src/person/fixtures/hold.json")).unwrap();
        let spec = Spec::from(&hold);
        let holds = HashMap::from([("own".to_owned(), (hold, spec.clone()))]);
        let steps = |name: &str, spec: Spec, is_answered: bool| {
            let answer = is_answered.then(|| Answer { verdict: Verdict::Approve, by: "alice".into(), message: None });
            let object = Hold { status: Some(Status { answer }), ..Hold::new(name, &resource::kind(), spec) };
            Vec::from_iter(plan(&holds, vec![Arc::new(object)]).into_iter().map(|(_, step)| step))
        };
        assert!(steps("own", spec.clone(), false).is_empty());
        assert!(matches!(steps("own", spec.clone(), true)[..], [Step::Deliver(..)]));
        assert!(matches!(steps("other", spec.clone(), true)[..], [Step::Delete(_), Step::Create(_)]));
        assert!(matches!(steps("own", Spec { target: "/tmp/junk".into(), ..spec }, true)[..], [Step::Delete(_)]));
    }
}
