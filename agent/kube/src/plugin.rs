//! `kubectl syshold approve` and `deny`.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use syshold::{audit::show::plain, person};

use crate::resource::{self, Answer, Hold, ID_LABEL, Verdict};

pub async fn answer(client: Client, name: &str, verdict: Verdict, message: Option<String>) -> Result<()> {
    let (holds, reviews) = (resource::api(client.clone()), Api::<SelfSubjectReview>::all(client));
    let hold = find(&holds, name).await.context("cannot find the hold")?.with_context(|| {
        format!("no hold {name} is waiting: it was answered, it timed out, or its process has gone")
    })?;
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

async fn find(holds: &Api<Hold>, name: &str) -> Result<Option<Hold>> {
    if name.contains('.') {
        return Ok(holds.get_opt(name).await?);
    }
    let id: person::HoldId = name.parse().ok().context("`kubectl get holds` lists their names")?;
    let mut found = holds.list(&ListParams::default().labels(&format!("{ID_LABEL}={id}"))).await?.items;
    ensure!(found.len() <= 1, "several have the id {id}; give the whole name");
    Ok(found.pop())
}
