//! The conformance adapter for celery-rs. The suite runs it as `celery-rs-adapter ROLE`.

mod probe;

use std::{collections::HashMap, env, error::Error, sync::Arc, sync::LazyLock};

use celery::{backend::RedisBackend, protocol::MessageContentType, task::Signature};
use celery::{Celery, CeleryBuilder};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{json, Map, Value};
use tokio::io::{stdin, AsyncBufReadExt, BufReader};

use probe::{Probe, NAMES, PARAMETERS};

type Fallible<T> = Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
struct Settings {
    broker_url: String,
    result_backend: Option<String>,
    queue: String,
    probe_url: Option<String>,
    acks_late: Option<bool>,
    #[serde(default)]
    tasks: HashMap<String, TaskSettings>,
}

#[derive(Deserialize)]
struct TaskSettings {
    max_retries: Option<u32>,
}

#[derive(Deserialize)]
struct Request {
    task: String,
    #[serde(default)]
    args: Vec<Value>,
    #[serde(default)]
    kwargs: Map<String, Value>,
    options: Map<String, Value>,
}

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let text = env::var("CELERY_CONFORM").expect("the suite sets CELERY_CONFORM");
    serde_json::from_str(&text).expect("CELERY_CONFORM holds the settings")
});

#[tokio::main]
async fn main() -> Fallible<()> {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("celery=info"));
    let app = Arc::new(configure()?.build().await?);
    match env::args().nth(1).as_deref() {
        Some("worker") => work(app).await,
        _ => produce(&app).await,
    }
}

/// The library has no setting for concurrency.
fn configure() -> Fallible<CeleryBuilder> {
    // Without this, every error is retried, as with `autoretry_for` in Celery.
    let mut builder = CeleryBuilder::new("conform", &SETTINGS.broker_url)
        .task_retry_for_unexpected(false)
        .default_queue(&SETTINGS.queue);
    if let Some(url) = &SETTINGS.result_backend {
        builder = builder.result_backend(RedisBackend::new(url)?);
    }
    if let Some(late) = SETTINGS.acks_late {
        builder = builder.acks_late(late);
    }
    if let Some(limit) = SETTINGS.tasks.values().find_map(|task| task.max_retries) {
        builder = builder.task_max_retries(limit);
    }
    Ok(builder)
}

async fn work(app: Arc<Celery>) -> Fallible<()> {
    app.register_task::<Probe<0>>().await?;
    app.register_task::<Probe<1>>().await?;
    app.register_task::<Probe<2>>().await?;
    app.register_task::<Probe<3>>().await?;
    reply(json!({"ready": true}));
    Ok(app.consume().await?)
}

async fn produce(app: &Celery) -> Fallible<()> {
    reply(json!({"ready": true}));
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        reply(match send(app, serde_json::from_str(&line)?).await {
            Ok(id) => json!({"id": id}),
            Err(error) => json!({"error": error.to_string()}),
        });
    }
    Ok(())
}

async fn send(app: &Celery, request: Request) -> Fallible<String> {
    match NAMES.iter().position(|name| *name == request.task) {
        Some(0) => send_as::<0>(app, request).await,
        Some(2) => send_as::<2>(app, request).await,
        _ => Err(format!("the adapter cannot send the task {}", request.task).into()),
    }
}

async fn send_as<const INDEX: usize>(app: &Celery, request: Request) -> Fallible<String> {
    // As in a call of `task::new(a, b)`, each positional value fills a named parameter.
    let names = PARAMETERS.iter().map(|name| name.to_string());
    let parameters = names.zip(request.args).chain(request.kwargs).collect();
    let mut signature = Signature::<Probe<INDEX>>::new(parameters);
    for (name, value) in request.options {
        let seconds = || serde_json::from_value::<u32>(value.clone());
        let time = || serde_json::from_value::<DateTime<Utc>>(value.clone());
        signature = match name.as_str() {
            "eta" => signature.with_eta(time()?),
            "countdown" => signature.with_countdown(seconds()?),
            "expires" if value.is_string() => signature.with_expires(time()?),
            "expires" => signature.with_expires_in(seconds()?),
            "time_limit" => signature.with_hard_time_limit(seconds()?),
            "soft_time_limit" => signature.with_time_limit(seconds()?),
            "serializer" => signature.with_content_type(MessageContentType::MsgPack),
            _ => return Err(format!("celery-rs has no option {name}").into()),
        };
    }
    Ok(app.send_task(signature).await?.task_id)
}

fn reply(fields: Value) {
    println!("@conform {fields}");
}
