//! `kubectl syshold approve` and `deny`.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use syshold::{audit::show::plain, person};

use crate::resource::{self, Answer, ID_LABEL, Verdict};

pub async fn answer(client: Client, name: &str, verdict: Verdict, message: Option<String>) -> Result<()> {
    let (holds, reviews) = (resource::api(client.clone()), Api::<SelfSubjectReview>::all(client));
    let id: person::HoldId = name
        .split('.')
        .next()
        .unwrap_or_default()
        .parse()
        .ok()
        .context("`kubectl get holds` lists the names of holds")?;
    let found =
        holds.list(&ListParams::default().labels(&format!("{ID_LABEL}={id}"))).await.context("cannot find the hold")?;
    let hold = match Vec::from_iter(found.iter().filter(|hold| !name.contains('.') || hold.name_any() == name))[..] {
        [hold] => hold,
        [] => bail!("no hold {name} is waiting: it was answered, it timed out, or its process has gone"),
        _ => bail!("several holds have the id {id}; give the whole name"),
    };
    ensure!(hold.status.as_ref().is_none_or(|status| status.answer.is_none()), "{name} has been answered");

    let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await;
    let by = review.context("cannot learn who you are")?.status.and_then(|status| status.user_info?.username);
    let answer = Answer { verdict, by: by.context("the API server gives you no name")?, message };
    // With the version, it answers the very object that was read, or fails.
    let patch = json!({ "metadata": { "resourceVersion": hold.resource_version() }, "status": { "answer": answer } });
    holds
        .patch_status(&hold.name_any(), &PatchParams::default(), &Patch::Merge(patch))
        .await
        .context("cannot answer")?;
    let what = format!("{} {}", hold.spec.action, hold.spec.target);
    println!("{}: {}", plain(&what), person::Answer::from(&answer));
    Ok(())
}
