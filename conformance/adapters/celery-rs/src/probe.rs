//! The one task. The library fixes a task's name and parameters when it is compiled.

use celery::error::TaskError;
use celery::export::async_trait;
use celery::task::{Request, Task, TaskOptions, TaskResult, TaskResultExt};
use serde_json::{json, Map, Value};

use crate::SETTINGS;

/// The names that the cases of the claimed features use.
pub const NAMES: [&str; 4] = [
    "conform.probe",
    "add",
    "Shop::Orders#ship",
    "tâches/envoi-2",
];
/// Positional parameters, all optional. Any other name is a keyword argument.
pub const PARAMETERS: &[&str] = &["p0", "p1", "p2", "p3", "p4", "p5", "p6", "p7", "p8", "p9"];

pub struct Probe<const INDEX: usize> {
    request: Request<Self>,
    options: TaskOptions,
}

#[async_trait]
impl<const INDEX: usize> Task for Probe<INDEX> {
    const NAME: &'static str = NAMES[INDEX];
    const ARGS: &'static [&'static str] = PARAMETERS;
    type Params = Map<String, Value>;
    type Returns = Value;

    fn from_request(request: Request<Self>, options: TaskOptions) -> Self {
        Self { request, options }
    }

    fn request(&self) -> &Request<Self> {
        &self.request
    }

    fn options(&self) -> &TaskOptions {
        &self.options
    }

    async fn run(&self, mut kwargs: Self::Params) -> TaskResult<Value> {
        let mut positional = PARAMETERS.iter().map_while(|name| kwargs.remove(*name));
        let (token, args) = (positional.next(), positional.collect::<Vec<_>>());
        let report = json!({
            "token": token, "args": args, "kwargs": kwargs, "task": Self::NAME, "id": self.request.id,
        });
        let answer = ask(&report).await.with_unexpected_err(|| "no answer")?;
        match answer["do"].as_str() {
            Some("raise") => {
                let message = answer["message"].as_str().unwrap_or_default();
                Err(TaskError::UnexpectedError(message.into()))
            }
            Some("retry") => {
                let seconds = answer["countdown"].as_f64().unwrap_or_default();
                self.retry_with_countdown(seconds.ceil() as u32)
            }
            _ => Ok(answer["value"].clone()),
        }
    }
}

async fn ask(report: &Value) -> reqwest::Result<Value> {
    let url = SETTINGS.probe_url.as_deref().expect("a worker has a probe");
    let request = reqwest::Client::new().post(url).json(report);
    request.send().await?.json().await
}
