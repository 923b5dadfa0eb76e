//! The routes. Each asks the source on a thread that may block, and renders one template.

use std::{net::TcpListener, sync::Arc};

use anyhow::{Context, Result, bail};
use askama::Template;
use axum::{
    Form, Router,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    middleware,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use serde::Deserialize;
use syshold_core::{action::Digest, text::Escaped};

use crate::{
    Source,
    guard::{self, Guard},
    model::{Choice, Undo},
    pages,
};

#[derive(Clone)]
struct Site {
    source: Arc<dyn Source>,
    root: Arc<str>,
}

#[derive(Deserialize)]
struct View {
    #[serde(default)]
    page: usize,
    step: Option<u32>,
    #[serde(default)]
    text: String,
}

#[derive(Deserialize)]
struct Confirmation {
    to: Option<u32>,
    path: Option<String>,
    /// The digest of the plan that was shown.
    plan: String,
}

#[derive(Deserialize)]
struct Answer {
    choice: String,
    #[serde(default)]
    count: String,
    #[serde(default)]
    message: String,
}

/// Serves `/TOKEN/` until the process ends.
pub fn serve(listener: TcpListener, token: &str, source: Arc<dyn Source>) -> Result<()> {
    let root = format!("/{token}");
    let routes = [
        ("/", get(runs)),
        ("/style.css", get(([(header::CONTENT_TYPE, "text/css")], pages::STYLE))),
        ("/page.js", get(([(header::CONTENT_TYPE, "text/javascript")], pages::SCRIPT))),
        ("/holds", get(holds)),
        ("/holds/{hold}", post(answer)),
        ("/runs/{run}", get(steps)),
        ("/runs/{run}/changes", get(changes)),
        ("/runs/{run}/processes", get(processes)),
        ("/runs/{run}/search", get(search)),
        ("/runs/{run}/undo", get(plan).post(undo)),
    ];
    let router =
        routes.into_iter().fold(Router::new(), |router, (path, route)| router.route(&format!("{root}{path}"), route));
    let guard = middleware::from_fn_with_state(Arc::new(Guard::new(listener.local_addr()?, token)), guard::admit);
    let router = router.fallback(StatusCode::NOT_FOUND).layer(guard).with_state(Site { source, root: root.into() });
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
    runtime.block_on(async { Ok(axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await?) })
}

impl Site {
    async fn reply(self, make: impl FnOnce(&dyn Source, &str) -> Result<Response> + Send + 'static) -> Response {
        let root = Arc::clone(&self.root);
        let made = tokio::task::spawn_blocking(move || make(&*self.source, &self.root)).await;
        made.map_err(Into::into).flatten().unwrap_or_else(|error| {
            let page = pages::Failure { root: &root, cause: format!("{error:#}") };
            (StatusCode::UNPROCESSABLE_ENTITY, Html(page.render().unwrap_or_default())).into_response()
        })
    }
}

fn show(page: impl Template) -> Result<Response> {
    Ok(Html(page.render()?).into_response())
}

async fn runs(State(site): State<Site>, Query(view): Query<View>) -> Response {
    site.reply(move |source, root| show(pages::Runs { root, runs: source.runs(view.page)? })).await
}

async fn steps(State(site): State<Site>, Path(id): Path<String>, Query(view): Query<View>) -> Response {
    site.reply(move |source, root| {
        show(pages::Steps { root, run: source.run(&id)?, timeline: source.timeline(&id, Some(view.page))? })
    })
    .await
}

async fn changes(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(View { step, page, .. }): Query<View>,
) -> Response {
    site.reply(move |source, root| {
        show(pages::Changes { root, run: source.run(&id)?, step, diff: source.diff(&id, step, page)? })
    })
    .await
}

async fn processes(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(View { step, .. }): Query<View>,
) -> Response {
    site.reply(move |source, root| {
        show(pages::Processes { root, run: source.run(&id)?, step, tree: source.tree(&id, step)? })
    })
    .await
}

async fn search(State(site): State<Site>, Path(id): Path<String>, Query(View { text, .. }): Query<View>) -> Response {
    site.reply(move |source, root| {
        let found = if text.trim().is_empty() { Default::default() } else { source.search(&id, text.trim())? };
        show(pages::Search { root, run: source.run(&id)?, text, found })
    })
    .await
}

fn plan_page<'a>(source: &dyn Source, root: &'a str, id: &str, undo: Undo) -> Result<pages::Plan<'a>> {
    let plan = source.plan(id, &undo)?;
    Ok(pages::Plan {
        root,
        run: source.run(id)?,
        undo,
        digest: Digest::of(plan.as_bytes()).to_string(),
        plan,
        has_changed: false,
    })
}

async fn plan(State(site): State<Site>, Path(id): Path<String>, Query(undo): Query<Undo>) -> Response {
    site.reply(move |source, root| show(plan_page(source, root, &id, undo)?)).await
}

async fn undo(
    State(site): State<Site>,
    Path(id): Path<String>,
    Form(Confirmation { to, path, plan }): Form<Confirmation>,
) -> Response {
    site.reply(move |source, root| {
        let now = plan_page(source, root, &id, Undo { to, path })?;
        if now.digest != plan {
            return show(pages::Plan { has_changed: true, ..now });
        }
        show(pages::Undone { root, reverted: source.undo(&id, &now.undo)?, run: now.run })
    })
    .await
}

async fn holds(State(site): State<Site>) -> Response {
    site.reply(|source, root| show(pages::Holds { root, holds: source.holds()? })).await
}

async fn answer(State(site): State<Site>, Path(hold): Path<String>, Form(answer): Form<Answer>) -> Response {
    site.reply(move |source, root| {
        source.answer(&hold, answer.into_choice()?)?;
        Ok(Redirect::to(&format!("{root}/holds")).into_response())
    })
    .await
}

impl Answer {
    fn into_choice(self) -> Result<Choice> {
        Ok(match self.choice.as_str() {
            "once" => Choice::Once,
            "sandbox" => Choice::Sandbox,
            "always" => Choice::Always,
            "rule" => Choice::Rule,
            "next" => Choice::Next(self.count.parse().context("give the number of further holds to allow")?),
            "deny" => Choice::Deny(Some(self.message).filter(|message| !message.trim().is_empty())),
            "stop" => Choice::Stop,
            other => bail!("`{}` is no answer", Escaped::new(other)),
        })
    }
}
